"""The public `Slicer`, which also constructs the improved estimator."""

from typing import Any

from .improved import ImprovedSlicer
from .paper import PaperSlicer


class Slicer(PaperSlicer):
    __doc__ = PaperSlicer.__doc__

    @staticmethod
    def improved(**settings: Any) -> ImprovedSlicer:
        """Create notebook 09's estimator for images, which uses a pretrained ResNet.

        Parameters
        ----------
        **settings
            The parameters of `Slicer`.

        Returns
        -------
        ImprovedSlicer
            An unfitted estimator with the same interface.
        """
        return ImprovedSlicer(**settings)
