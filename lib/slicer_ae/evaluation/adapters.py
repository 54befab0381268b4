"""Lets ordinary scikit-learn estimators take the images and tables that ours take."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import get_tags

from ..errors import InputError
from ..estimators.base import Network
from ..estimators.preprocessing import ColumnEncoder
from ..estimators.validation import is_images
from ..utils.notices import notify
from .fold import Data, run_fold
from .splits import Split

# For a table with text or missing cells, the first of these that an estimator accepts is used.
# None of them scales, so filling one cell changes only that cell.
_TABLE_STEPS = {
    "": None,
    "its text columns are one-hot encoded": ColumnEncoder(None, impute=False),
    "any text is one-hot encoded, and missing numbers become the median": ColumnEncoder(None),
}


class ImageFlattener(TransformerMixin, BaseEstimator):
    """Turns each image into a row of floats, with uint8 pixels divided by 255."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Return this transformer, which learns nothing from `X` or `y`."""
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return `X` with the shape (n_samples, n_pixels)."""
        return X.reshape(len(X), -1) / np.float32(255 if X.dtype == "uint8" else 1)


def adapt_estimator(name: str, estimator: Any, data: Data, split: Split) -> Any:
    """Return `estimator`, behind a step that makes a matrix of `data.X` only if it needs one.

    Parameters
    ----------
    name : str
        The estimator's name in messages.
    estimator : estimator or None
        A transformer or a classifier.
    data : Data
        All rows.
    split : Split
        A table with text or missing cells is tried on this split. No score is computed from that.

    Returns
    -------
    estimator or None
    """
    first_step = estimator
    while isinstance(first_step, Pipeline):
        first_step = next((s for _, s in first_step.steps if s not in (None, "passthrough")), None)
    if first_step is None or isinstance(first_step, Network) or hasattr(estimator, "run_fold"):
        return estimator
    if is_images(data.X):
        is_sklearn = isinstance(first_step, BaseEstimator)
        if not is_sklearn or get_tags(first_step).input_tags.three_d_array:
            return estimator
        return make_pipeline(ImageFlattener(), estimator)
    table = pd.DataFrame(data.X, copy=False).infer_objects()
    if all(dtype.kind in "biuf" for dtype in table.dtypes) and table.notna().all(axis=None):
        return estimator
    if (trial := _remove_networks(estimator)) is None:
        return estimator
    errors = []
    for description, step in _TABLE_STEPS.items():
        candidate = make_pipeline(step, trial) if step else trial
        try:
            _try_estimator(candidate, data, split, is_complete=trial is estimator)
        except (ValueError, TypeError) as error:
            errors.append(error)
            continue
        if step:
            notify(f"{name} cannot take X as given, so {description}. Nothing is scaled.")
        return make_pipeline(step, estimator) if step else estimator
    reasons = dict.fromkeys(str(error).partition("\n")[0].rstrip(".") for error in errors)
    raise InputError(
        f"{name} fails on X, which has text or missing cells: {'; '.join(reasons)}. Correct its "
        "parameters, or start its pipeline with an encoder and an imputer for those columns."
    ) from errors[0]


def _remove_networks(estimator: Any) -> Any:
    """Return the steps that precede any Keras network, which takes long to fit, or None."""

    def has_network(step: Any) -> bool:
        parts = [step, *(step.get_params().values() if hasattr(step, "get_params") else ())]
        return any(getattr(part, "uses_keras", False) for part in parts)

    if not has_network(estimator):
        return estimator
    steps = estimator.steps if isinstance(estimator, Pipeline) else [(None, estimator)]
    index = next(index for index, (_, step) in enumerate(steps) if has_network(step))
    return estimator[:index] if index else None


def _try_estimator(trial: Any, data: Data, split: Split, is_complete: bool) -> None:
    """Raise a `ValueError` if `trial` fails on any row, or passes text or NaN to a classifier.

    Unless it `is_complete`, its output goes to a network, which accepts both.
    """
    with warnings.catch_warnings(action="ignore"):
        all_rows = split._replace(test=np.r_[split.test, split.val])
        codes = run_fold(trial, data, all_rows).get("codes")
    if is_complete and codes is not None and not np.isfinite(np.asarray(codes, float)).all():
        raise ValueError("its output has missing or infinite values")
