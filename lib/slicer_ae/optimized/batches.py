"""Arranges the jobs' data and row indices in the arrays that a `Program` takes."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import Tensor, keras, ops
from ..training import Job


def upload_data(jobs: list[Job], bucket: bool) -> tuple[Any, np.ndarray]:
    """Concatenate each job's training and validation rows, and copy them to the device.

    Returns a `Program`'s `data`, and the offsets at which each part starts and the last one ends.
    With `bucket`, every array is padded to `round_up_to_bucket` of its length.
    """
    parts = [part for job in jobs for part in (job.data, job.validation)]
    offsets = np.cumsum([0, *(0 if part is None else len(part[0]) for part in parts)])
    present = [tuple(part) for part in parts if part is not None]

    def concatenate(*arrays: np.ndarray) -> np.ndarray:
        row_count = sum(map(len, arrays))
        padding = round_up_to_bucket(row_count) - row_count if bucket else 0
        return np.concatenate([*arrays, np.zeros((padding, *arrays[0].shape[1:]), arrays[0].dtype)])

    if len(jobs) == 1:
        inputs, indices = concatenate(*(part[0] for part in present)), np.arange(offsets[-1])
    else:  # folds share most of their images, so each distinct image is uploaded once
        rows = [row for part in present for row in part[0]]
        hashes = [hashlib.sha256(np.ascontiguousarray(row).data).hexdigest() for row in rows]
        _, first_indices, indices = np.unique(hashes, return_index=True, return_inverse=True)
        inputs = concatenate(np.stack([rows[index] for index in first_indices]))
    targets = keras.tree.map_structure(concatenate, *(part[1:] for part in present))
    data = inputs, concatenate(indices.astype("int32")), targets
    return keras.tree.map_structure(ops.convert_to_tensor, data), offsets


def make_batches(
    fold_rows: list[np.ndarray], batch_size: int, pad: bool, bucket: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield a `Program`'s (rows, batch_count) for each call that an epoch needs.

    With `pad`, a short last batch is padded with −1. Otherwise it takes a call of its own.
    """
    longest = max(map(len, fold_rows))
    split = longest if pad else longest - longest % batch_size
    for start, end, size in [(0, split, batch_size), (split, longest, longest - split)]:
        if end > start:
            batch_count = math.ceil((end - start) / size)
            capacity = round_up_to_bucket(batch_count) if bucket else batch_count
            table = np.full((len(fold_rows), capacity * size), -1, "int32")
            for line, rows in zip(table, fold_rows, strict=True):
                line[: len(rows[start:end])] = rows[start:end]
            batches = table.reshape(len(fold_rows), capacity, size).swapaxes(0, 1)
            yield ops.array(batches), ops.array(batch_count)


def round_up_to_bucket(count: int) -> int:
    """Round up by at most a quarter, so that similar sizes share one XLA compilation."""
    step = 2 ** max(0, int(count).bit_length() - 3)
    return math.ceil(count / step) * step
