"""Confidence intervals and tests for paired differences between cross-validated scores."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ..errors import InputError, suggest_name


def compute_corrected_interval(differences: Any, folds: int) -> pd.Series:
    """Return the mean of paired per-fold `differences`, with its 95% confidence interval.

    `folds` is the number of folds in each repeat of the cross-validation.
    """
    mean = np.mean(differences)
    half_width = stats.t.ppf(0.975, len(differences) - 1) * _compute_error(differences, folds)
    return pd.Series({"difference": mean, "low": mean - half_width, "high": mean + half_width})


def _compute_error(differences: Any, folds: int) -> float:
    """Return the standard error of the mean, with the Nadeau–Bengio correction.

    Folds share training rows, so the variance is increased by the ratio of test to training rows
    (Nadeau and Bengio, Machine Learning 52, 2003).
    """
    return np.sqrt((1 / len(differences) + 1 / (folds - 1)) * np.var(differences, ddof=1))


def compute_paired_differences(
    scores: pd.DataFrame, value: str, model: str, folds: int
) -> pd.DataFrame:
    """Return `model`'s `value` minus each other model's, with 95% confidence intervals."""
    table = scores.pivot(index="fold", columns="model", values=value)
    others = [name for name in scores["model"].unique() if name != model]
    pairs = {name: (table[model] - table[name]).dropna() for name in others}
    rows = {name: compute_corrected_interval(d, folds) for name, d in pairs.items() if len(d) > 1}
    return pd.DataFrame(rows, ["difference", "low", "high"]).T.rename_axis("against")


def compare_with_reference(
    scores: pd.DataFrame, reference: str, folds: int, metric: str = "accuracy"
) -> pd.DataFrame:
    """Test whether one feature set's mean score differs from each of the others'.

    Parameters
    ----------
    scores : DataFrame
        The rows of `score_folds`. A fold's score is the mean over its classifiers.
    reference : str
        The feature set from which the others are subtracted.
    folds : int
        The number of folds in each repeat.
    metric : str, default="accuracy"
        The column of `scores` to compare.

    Returns
    -------
    DataFrame
        For each other feature set: the `difference`, its 95% confidence interval from `low` to
        `high`, the corrected resampled t-test's two-sided `p_value`, and `p_holm`, which is that
        value after Holm's correction for the number of rows. The intervals are not adjusted.
    """
    names, metrics = (
        scores["features"].unique(),
        scores.columns.drop(["fold", "classifier", "features"]),
    )
    for parameter, value, known in [("reference", reference, names), ("metric", metric, metrics)]:
        if value not in list(known):
            raise InputError(f"{parameter} cannot be {value!r}. {suggest_name(str(value), known)}")
    table, rows = scores.pivot_table(metric, "fold", "features"), []
    for name in (name for name in names if name != reference):
        differences = (table[reference] - table[name]).dropna().round(9)
        interval = compute_corrected_interval(differences, folds)
        with np.errstate(divide="ignore"):
            t = interval["difference"] and interval["difference"] / _compute_error(
                differences, folds
            )
        p_value = 2 * stats.t.sf(abs(t), len(differences) - 1)
        rows.append({"features": name, **interval, "p_value": p_value})
    result = pd.DataFrame(rows, columns=["features", "difference", "low", "high", "p_value"])
    ascending = result["p_value"].sort_values()
    return result.assign(p_holm=(ascending * np.arange(len(result), 0, -1)).cummax().clip(upper=1))
