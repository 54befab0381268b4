"""Repeated stratified folds that keep each patient's rows on one side of every split."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from ..errors import InputError
from ..estimators.validation import encode_groups, split_validation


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
        fold_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        splits.append(Split(train, train[:0], test, 0, fold_seed))
    return splits


def make_published_splits(partitions: Sequence[Any], groups: Any, seed: int) -> list[Split]:
    """Turn (train, val, test) indices, five per repeat, into splits that share no group."""
    groups, splits = np.asarray(groups), []
    for number, (train, val, test) in enumerate(partitions):
        val = val[~np.isin(groups[val], groups[test])]
        train = train[~np.isin(groups[train], groups[np.r_[val, test]])]
        fold_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        splits.append(Split(train, val, test, number // 5, fold_seed))
    return splits
