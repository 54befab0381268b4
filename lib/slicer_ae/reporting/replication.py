"""Sets recorded COVIDGR scores beside those that the paper published."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import stats

from ..evaluation.metrics import METRICS, build_table4, build_table5
from ..evaluation.significance import Splits
from .style import COLOURS, make_subplots
from .tables import load_published

MEAN = "Mean (Table 5)"
PUBLISHED_REPEAT_COUNT = 5
_INDEX = ["classifier", "features"]


def compare_with_published(scores: pd.DataFrame, splits: Splits) -> pd.DataFrame:
    """Return every cell of Tables 4 and 5, as published and as `scores` gives it.

    Both studies use the same images, so a faithful replication differs only by its random splits
    and weights. The repeats of our cross-validation show how large that variation is.

    Parameters
    ----------
    scores : DataFrame
        The rows of `score_folds`, for the paper's three feature sets, in two or more repeats.
    splits : sequence of Split
        Their splits, by fold number.

    Returns
    -------
    DataFrame
        For each `metric`, `classifier` and `features`: `published`, `ours`, their `gap`, and the
        `margin` within which 95% of gaps would lie if the two studies differed only by chance.
    """
    repeats = scores.groupby(scores["fold"].map(lambda number: splits[number].repeat))
    means = pd.concat([_stack_cells(build_table4(r), build_table5(r)) for _, r in repeats], axis=1)
    published = _stack_cells(load_published("slicer_table4"), load_published("slicer_table5"))
    table = pd.DataFrame({"published": published}).assign(ours=means.mean(axis=1))
    factor = np.sqrt(1 / repeats.ngroups + 1 / PUBLISHED_REPEAT_COUNT)
    margin = stats.t.ppf(0.975, repeats.ngroups - 1) * factor * means.std(axis=1)
    return table.assign(gap=table["ours"] - table["published"], margin=margin)


def _stack_cells(table4: pd.DataFrame, table5: pd.DataFrame) -> pd.Series:
    cells = pd.concat([table4, table5.assign(classifier=MEAN)]).melt(_INDEX, var_name="metric")
    return cells.dropna().set_index(["metric", *_INDEX])["value"]


def plot_replication(table: pd.DataFrame, title: str) -> Figure:
    """Plot the result of `compare_with_published`, with a panel for each metric."""
    figure, axes = make_subplots(title, 1, len(METRICS), (11, 5), sharey=True)
    for axis, metric in zip(axes, METRICS, strict=True):
        rows = table.loc[metric]
        positions = np.arange(len(rows)) + np.arange(len(rows)) // 3 * 0.6
        colours = [COLOURS[features] for _, features in rows.index]
        limits = (np.clip(rows["ours"] + sign * rows["margin"], 0, 100) for sign in (-1, 1))
        axis.hlines(positions, *limits, colours)
        axis.scatter(rows["ours"], positions, c=colours)
        axis.scatter(rows["published"], positions, c="black", marker="x", linewidths=1, zorder=3)
        axis.set_yticks(positions, [", ".join(key) for key in rows.index])
        axis.set(xlabel=f"{metric.replace('f1', 'F1')} (%)", ylim=(positions[-1] + 1, -1))
    handles = [Line2D([], [], c="black", marker="x", ls=""), Line2D([], [], c="grey", marker="o")]
    labels = [
        "published",
        "recorded here, with the 95% margin for chance variation between repeats",
    ]
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    return figure
