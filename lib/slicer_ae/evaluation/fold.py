"""One estimator on one split: the rows that it is fitted on, and the outputs that are stored."""

from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import TransformerMixin, clone
from sklearn.cross_decomposition import CCA, PLSSVD, PLSCanonical, PLSRegression
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ..estimators.base import Network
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
    parameters = {} if isinstance(estimator, FrozenEstimator) else estimator.get_params()
    unseeded = [k for k, v in parameters.items() if k.endswith("random_state") and v is None]
    model = clone(estimator)
    return model.set_params(**dict.fromkeys(unseeded, seed)) if unseeded else model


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
    routed = _select_routed_arguments(model, data, split) if not options else {}
    with config_context(enable_metadata_routing=True) if routed else nullcontext():
        if not _has_own_fit_transform(model):
            model.fit(*arguments, **options | routed)
            return collect_outputs(model, data, split)
        train_codes = model.fit_transform(*arguments, **options | routed)
    return collect_outputs(model, data, split, train_codes)


def _has_own_fit_transform(model: Any) -> bool:
    """A supervised encoder cross-fits there, so its training rows must come from that method."""
    last_step = model
    while isinstance(last_step, Pipeline):
        last_step = last_step.steps[-1][1]
    if isinstance(last_step, CCA | PLSCanonical | PLSRegression | PLSSVD):
        return False  # their `fit_transform` also transforms y, and returns a pair
    is_inherited = getattr(type(model), "fit_transform", None) is TransformerMixin.fit_transform
    return hasattr(model, "fit_transform") and hasattr(model, "transform") and not is_inherited


def _select_routed_arguments(model: Any, data: Data, split: Split) -> dict[str, Any]:
    """Return the `groups` and `follow_up` that a step of a pipeline or a search requests."""
    metadata = {"groups": data.groups, "follow_up": data.follow_up}
    with config_context(enable_metadata_routing=True), suppress(NotImplementedError):
        names = [name for name, values in metadata.items() if values is not None]
        names = get_routing_for_object(model).consumes("fit", names) if names else []
        return {name: take_rows(metadata[name], split.train) for name in names}
    return {}


def select_fit_arguments(model: Any, data: Data, split: Split) -> tuple[Any, dict[str, Any]]:
    """Return the positional and keyword arguments of `model.fit`. No test row is among them."""
    options = {}
    for name, values in {"groups": data.groups, "follow_up": data.follow_up}.items():
        if values is not None and has_fit_parameter(model, name):
            options[name] = take_rows(values, split.train)
    if len(split.val) and has_fit_parameter(model, "X_val"):
        options |= {"X_val": take_rows(data.X, split.val), "y_val": data.y[split.val]}
    return (take_rows(data.X, split.train), data.y[split.train]), options


def collect_outputs(model: Any, data: Data, split: Split, train_codes: Any = None) -> Arrays:
    """Return a fitted `model`'s codes for every row, and its predictions for the test rows."""
    outputs: dict[str, Any] = {}
    if hasattr(model, "transform"):
        outputs["codes"] = _compute_codes(model, data.X, split, train_codes)
    X_test = take_rows(data.X, split.test)
    for method in ("predict", "predict_proba", "decision_function", "unfamiliar"):
        if hasattr(model, method):
            outputs[method] = getattr(model, method)(X_test)
    if data.follow_up is not None and hasattr(model, "predict_follow_up"):
        forecast = model.predict_follow_up(X_test)
        outputs |= {"predict_follow_up": forecast, "follow_up_names": list(forecast)}
    if hasattr(model, "best_epoch_"):
        outputs |= {"best_epoch": model.best_epoch_, "epochs": len(model.history_["loss"])}
    return {name: convert_to_dense(values) for name, values in outputs.items()}


def _compute_codes(model: Any, X: Any, split: Split, train_codes: Any) -> np.ndarray:
    """Transform the training and the test rows separately, as a Pipeline would."""
    if isinstance(model, Network) and train_codes is None:  # it encodes each row independently
        return model.transform(X)
    if train_codes is None:
        train_codes = model.transform(take_rows(X, split.train))
    other_rows = np.setdiff1d(np.arange(len(X)), np.r_[split.train, split.test])
    subsets = [rows for rows in (split.test, other_rows) if len(rows)]
    parts = [train_codes, *(model.transform(take_rows(X, rows)) for rows in subsets)]
    _, positions = np.unique(np.concatenate([split.train, *subsets]), return_index=True)
    return np.concatenate([convert_to_dense(part) for part in parts])[positions]


def convert_to_dense(values: Any) -> np.ndarray:
    """Return a sparse matrix, a data frame or a scalar as an array."""
    return np.asarray(values.toarray() if issparse(values) else values)
