"""The public `Slicer`, which also constructs the improved estimator."""

from typing import Any

from .improved import ImprovedSlicer
from .paper import PaperSlicer
from .validation import reject_subclass


class Slicer(PaperSlicer):
    __doc__ = PaperSlicer.__doc__

    @classmethod
    def improved(cls, **settings: Any) -> ImprovedSlicer:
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
        reject_subclass(cls, Slicer, ImprovedSlicer)
        return ImprovedSlicer(**settings)
