"""One estimator on one split: the rows that it is fitted on, and the outputs that are stored."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from ..estimators.validation import take_rows
from .splits import Split

Arrays = dict[str, np.ndarray]


class Data(NamedTuple):
    """Everything that an estimator may be fitted on, with one row per image or patient.

    Attributes
    ----------
    X : array or DataFrame
        The images or the table.
    y : array
        The class labels.
    groups : array, optional
        The patient of each row.
    follow_up : DataFrame, optional
        The follow-up measurements, for the dual-loss autoencoder.
    """

    X: Any
    y: np.ndarray
    groups: np.ndarray | None = None
    follow_up: pd.DataFrame | None = None


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy, in which every `random_state` that was None is `seed`."""
    parameters = estimator.get_params()
    unseeded = [k for k, v in parameters.items() if k.endswith("random_state") and v is None]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))


def run_fold(estimator: Any, data: Data, split: Split) -> Arrays:
    """Fit a copy of `estimator` on the training rows of `split`, and collect its outputs.

    Parameters
    ----------
    estimator : estimator
        If it has a `run_fold(data, split)` method, that is called instead.
    data : Data
        All rows.
    split : Split
        The rows to train, validate and test on.

    Returns
    -------
    dict of arrays
        "codes" for every row, and the test rows' predictions under the name of each method.
    """
    if hasattr(estimator, "run_fold"):
        return estimator.run_fold(data, split)
    model = clone_with_seed(estimator, split.seed)
    arguments, options = select_fit_arguments(model, data, split)
    model.fit(*arguments, **options)
    return collect_outputs(model, data, split)


def select_fit_arguments(model: Any, data: Data, split: Split) -> tuple[Any, dict[str, Any]]:
    """Return the positional and keyword arguments of `model.fit`. No test row is among them."""
    options = {}
    for name, values in {"groups": data.groups, "follow_up": data.follow_up}.items():
        if values is not None and has_fit_parameter(model, name):
            options[name] = take_rows(values, split.train)
    if len(split.val) and has_fit_parameter(model, "X_val"):
        options |= {"X_val": take_rows(data.X, split.val), "y_val": data.y[split.val]}
    return (take_rows(data.X, split.train), data.y[split.train]), options


def collect_outputs(model: Any, data: Data, split: Split) -> Arrays:
    """Return a fitted `model`'s codes for every row, and its predictions for the test rows."""
    outputs = {"codes": model.transform(data.X)} if hasattr(model, "transform") else {}
    X_test = take_rows(data.X, split.test)
    for method in ("predict", "predict_proba", "decision_function", "unfamiliar"):
        if hasattr(model, method):
            outputs[method] = getattr(model, method)(X_test)
    if data.follow_up is not None and hasattr(model, "predict_follow_up"):
        forecast = model.predict_follow_up(X_test)
        outputs |= {"predict_follow_up": forecast, "follow_up_names": list(forecast)}
    if hasattr(model, "best_epoch_"):
        outputs |= {"best_epoch": model.best_epoch_, "epochs": len(model.history_["loss"])}
    return {name: np.asarray(v.toarray() if issparse(v) else v) for name, v in outputs.items()}
