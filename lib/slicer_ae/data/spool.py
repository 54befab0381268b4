"""Images that are buffered on disk, so that memory does not grow with their number."""

import math
import os
import weakref
from tempfile import TemporaryFile

import numpy as np


class Spool:
    """The rows of a uint8 array, in an anonymous temporary file, which cannot be left behind.

    Parameters
    ----------
    shape : tuple of int
        The array's shape, starting with its number of rows.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.row_size = shape, math.prod(shape[1:])
        self.file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __setitem__(self, row: int, pixels: np.ndarray) -> None:
        os.pwrite(self.file.fileno(), pixels.tobytes(), row * self.row_size)

    def __getitem__(self, row: int) -> np.ndarray:
        if row >= self.shape[0]:
            raise IndexError(row)
        stored = os.pread(self.file.fileno(), self.row_size, row * self.row_size)
        return np.frombuffer(stored, "uint8").reshape(self.shape[1:])
