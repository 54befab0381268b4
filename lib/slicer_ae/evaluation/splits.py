"""Repeated stratified folds that keep each patient's rows on one side of every split."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from ..errors import InputError
from ..estimators.validation import encode_groups, split_validation
from ..utils.files import atomic_write


class Split(NamedTuple):
    """One run of a cross-validation.

    Attributes
    ----------
    train, val, test : array of int
        The indices of the training, validation and test rows.
    repeat : int
        The repeat of the cross-validation that this fold belongs to.
    seed : int
        The `random_state` of whatever is trained on it.
    """

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    repeat: int = 0
    seed: int = 0


def make_splits(
    y: Any,
    groups: Any = None,
    *,
    folds: int = 5,
    repeats: int = 5,
    seed: int = 0,
    validation: bool = True,
) -> list[Split]:
    """Make the splits of a repeated, stratified cross-validation.

    Parameters
    ----------
    y : array-like
        The class labels.
    groups : array-like, optional
        The patient of each row. By default, each row is a patient.
    folds, repeats : int, default=5
        The number of folds in each repeat, and of repeats. Adding repeats keeps the earlier ones.
    seed : int, default=0
        Decides the splits, and the seed of each.
    validation : bool, default=True
        Whether a tenth of each training part is set aside for validation.

    Returns
    -------
    list of Split
        `repeats` × `folds` splits.
    """
    y, groups = np.asarray(y), encode_groups(groups, len(y))
    minimum = max(folds, 5)
    for label, count in pd.Series(groups).groupby(y).nunique().items():
        if count < minimum:
            raise InputError(
                f"Too few in class {label}: {count} (rows of one patient, and identical images, "
                f"count once). {folds} folds need at least {minimum} in each class."
            )
    has_groups = groups.max() + 1 < len(y)
    splitter = StratifiedGroupKFold if has_groups else StratifiedKFold
    splits = []
    for repeat in range(repeats):
        seeds = np.random.SeedSequence([seed, repeat]).generate_state(folds + 1).tolist()
        parts = splitter(folds, shuffle=True, random_state=seeds[0])
        for (rest, test), fold_seed in zip(
            parts.split(y, y, groups if has_groups else None), seeds[1:], strict=True
        ):
            train, val = rest, rest[:0]
            if validation:
                train, val = (rest[i] for i in split_validation(y[rest], groups[rest], fold_seed))
            for label in set(y) - (set(y[train]) & set(y[test])):
                raise InputError(
                    f"Too few patients in class {label} to put some on both sides of each of "
                    f"{folds} folds. Lower folds."
                )
            splits.append(Split(train, val, test, repeat, fold_seed))
    return splits


def make_site_splits(y: Any, groups: Any, sites: Any, seed: int = 0) -> list[Split]:
    """Make one split for each site, whose training rows exclude every patient seen at that site.

    Parameters
    ----------
    y, groups, seed
        As for `make_splits`.
    sites : array-like
        The site of each row.

    Returns
    -------
    list of Split
    """
    y, groups, splits = np.asarray(y), encode_groups(groups, len(y)), []
    for number, site in enumerate(np.unique(sites)):
        test = np.flatnonzero(np.asarray(sites) == site)
        train = np.flatnonzero(~np.isin(groups, groups[test]))
        for label in np.unique(y):
            if (count := len(set(groups[train][y[train] == label]))) < 5:
                raise InputError(
                    f"Without site {site}, class {label} has {count} patients to train on, and "
                    "needs 5. Merge sites, or leave out the site parameter."
                )
        splits.append(Split(train, train[:0], test, 0, _derive_seed(seed, number)))
    return splits


def make_published_splits(partitions: Sequence[Any], groups: Any, seed: int) -> list[Split]:
    """Turn (train, val, test) indices, five per repeat, into splits that share no group."""
    groups, splits = np.asarray(groups), []
    for number, (train, val, test) in enumerate(partitions):
        val = val[~np.isin(groups[val], groups[test])]
        train = train[~np.isin(groups[train], groups[np.r_[val, test]])]
        splits.append(Split(train, val, test, number // 5, _derive_seed(seed, number)))
    return splits


def run_splitter(splitter: Any, X: Any, y: Any, groups: Any, seed: int) -> list[Any]:
    """Return the (train, test) pairs of a scikit-learn splitter, seeded if it has no seed."""
    if getattr(splitter, "random_state", 0) is None:
        splitter = copy.copy(splitter)
        splitter.random_state = seed
    try:
        with warnings.catch_warnings():  # `convert_splits` rejects splits that divide a group
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            return list(splitter.split(X, y, groups))
    except ValueError as error:
        raise InputError(f"folds={splitter} cannot split these rows. {error}") from error


def convert_splits(
    parts: Iterable[Any], y: np.ndarray, groups: Any, seed: int, validation: bool
) -> list[Split]:
    """Validate a user's splits, and turn each (train, test) pair into a `Split`.

    Parameters
    ----------
    parts : iterable
        `Split`s, or pairs of row indices or of boolean masks.
    y, groups, seed, validation
        As for `make_splits`. The last two apply only to pairs.

    Returns
    -------
    list of Split
    """
    groups, splits = encode_groups(groups, len(y)), []
    for number, part in enumerate(parts):
        if isinstance(part, Split):
            train, val, test = (_convert_rows(rows, len(y), number) for rows in part[:3])
            splits.append(part._replace(train=train, val=val, test=test))
        elif isinstance(part, tuple | list) and len(part) == 2:
            train, test = (_convert_rows(rows, len(y), number) for rows in part)
            val, fold_seed = train[:0], _derive_seed(seed, number)
            if validation and len(train):
                subsets = split_validation(y[train], groups[train], fold_seed)
                train, val = (train[rows] for rows in subsets)
            splits.append(Split(train, val, test, 0, fold_seed))
        else:
            raise InputError(f"Split {number} must be a (train, test) pair of row indices.")
        if np.isin(groups[test], groups[np.r_[train, val]]).any():
            raise InputError(
                f"Split {number} has a row or a patient among both its training and its test rows. "
                "With groups, use a number of folds, or a splitter such as StratifiedGroupKFold."
            )
        if not len(test) or set(y[train]) != set(y):
            raise InputError(f"Split {number} needs test rows, and training rows of every class.")
    if not splits:
        raise InputError("splits is empty.")
    return splits


def _convert_rows(rows: Any, row_count: int, number: int) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (row_count,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or rows.size and rows.dtype.kind not in "iu":
        raise InputError(f"Split {number} must hold row indices, not {rows.dtype} {rows.shape}.")
    if rows.size and not 0 <= rows.min() <= rows.max() < row_count:
        raise InputError(f"Split {number} has a row index outside 0 to {row_count - 1}.")
    return rows.astype(int)


def _derive_seed(seed: int, number: int) -> int:
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])


def write_splits(splits: Sequence[Split], path: Path, y: np.ndarray | None = None) -> None:
    """Write `splits`, and any labels `y`, to a small `.npz` file for `read_splits`."""
    row_count = 1 + max(rows.max(initial=0) for split in splits for rows in split[:3])
    roles = np.full((len(splits), row_count), -1, "int8")
    for line, split in zip(roles, splits, strict=True):
        line[split.train], line[split.val], line[split.test] = 0, 1, 2
    arrays: dict[str, Any] = {"roles": roles, "settings": [split[3:] for split in splits]}
    arrays |= {} if y is None else {"y": y}
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_splits(path: Path) -> tuple[list[Split], np.ndarray | None]:
    """Return the splits that `write_splits` wrote to `path`, and the labels if it has them."""
    with np.load(path) as file:
        roles, settings, y = file["roles"], file["settings"].tolist(), file.get("y")
    splits = []
    for line, (repeat, seed) in zip(roles, settings, strict=True):
        train, val, test = (np.flatnonzero(line == role) for role in range(3))
        splits.append(Split(train, val, test, repeat, seed))
    return splits, y
