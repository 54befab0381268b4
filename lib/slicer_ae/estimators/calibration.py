"""Probability calibration: Platt scaling of cross-fitted (out-of-fold) scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_expit, logit, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from .validation import encode_groups, encode_one_hot, take_rows


def cross_fit_scores(
    fit_predict: Callable[[np.ndarray, np.ndarray], np.ndarray],
    class_indices: np.ndarray,
    groups: Any,
    folds: int,
    seed: int,
) -> np.ndarray:
    """Compute out-of-fold scores, with stratified folds that keep each patient together.

    Parameters
    ----------
    fit_predict : callable
        Takes the training and test row indices, and returns the test rows' scores.
    class_indices : ndarray of shape (n_samples,)
        Each row's class index, or −1 if it is unlabelled.
    groups : array-like of shape (n_samples,) or None
        Patient ids. None makes each row a patient.
    folds : int
        The number of folds, reduced to the patient count of the smallest class if that is lower.
    seed : int
        Seeds the folds.

    Returns
    -------
    ndarray of shape (n_samples, n_classes), or (n_samples, 1) for two classes
        NaN for unlabelled rows, and for folds whose training rows lack a class.
    """
    labelled, n_classes = np.flatnonzero(class_indices >= 0), class_indices.max() + 1
    patients, y = encode_groups(groups, len(class_indices))[labelled], class_indices[labelled]
    scores = np.full((len(class_indices), n_classes if n_classes > 2 else 1), np.nan)
    if (folds := min(folds, pd.Series(patients).groupby(y).nunique().min())) > 1:
        splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
        for train, test in splitter.split(y, y, patients):
            if len(test) and len(set(y[train])) == n_classes:
                fold_scores = fit_predict(labelled[train], labelled[test])
                scores[labelled[test]] = fold_scores.reshape(len(test), -1)
    return scores


def cross_fit_log_odds(
    model: Any,
    X: Any,
    class_indices: np.ndarray,
    groups: Any,
    follow_up: Any,
    seed: int,
    folds: int = 3,
) -> np.ndarray:
    """Compute out-of-fold log-odds, by fitting a clone of `model` to each fold.

    Parameters
    ----------
    model : estimator
        A classifier with `predict_proba`.
    X : array-like or DataFrame of length n_samples
        Its inputs.
    class_indices, groups, seed, folds
        As for `cross_fit_scores`. `groups` is also passed to `fit`, unless it is None.
    follow_up : table of length n_samples, or None
        Passed to `fit`, unless it is None.

    Returns
    -------
    ndarray
        As from `cross_fit_scores`, with the columns of `to_log_odds`.
    """
    metadata = {
        "groups": groups,
        "follow_up": None if follow_up is None else pd.DataFrame(follow_up),
    }

    def fit_predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        fit_params = {
            name: take_rows(value, train) for name, value in metadata.items() if value is not None
        }
        fitted = clone(model).fit(take_rows(X, train), class_indices[train], **fit_params)
        return to_log_odds(fitted.predict_proba(take_rows(X, test)))

    return cross_fit_scores(fit_predict, class_indices, groups, folds, seed)


def fit_platt_scaling(
    scores: np.ndarray, class_indices: np.ndarray, n_classes: int, **options: Any
) -> Any:
    """Fit a logistic regression to Platt's smoothed targets, which stays finite under separation.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_scores)
        Scores of rows that the scoring model was not trained on.
    class_indices : ndarray of shape (n_samples,)
        Each row's class index.
    n_classes : int
        The number of classes.
    **options
        Passed to `LogisticRegression`.

    Returns
    -------
    LogisticRegression
        The fitted map from scores to probabilities.
    """
    counts = np.bincount(class_indices, minlength=n_classes)[class_indices, None]
    weights = (1 + counts * (class_indices[:, None] == np.arange(n_classes))) / (counts + n_classes)
    X, y = scores.repeat(n_classes, axis=0), np.tile(np.arange(n_classes), len(scores))
    return LogisticRegression(C=1000, max_iter=1000, **options).fit(X, y, weights.ravel())


def fit_slope(scores: np.ndarray, class_indices: np.ndarray, n_classes: int) -> float | None:
    """Fit the one factor that converts each class's score to its log-odds (temperature scaling).

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_classes), or (n_samples, 1) for two classes
        Held-out scores. Rows with NaN are skipped.
    class_indices : ndarray of shape (n_samples,)
        Each row's class index. Rows with −1 are skipped.
    n_classes : int
        The number of classes.

    Returns
    -------
    float or None
        At least 0.01, so that no predicted class changes. None if fewer than two classes remain.
    """
    is_valid = (class_indices >= 0) & np.isfinite(scores).all(axis=1)
    if len(set(class_indices[is_valid])) < 2:
        return None
    targets = encode_one_hot(class_indices[is_valid], n_classes).ravel().astype(int)
    fitted = fit_platt_scaling(scores[is_valid].reshape(-1, 1), targets, 2, fit_intercept=False)
    return max(float(fitted.coef_[0, 0]), 0.01)


def to_probabilities(log_odds: np.ndarray) -> np.ndarray:
    """Convert one-versus-rest log-odds to class probabilities.

    Parameters
    ----------
    log_odds : ndarray of shape (n_samples, n_classes), (n_samples, 1) or (n_samples,)
        A single column is the log-odds of the second of two classes.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        Each row sums to 1.
    """
    log_odds = log_odds.reshape(len(log_odds), -1)
    if log_odds.shape[1] == 1:
        log_odds = np.c_[-log_odds, log_odds]
    return softmax(log_expit(log_odds), axis=1)


def to_log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Convert class probabilities to one-versus-rest log-odds, inverting `to_probabilities`.

    Parameters
    ----------
    probabilities : ndarray of shape (n_samples, n_classes)
        They are clipped to [1e-12, 1 − 1e-12], so that the result is finite.

    Returns
    -------
    ndarray of shape (n_samples, n_classes), or (n_samples, 1) for two classes
    """
    columns = probabilities if probabilities.shape[1] > 2 else probabilities[:, 1:]
    return logit(columns.clip(1e-12, 1 - 1e-12))
