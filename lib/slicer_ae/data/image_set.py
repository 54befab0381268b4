"""A set of images in memory."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ..datasets.xray_set import Partition
from .decoding import DecodedImages
from .labels import read_labels
from .manifest import Manifest


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Decoded images, with what is known about each.

    Attributes
    ----------
    name : str
        The name that captions show.
    pixels : DecodedImages
    manifest : Manifest
        A row for each image. Its ambiguities are raised by `groups`, and not by loading, because
        a cohort may still resolve them and prediction does not need them resolved.
    partitions : list of tuple
        Published splits, if there are any.
    """

    name: str
    pixels: DecodedImages = field(repr=False)
    manifest: Manifest = field(repr=False)
    partitions: list[Partition] = field(default_factory=list, repr=False)

    @property
    def X(self) -> np.ndarray:
        """The uint8 pixels, of shape (n_images, height, width) or (n_images, height, width, 3)."""
        return self.pixels.X

    @property
    def y(self) -> np.ndarray:
        """The classes as text, with None for an unlabelled image."""
        self.manifest.require_resolved(read_labels.__name__)
        return self.manifest.rows["label"].to_numpy(object, na_value=None)

    @property
    def meta(self) -> pd.DataFrame:
        """Each image's `file`, `label` and other columns."""
        columns = self.manifest.columns.drop(columns=["file", "label"], errors="ignore")
        return self.manifest.rows[["file", "label"]].join(columns)

    @property
    def patients(self) -> pd.Series | None:
        """Each image's patient, or None if `patient` is `none`."""
        self.manifest.require_resolved()
        return self.manifest.rows["patient"] if self.manifest.has_patients else None

    @property
    def groups(self) -> np.ndarray:
        """One name for all the images of a patient or a study, and for an image's duplicates."""
        self.manifest.require_resolved()
        return self.manifest.rows["group"].to_numpy(object)

    def drop_unlabelled(self) -> Self:
        """Leave out the images that have no class, unless none has one.

        Returns
        -------
        ImageSet
        """
        is_labelled = self.manifest.rows["label"].notna().to_numpy()
        if is_labelled.all() or not is_labelled.any():
            return self
        counts = self.manifest.dropped_counts | {"no class": int((~is_labelled).sum())}
        manifest = replace(self.manifest.select_rows(is_labelled), dropped_counts=counts)
        return replace(
            self, pixels=self.pixels.select(is_labelled), manifest=manifest, partitions=[]
        )
