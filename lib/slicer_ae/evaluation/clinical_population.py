"""Summary statistics and subgroups of the participants, as plain data that a model can save."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ..data.cells import FLAGS, normalize_values
from ..estimators.preprocessing import MIN_PATIENTS_PER_LEVEL

SUBGROUP, MAX_LEVELS = "subgroup: ", 8
OTHER, UNKNOWN = "other", "unknown"
Definition = dict[str, Any]


def define_column(column: pd.Series, groups: np.ndarray, max_numeric_levels: int) -> Definition:
    """Decide how to summarize a column. The result describes no fewer than five patients.

    Parameters
    ----------
    column : Series
    groups : ndarray of shape (n_rows,)
        Each row's patient.
    max_numeric_levels : int
        A numeric column with more distinct values is a measurement.

    Returns
    -------
    dict
        The tertile `cuts` of a measurement, or else the most frequent `levels`.
    """
    if column.dtype.kind in "iuf" and column.nunique() > max_numeric_levels:
        if len(set(groups[column.notna()])) < MIN_PATIENTS_PER_LEVEL:
            return {"levels": []}
        tertiles = column.quantile([1 / 3, 2 / 3], interpolation="lower")
        return {"cuts": sorted({float(f"{cut:g}") for cut in tertiles})}
    text = column.convert_dtypes().astype("str").to_numpy(object)
    cells = pd.DataFrame({"group": groups, "text": text})
    by_level = cells.groupby(_normalize_levels(column).to_numpy())
    counts = by_level["group"].nunique()
    frequent = counts[counts >= MIN_PATIENTS_PER_LEVEL].nlargest(MAX_LEVELS)
    return {"levels": sorted(by_level["text"].first()[frequent.index])}


def assign_levels(column: pd.Series, definition: Definition) -> pd.Series:
    """Return each row's level under a result of `define_column`, as an ordered categorical."""
    if cuts := definition.get("cuts"):
        middle = [f"over {low:g} to {high:g}" for low, high in pairwise(cuts)]
        names = [f"up to {cuts[0]:g}", *middle, f"over {cuts[-1]:g}"]
        numbers = pd.to_numeric(column, errors="coerce")
        levels = pd.cut(numbers, [-np.inf, *cuts, np.inf], labels=names).astype(object)
    else:
        names, values = definition["levels"], _normalize_levels(column)
        spellings = dict(zip(_normalize_levels(pd.Series(names)), names, strict=True))
        levels = values.map(spellings).astype(object).fillna(OTHER).where(values.notna())
    categories = list(dict.fromkeys([*names, OTHER, UNKNOWN]))
    return levels.fillna(UNKNOWN).astype(pd.CategoricalDtype(categories, ordered=True))


def summarize_column(column: pd.Series, definition: Definition) -> dict[str, Any]:
    """Summarize a column under a result of `define_column`.

    Parameters
    ----------
    column : Series
    definition : dict

    Returns
    -------
    dict
        The `count` of known values and of `missing` ones, and either `mean` and `std` or the
        `level_counts`.
    """
    if "cuts" in definition:
        known = pd.to_numeric(column, errors="coerce").dropna().astype(float)
        statistics = {"mean": known.mean(), "std": known.std()}
    else:
        known = column[normalize_values(column).notna()]
        level_counts = assign_levels(known, definition).value_counts(sort=False)
        statistics = {"level_counts": level_counts.to_dict()}
    return {"count": len(known), "missing": len(column) - len(known)} | statistics


def compute_standardized_difference(
    first: Mapping[str, Any], second: Mapping[str, Any], level: str | None = None
) -> float:
    """Return `second` minus `first`, in pooled standard deviations, for a mean or a `level`."""
    if not first["count"] or not second["count"]:
        return np.nan
    if level is None:
        means, variances = [first["mean"], second["mean"]], [first["std"] ** 2, second["std"] ** 2]
    else:
        means = [each["level_counts"][level] / each["count"] for each in (first, second)]
        variances = [mean * (1 - mean) for mean in means]
    return (means[1] - means[0]) / np.sqrt(np.mean(variances)) if sum(variances) > 0 else np.nan


def _normalize_levels(column: pd.Series) -> pd.Series:
    """Normalize the spelling, so that `Yes`, `true` and `1` are one level."""
    return normalize_values(column).replace({word: str(flag) for word, flag in FLAGS.items()})
