"""Validates an estimator's images, labels and groups, and selects its validation rows."""

import inspect
import math
from typing import Any

import narwhals
import numpy as np
import pandas as pd
from narwhals.dependencies import is_into_dataframe
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ..errors import InputError, format_list


class Classifier(ClassifierMixin):
    """A classifier mixin whose `score` rejects labels that the model has never seen."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy.

        Parameters
        ----------
        X : array-like
            The rows to predict.
        y : array-like
            Their labels. If none is among `classes_`, that is an error instead of a score of 0.
        sample_weight : array-like, optional
            The weight of each row.

        Returns
        -------
        float
            The fraction of rows predicted correctly.
        """
        predicted, labels = self.predict(X), _to_label_array(y)
        if not pd.Index(labels, dtype=object).isin(self.classes_.tolist()).any():
            encode_labels(labels, self.classes_)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))


def select_classes(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the class with the highest score. For two classes, the sign of one score decides."""
    return classes[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


def convert_frame(X: Any) -> Any:
    """Return another library's data frame, such as polars's, in pandas, and anything else as is."""
    if isinstance(X, pd.DataFrame) or not is_into_dataframe(X):
        return X
    return pd.DataFrame(narwhals.from_native(X, eager_only=True).to_dict(as_series=False))


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Return the `rows` of an array or a data frame, by position."""
    return X.iloc[rows] if hasattr(X, "iloc") else np.asarray(X)[rows]


def is_images(X: Any) -> bool:
    """Return whether `X` is an array of images, as opposed to a table."""
    return not is_into_dataframe(X) and np.asarray(X).ndim > 2


def check_images(X: Any) -> np.ndarray:
    """Return `X`, of shape (n, height, width[, channels]), as uint8 or as float32 in [0, 1]."""
    X = check_array(X, allow_nd=True, dtype=None, ensure_2d=False)
    if X.ndim not in {3, 4} or (X.ndim == 4 and X.shape[3] > 4) or not math.prod(X.shape):
        raise InputError(f"Images must be (n, height, width[, up to 4 channels]), not {X.shape}.")
    dtype, max_value = ("uint8", 255) if X.dtype.kind in "iu" else ("float32", 1)
    if X.dtype != "uint8" and (X.min() < 0 or X.max() > max_value):
        raise InputError(
            f"Images must be uint8, or floats in [0, 1]. These are {X.dtype} from {X.min():g} "
            f"to {X.max():g}: rescale them, or read the files with load_images."
        )
    return X.astype(dtype, copy=False)


def find_classes(X: Any, y: Any) -> np.ndarray:
    """Return the sorted classes of `y`, in which None or NaN marks an unlabelled row."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    y = _to_label_array(y, warn=True)
    check_consistent_length(X, y)
    known = y[~pd.isna(y)]
    known = np.array(known.tolist()) if y.dtype == object else known
    check_classification_targets(known)
    classes = np.unique(known)
    if len(classes) < 2:
        raise InputError(f"y has {len(classes)} class ({format_list(classes)}), and fit needs two.")
    return classes.astype(object) if y.dtype == object and classes.dtype.kind == "U" else classes


def encode_labels(y: Any, classes: np.ndarray) -> np.ndarray:
    """Return each label's index in `classes`, or −1 for an unlabelled row."""
    y = _to_label_array(y)
    indices = pd.Index(classes, dtype=object).get_indexer(y.astype(object))
    if len(unknown := pd.unique(y[(indices < 0) & ~pd.isna(y)])):
        raise InputError(f"The labels {format_list(unknown)} are not among {format_list(classes)}.")
    return indices


def encode_one_hot(indices: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a 0/1 column for each class or, with two classes, only for the second."""
    columns = np.arange(n_classes) if n_classes > 2 else [1]
    return (indices[:, None] == columns).astype("float32")


def _to_label_array(y: Any, warn: bool = False) -> np.ndarray:
    # NumPy would turn the NaN in a list of strings into the class "nan".
    return column_or_1d(
        np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y), warn=warn
    )


def validate_same_scale(X: np.ndarray, X_val: np.ndarray) -> None:
    """Reject an `X_val` that is not in the units of `X`, by which both have been standardized.

    By default, a Pipeline passes `X_val` to its last step without transforming it.
    """
    is_continuous = np.array([len(np.unique(column[:1000])) > 2 for column in X.T], bool)
    columns = X_val[:, is_continuous if is_continuous.any() else X.std(axis=0) > 0].astype(float)
    if not columns.size:
        return
    is_far = np.median(np.sqrt(np.mean(columns**2, axis=0))) > 5
    is_compressed = is_continuous.any() and len(X_val) >= 10 and columns.std(axis=0).max() < 0.2
    if is_far or is_compressed:
        raise InputError(
            "X_val is on another scale than X. In a Pipeline, X goes through the earlier steps "
            'and X_val does not: pass transform_input=["X_val"], and enable metadata routing.'
        )


def validate_constructor(estimator: Any) -> None:
    """Reject a constructor with `**kwargs`, whose values scikit-learn's `clone` would drop."""
    cls = type(estimator)
    if cls.get_params is BaseEstimator.get_params and cls.__init__ is not object.__init__:
        for parameter in inspect.signature(cls.__init__).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                raise InputError(
                    f"{cls.__name__}.__init__ takes **{parameter.name}, so a clone would silently "
                    "have the default values. List every parameter, or declare the new ones as "
                    "fields under @dataclass(eq=False, repr=False)."
                )


def reject_subclass(cls: type, paper_type: type, improved_type: type) -> None:
    """Reject `improved()` on a user's subclass `cls`, whose changes the result would not have."""
    if cls not in (paper_type, improved_type):
        raise InputError(
            f"{cls.__name__}.improved() would ignore the changes in {cls.__name__}. Subclass "
            f"{improved_type.__module__}.{improved_type.__name__}, and construct that directly."
        )


def convert_column(values: Any) -> np.ndarray:
    """Return `values` as an array. Unlike NumPy, keep a list's NaN or 7 from becoming text."""
    array = np.asarray(values)
    return np.array(values, object) if array.dtype.kind == "U" and array is not values else array


def reject_mixed_types(distinct_values: np.ndarray, name: str) -> None:
    """Raise an `InputError` if one value occurs both as a number and as text, as 7 and "7"."""
    if distinct_values.dtype == object:
        texts = pd.Index([str(value).removesuffix(".0") for value in distinct_values])
        for text in texts[texts.duplicated()][:1]:
            spellings = " and ".join(map(repr, distinct_values[texts == text]))
            raise InputError(f"{name} has both {spellings}. Convert its values to one type.")


def encode_groups(groups: Any, n: int) -> np.ndarray:
    """Number the `groups` from 0. With None, each of the `n` rows is a group."""
    if groups is None:
        return np.arange(n)
    indices, ids = pd.factorize(convert_column(groups))
    reject_mixed_types(ids, "groups")
    if (indices < 0).any():
        raise InputError(f"{(indices < 0).sum()} rows have no patient id. Give every row one.")
    return indices


def split_validation(y: Any, groups: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (training rows, validation rows), with a tenth of each class's groups held out.

    A class with fewer than three groups has none held out.
    """
    rows = pd.DataFrame({"y": pd.factorize(y)[0], "group": encode_groups(groups, len(y))})
    shuffled = rows.drop_duplicates("group").sample(frac=1, random_state=seed)
    by_class = shuffled.groupby("y")["group"]
    size = by_class.transform("size")
    validation_count = np.maximum((size / 10).round(), size >= 3)
    is_validation = rows["group"].isin(shuffled["group"][by_class.cumcount() < validation_count])
    # A rare class may live only in groups that were drawn for another. Training must see it.
    is_validation &= ~rows["group"].isin(rows["group"][~rows["y"].isin(rows["y"][~is_validation])])
    return np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
