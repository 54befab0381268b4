"""What every named set of X-rays provides."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

Partition = tuple[np.ndarray, np.ndarray, np.ndarray]  # training, validation and test row indices


@dataclass(frozen=True, eq=False)
class XraySet:
    """A named set of X-rays, as files or as an array, before any resizing.

    Attributes
    ----------
    name : str
        The name that captions show.
    patient : str
        The set's own value of the `patient` option.
    meta : DataFrame or None
        Each image's `file`, `label` and other columns. If None, `directory` is read like a user's.
    directory : Path or None
        Where the files are.
    X : ndarray of shape (n_images, height, width) or None
        The uint8 pixels of a set that has no files.
    partitions : list of tuple
        Published splits, if there are any.
    """

    name: str
    patient: str
    meta: pd.DataFrame | None = field(default=None, repr=False)
    directory: Path | None = None
    X: np.ndarray | None = field(default=None, repr=False)
    partitions: list[Partition] = field(default_factory=list, repr=False)
