"""Validates the arguments of a comparison, before any training."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.multiclass import type_of_target

from ..errors import InputError, format_list
from ..estimators.validation import convert_column, convert_frame, encode_groups
from .fold import Data
from .splits import Split, convert_splits, make_splits, run_splitter


def validate_estimators(estimators: Any, parameter: str, method: str) -> dict[str, Any]:
    """Return `estimators` under names that are text. Each needs `method`, or is a None feature."""
    if not isinstance(estimators, Mapping) or not estimators:
        raise InputError(f"{parameter} must be a dict with an estimator for each name.")
    named = {str(name): estimator for name, estimator in estimators.items()}
    if len(named) < len(estimators):
        raise InputError(f"Two names in {parameter} are the same text: {list(estimators)}.")
    for name, estimator in named.items():
        if isinstance(estimator, type):
            raise InputError(f"In {parameter}, {name} is a class. Write {estimator.__name__}().")
        if estimator is None and method == "transform" or hasattr(estimator, "run_fold"):
            continue
        for required in (method, "fit", "get_params"):
            if not hasattr(estimator, required):
                raise InputError(f"In {parameter}, {name} has no {required} method.")
    return named


def validate_data(X: Any, y: Any, groups: Any, follow_up: Any = None) -> Data:
    """Return the rows of a comparison, as arrays and pandas data frames of equal length."""
    if issparse(X):
        raise InputError("X is sparse, and a comparison needs a dense table. Pass X.toarray().")
    X = X if isinstance(X := convert_frame(X), pd.DataFrame) else convert_column(X)
    if X.ndim < 2:
        raise InputError(f"X must be a table or an array of images, but its shape is {X.shape}.")
    y, groups = convert_column(y), None if groups is None else convert_column(groups)
    for name, values in {"y": y, "groups": groups}.items():
        if values is not None and values.shape != (len(X),):
            raise InputError(f"X has {len(X)} rows, but {name} has the shape {values.shape}.")
    encode_groups(groups, len(X))
    if follow_up is not None:
        follow_up = pd.DataFrame(convert_frame(follow_up))
        if len(follow_up) != len(X):
            raise InputError(f"X has {len(X)} rows, but follow_up has {len(follow_up)}.")
        follow_up = follow_up if follow_up.size else None
    return Data(X, _validate_labels(y), groups, follow_up)


def _validate_labels(y: np.ndarray) -> np.ndarray:
    if missing_count := pd.isna(y).sum():
        raise InputError(f"y has {missing_count} missing labels. Leave those rows out.")
    if y.dtype == object:
        classes = pd.unique(y)
        if len({isinstance(label, str) for label in classes}) > 1:
            labels = format_list(map(repr, classes))
            raise InputError(f"y mixes text and numbers: {labels}. Convert them to one type.")
        y = y if isinstance(classes[0], str) else np.array(y.tolist())
    if type_of_target(y) == "continuous":
        raise InputError("y holds fractions, but a comparison needs class labels.")
    if len(np.unique(y)) < 2:
        raise InputError("y has only one class, and a comparison needs at least two.")
    return y


def resolve_splits(
    data: Data, folds: Any, repeats: int | None, seed: int, splits: Any, validation: bool
) -> list[Split]:
    """Return the splits that a comparison's `folds`, `repeats`, `seed` and `splits` describe."""
    for name, value, minimum in [
        ("repeats", 1 if repeats is None else repeats, 1),
        ("seed", seed, 0),
    ]:
        if not isinstance(value, Integral) or value < minimum:
            raise InputError(f"{name}={value!r} must be an integer of at least {minimum}.")
    if isinstance(folds, Integral):
        if int(folds) < 2:
            raise InputError(f"folds={folds} must be at least 2.")
        if splits is None:
            options: Any = {"folds": int(folds), "repeats": repeats or 5, "seed": seed}
            return make_splits(data.y, data.groups, validation=validation, **options)
    elif splits is not None or repeats is not None:
        raise InputError("If folds is not a number, it gives all splits. Omit repeats and splits.")
    elif hasattr(folds, "get_n_splits"):
        splits = run_splitter(folds, data.X, data.y, data.groups, seed)
    else:
        splits = folds
    if isinstance(splits, str) or not np.iterable(splits):
        raise InputError(
            f"folds must be a number, a splitter or (train, test) pairs, not {splits!r}."
        )
    return convert_splits(splits, data.y, data.groups, seed, validation)
