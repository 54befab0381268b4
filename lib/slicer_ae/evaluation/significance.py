"""The one significance test: Nadeau and Bengio's corrected resampled t-test."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ..errors import InputError, format_list, suggest_name
from .splits import Split
from .store import Fold

Splits = Mapping[int, Split] | Sequence[Split]  # by fold number


def collect_splits(results: Iterable[Fold]) -> dict[int, Split]:
    """Return the splits of `results` by fold number, if every method ran on exactly those.

    Raises
    ------
    InputError
        If two methods differ in their fold numbers, their labels, or the rows of a fold.
    """
    first_folds: dict[int, Fold] = {}
    numbers: dict[str, list[int]] = {}
    for fold in results:
        numbers.setdefault(fold.label, []).append(fold.number)
        first = first_folds.setdefault(fold.number, fold)
        if not (np.array_equal(first.y, fold.y) and has_same_rows(first.split, fold.split)):
            raise InputError(
                f"Fold {fold.number} has other rows or labels for {fold.label} than for "
                f"{first.label}, so they cannot be paired. Use the same data, folds and seed."
            )
    for name, own_numbers in numbers.items():
        if sorted(own_numbers) != sorted(first_folds):
            raise InputError(
                f"{name} has the folds {format_list(sorted(own_numbers), 6)}, but the comparison "
                f"has {len(first_folds)} folds. Give every method each fold exactly once."
            )
    return {number: fold.split for number, fold in sorted(first_folds.items())}


def has_same_rows(first: Split, second: Split) -> bool:
    """Return whether two splits have the same training rows and the same test rows."""
    pairs = (first.train, second.train), (first.test, second.test)
    return all(np.array_equal(np.sort(a), np.sort(b)) for a, b in pairs)


def compute_corrected_test(differences: pd.Series, splits: Splits) -> dict[str, float]:
    """Test whether the mean of paired per-fold differences is 0.

    Folds share training rows, so the variance of that mean is (1/n + r)·s², where r is the ratio
    of test rows to training rows (Nadeau and Bengio, Machine Learning 52, 2003).

    Parameters
    ----------
    differences : Series
        A value for each fold, indexed by the fold's number. NaN values are left out.
    splits : sequence or dict of Split
        The splits by fold number, which give r.

    Returns
    -------
    dict
        The mean `difference`, its 95% confidence interval from `low` to `high`, and the two-sided
        `p_value`. The last three are NaN if there is no variance to test against: with one fold,
        or with the same nonzero difference in every fold.
    """
    differences = differences.dropna().round(9)
    mean, count = differences.mean(), len(differences)
    if count < 2 or differences.nunique() == 1 and mean:
        return {"difference": mean, "low": np.nan, "high": np.nan, "p_value": np.nan}
    sizes = np.array([(len(splits[n].test), len(splits[n].train)) for n in differences.index])
    ratio = sizes[:, 0].sum() / sizes[:, 1].sum()
    error = np.sqrt((1 / count + ratio) * differences.var())
    margin = stats.t.ppf(0.975, count - 1) * error
    p_value = 2 * stats.t.sf(abs(mean) / error, count - 1) if error else 1.0
    return {"difference": mean, "low": mean - margin, "high": mean + margin, "p_value": p_value}


def compare_with_reference(
    scores: pd.DataFrame,
    reference: str,
    splits: Splits,
    metric: str = "accuracy",
    by: str = "features",
) -> pd.DataFrame:
    """Test whether one method's mean score differs from each of the others'.

    Parameters
    ----------
    scores : DataFrame
        The columns `fold`, `by` and `metric`. Several rows of one fold and method are averaged.
        Each pair of methods is compared on the folds in which both have a score.
    reference : str
        The method from which the others are subtracted.
    splits : sequence or dict of Split
        The splits by fold number, from `collect_splits` or `load_recorded_splits`.
    metric : str, default="accuracy"
        The column of `scores` to compare.
    by : str, default="features"
        The column that names the methods.

    Returns
    -------
    DataFrame
        `compute_corrected_test` for each other method, and `p_holm`, which is its `p_value` after
        Holm's correction for the number of rows. The intervals are not adjusted.
    """
    metrics = scores.select_dtypes("number").columns.drop("fold")
    _require_member("metric", metric, metrics)
    table = scores.pivot_table(metric, "fold", by, sort=False)
    _require_member("reference", reference, table.columns)
    rows = [
        {by: name} | compute_corrected_test(table[reference] - table[name], splits)
        for name in scores[by].unique()
        if name != reference and name in table
    ]
    result = pd.DataFrame(rows, columns=[by, "difference", "low", "high", "p_value"])
    ascending = result["p_value"].sort_values()
    return result.assign(p_holm=(ascending * np.arange(len(result), 0, -1)).cummax().clip(upper=1))


def _require_member(parameter: str, value: Any, known: pd.Index) -> None:
    if value not in known:
        raise InputError(f"{parameter} cannot be {value!r}. {suggest_name(str(value), known)}")
