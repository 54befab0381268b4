"""Duplicate images and table rows, which must stay on one side of a split."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from scipy.sparse import coo_array, csgraph

MIN_CORRELATION = 0.93
_SIDE = 64
_BLOCK_SIZE = 512
_BORDER_TOLERANCE, _MAX_RINGING = 3, 24  # grey levels: a border's mean and largest deviation


def make_thumbnails(image: Image.Image) -> list[np.ndarray]:
    """Return a 64×64 thumbnail and, if the image has uniform borders, a second without them."""
    grey = image.convert("L")
    thumbnail = np.asarray(grey.resize((_SIDE, _SIDE), reducing_gap=2))
    edges = np.stack([thumbnail[0], thumbnail[-1], thumbnail[:, 0], thumbnail[:, -1]])
    if not (is_uniform := np.ptp(edges, axis=1) <= _MAX_RINGING).any():
        return [thumbnail]
    pixels = np.asarray(grey.reduce(max(1, min(grey.size) // 256)))
    deviation = np.abs(pixels.astype("int16") - int(edges[np.ptp(edges, axis=1).argmin()].mean()))
    bounds = []
    for axis, (crops_start, crops_end) in zip((1, 0), is_uniform.reshape(2, 2), strict=True):
        is_content = (deviation.mean(axis) > _BORDER_TOLERANCE) | (
            deviation.max(axis) > _MAX_RINGING
        )
        start, end = is_content.argmax() * crops_start, is_content[::-1].argmax() * crops_end
        bounds.append(slice(start, len(is_content) - end))
    if (content := pixels[tuple(bounds)]).shape == pixels.shape:
        return [thumbnail]
    return [thumbnail, np.asarray(Image.fromarray(content).resize((_SIDE, _SIDE), reducing_gap=2))]


def _compute_fingerprints(thumbnails: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the left-right symmetric and antisymmetric halves of unit vectors of detail.

    The detail is a difference of Gaussians, which survives compression, resizing and gamma.
    Mirroring negates the antisymmetric half, and inverting negates both.
    """
    identity = np.eye(_SIDE, dtype="float32")
    filters = [ndimage.gaussian_filter1d(identity, sigma, axis=0) for sigma in (0.7, 2)]
    rows, columns = np.r_[4:60:2], np.r_[4:32:2, 59:32:-2]  # the left half, then its mirror image
    blocks = []
    for start in range(0, len(thumbnails), _BLOCK_SIZE):
        block = np.array(thumbnails[start : start + _BLOCK_SIZE], "float32")
        fine, coarse = (blur[rows] @ block @ blur[columns].T for blur in filters)
        detail = fine - coarse
        left, right = np.split(detail - detail.mean(axis=(1, 2), keepdims=True), 2, axis=2)
        vectors = np.stack([left + right, left - right], 1).reshape(len(block), -1) / np.float32(
            2**0.5
        )
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        # Below half a grey level, detail is only rounding: such an image matches nothing.
        blocks.append(vectors / np.where(norms > 0.5 * vectors.shape[1] ** 0.5, norms, np.inf))
    symmetric, antisymmetric = np.split(np.concatenate(blocks), 2, axis=1)
    return symmetric, antisymmetric


def find_duplicate_images(X: np.ndarray, thumbnails: Sequence[list[np.ndarray]]) -> np.ndarray:
    """Find images that were recompressed, resized, mirrored, inverted or letterboxed.

    Parameters
    ----------
    X : ndarray of shape (n_images, ...)
        The pixels. Equal arrays are always duplicates.
    thumbnails : sequence of list
        Each image's result of `make_thumbnails`.

    Returns
    -------
    ndarray of shape (n_images,)
        For each image, the index of the first that shows the same picture.
    """
    image_indices = np.repeat(np.arange(len(X)), list(map(len, thumbnails)))
    halves = _compute_fingerprints([view for views in thumbnails for view in views])

    def correlate(rows: slice, columns: slice) -> np.ndarray:
        """Return the largest correlation among the mirrored and inverted variants."""
        symmetric, antisymmetric = (half[rows] @ half[columns].T for half in halves)
        np.abs(symmetric, out=symmetric)
        return np.add(symmetric, np.abs(antisymmetric, out=antisymmetric), out=symmetric)

    # In a set of drawings, all images may correlate. A duplicate must exceed that background.
    sample = correlate(slice(None), slice(None, None, len(image_indices) // 256 + 1))
    background = np.quantile(sample, 0.8, axis=1, method="lower") * (len(X) >= 20)
    thresholds = np.maximum(MIN_CORRELATION, 1 - (1 - background) / 14)
    first = merge_groups([[hashlib.sha256(x.tobytes()).hexdigest() for x in X]])
    for start in range(0, len(image_indices), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        is_match = correlate(block, slice(start, None)) > thresholds[block, None]
        a, b = image_indices[
            start + np.array(np.divmod(np.flatnonzero(is_match), is_match.shape[1]))
        ]
        first = _find_components(np.r_[: len(X), a], np.r_[first, b], len(X))
    return first


def find_duplicate_rows(table: pd.DataFrame) -> np.ndarray:
    """Find identical rows, other than those that different people are likely to share.

    Parameters
    ----------
    table : DataFrame
        The columns to compare.

    Returns
    -------
    ndarray of shape (n_rows,)
        For each row, the index of the first that it duplicates.
    """
    indices = np.arange(len(table))
    if table.columns.empty:
        return indices
    codes = np.column_stack([pd.factorize(column.to_numpy())[0] + 1 for _, column in table.items()])
    first = _group_equal_rows(codes)
    if (sizes := np.bincount(first)[first]).max() == 1:
        return indices
    distinct = codes[np.unique(first)]
    if len(distinct) >= 20 and np.gcd.reduce(sizes) > 1:  # the whole table was pasted again
        return first
    # Rows that differ only in the most varied column estimate how often rows are equal by chance.
    tie_rates = [_count_pairs(column) / _count_pairs(indices * 0) for column in codes.T]
    without_column = _group_equal_rows(np.delete(codes, np.argmin(tie_rates), axis=1))
    near_pair_count = _count_pairs(without_column) - _count_pairs(first)
    if _count_pairs(first) <= 4 * near_pair_count * min(tie_rates):
        return indices
    information = -sum(
        np.log(np.bincount(values)[column] / len(distinct))
        for values, column in zip(distinct.T, codes.T, strict=True)
    )
    return np.where(information > np.log(20 * len(distinct)), first, indices)


def _group_equal_rows(codes: np.ndarray) -> np.ndarray:
    return merge_groups([np.array([row.tobytes() for row in codes], object)])


def _count_pairs(codes: np.ndarray) -> int:
    counts = np.bincount(codes)
    return int(counts @ (counts - 1)) // 2


def merge_groups(keys: Iterable[Any]) -> np.ndarray:
    """Return, for each row, the first row that equal values in any of `keys` connect it to."""
    targets = []
    for key in keys:
        codes = pd.factorize(np.asarray(key))[0]
        indices = pd.Series(np.arange(len(codes)))
        targets.append(np.where(codes < 0, indices, indices.groupby(codes).transform("first")))
    return _find_components(np.tile(indices, len(targets)), np.concatenate(targets), len(indices))


def _find_components(a: np.ndarray, b: np.ndarray, node_count: int) -> np.ndarray:
    graph = coo_array((np.ones(len(a)), (a, b)), (node_count, node_count))
    components = csgraph.connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]
