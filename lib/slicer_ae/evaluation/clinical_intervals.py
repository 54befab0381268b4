"""95% confidence intervals that allow for small counts and for several rows per patient.

All are closed-form, so memory is linear in the number of rows. NaN means not estimable.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, logit

TAIL = 0.025


class Estimate(NamedTuple):
    """A point estimate and its 95% confidence limits.

    Attributes
    ----------
    estimate, low, high : float
    """

    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan


def estimate_proportion(
    successes: np.ndarray, groups: np.ndarray, repeat_count: int = 1
) -> Estimate:
    """Estimate a proportion, with a Clopper–Pearson interval at the effective sample size.

    Parameters
    ----------
    successes : ndarray of bool of shape (n_rows,)
    groups : ndarray of int of shape (n_rows,)
        Each row's patient index.
    repeat_count : int, default=1
        The number of rows per record. The effective size is at most the number of records.

    Returns
    -------
    Estimate
    """
    if not len(successes):
        return Estimate()
    proportion, group_sizes = successes.mean(), np.bincount(groups)
    variance = np.sum(np.bincount(groups, successes - proportion) ** 2) / len(groups) ** 2
    if variance > 1e-20:
        size = proportion * (1 - proportion) / variance
    else:  # The correlation within patients is not estimable, so it is taken as 1.
        size = len(groups) ** 2 / np.sum(group_sizes**2)
    size = min(size, len(groups) / repeat_count)
    count = proportion * size
    low = stats.beta.ppf(TAIL, count, size - count + 1) if proportion > 0 else 0.0
    high = stats.beta.isf(TAIL, count + 1, size - count) if proportion < 1 else 1.0
    return Estimate(proportion, low, high)


def estimate_auc(y_true: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Estimate:
    """Estimate the AUC, with a logit interval from DeLong's variance, clustered by patient.

    Parameters
    ----------
    y_true : ndarray of bool of shape (n_rows,)
    scores : ndarray of shape (n_rows,)
    groups : ndarray of int of shape (n_rows,)

    Returns
    -------
    Estimate
        Under perfect separation, the interval is the exact binomial one for as many independent
        pairs as the smaller class has patients.
    """
    if not (pair_count := _count_smaller_class(y_true, groups)):
        return Estimate()
    auc, influence = _compute_auc_influence(y_true, scores)
    if auc in (0, 1):
        limit = TAIL ** (1 / pair_count)
        return Estimate(auc, *((limit, 1.0) if auc else (0.0, 1 - limit)))
    return _make_logit_interval(auc, _compute_margin(influence, groups, pair_count))


def estimate_auc_difference(
    y_true: np.ndarray, scores: np.ndarray, other_scores: np.ndarray, groups: np.ndarray
) -> Estimate:
    """Estimate the AUC of `scores` minus that of `other_scores`, with a paired interval."""
    if not (pair_count := _count_smaller_class(y_true, groups)):
        return Estimate()
    auc, influence = _compute_auc_influence(y_true, scores)
    other_auc, other_influence = _compute_auc_influence(y_true, other_scores)
    margin = _compute_margin(influence - other_influence, groups, pair_count)
    return Estimate(auc - other_auc, auc - other_auc - margin, auc - other_auc + margin)


def estimate_bounded_mean(values: np.ndarray, groups: np.ndarray) -> Estimate:
    """Estimate the mean of `values` in [0, 1], with a cluster-robust logit interval."""
    influence = (values - values.mean()) / len(values)
    margin = _compute_margin(influence, groups, len(np.unique(groups)))
    return _make_logit_interval(values.mean(), margin)


def estimate_calibration(
    y_true: np.ndarray, probabilities: np.ndarray, groups: np.ndarray
) -> tuple[Estimate, Estimate]:
    """Estimate the calibration intercept (with the slope fixed at 1) and the calibration slope.

    Parameters
    ----------
    y_true : ndarray of bool of shape (n_rows,)
    probabilities : ndarray of shape (n_rows,)
    groups : ndarray of int of shape (n_rows,)

    Returns
    -------
    intercept, slope : Estimate
        With cluster-robust Wald intervals. The slope has no finite maximum likelihood estimate if
        the probabilities separate the classes.
    """
    # Imported here, because `slicer-ae predict` loads this module and never calls this function.
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    def fit_last_coefficient(design: np.ndarray, offset: np.ndarray | None = None) -> Estimate:
        model = GLM(y_true.astype(float), design, Binomial(), offset=offset)
        result = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
        return Estimate(result.params[-1], *result.conf_int(2 * TAIL)[-1])

    if _count_smaller_class(y_true, groups) < 2:
        return Estimate(), Estimate()
    log_odds, ones = logit(probabilities.clip(1e-12, 1 - 1e-12)), np.ones((len(y_true), 1))
    positive, negative = log_odds[y_true], log_odds[~y_true]
    has_overlap = positive.min() < negative.max() and negative.min() < positive.max()
    slope = fit_last_coefficient(np.c_[ones, log_odds]) if has_overlap else Estimate()
    return fit_last_coefficient(ones, log_odds), slope


def _count_smaller_class(y_true: np.ndarray, groups: np.ndarray) -> int:
    return min(len(np.unique(groups[y_true])), len(np.unique(groups[~y_true])))


def _compute_auc_influence(y_true: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the AUC and each row's first-order contribution to its error, from midranks."""
    ranks, influence = stats.rankdata(scores), np.zeros(len(scores))
    positive = (ranks[y_true] - stats.rankdata(scores[y_true])) / np.sum(~y_true)
    negative = 1 - (ranks[~y_true] - stats.rankdata(scores[~y_true])) / np.sum(y_true)
    auc = positive.mean()
    influence[y_true] = (positive - auc) / len(positive)
    influence[~y_true] = (negative - auc) / len(negative)
    return auc, influence


def _compute_margin(influence: np.ndarray, groups: np.ndarray, group_count: int) -> float:
    """Return a t interval's half-width, or NaN if the variance cannot be estimated."""
    variance = np.sum(np.bincount(groups, influence) ** 2)
    if group_count < 2 or variance < 1e-24:
        return np.nan
    return stats.t.isf(TAIL, group_count - 1) * np.sqrt(variance * group_count / (group_count - 1))


def _make_logit_interval(value: float, margin: float) -> Estimate:
    if np.isnan(margin):
        return Estimate(value)
    low, high = expit(logit(value) + np.array([-1, 1]) * margin / (value * (1 - value)))
    return Estimate(value, low, high)
