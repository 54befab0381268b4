"""Sets recorded COVIDGR accuracies beside those that the paper published."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..evaluation.significance import Splits, compute_corrected_test
from .style import COLOURS, make_subplots
from .tables import load_published

_MEAN = "Mean (Table 5)"


def compare_with_published(scores: pd.DataFrame, splits: Splits) -> pd.DataFrame:
    """Return the accuracies of Tables 4 and 5, as published and as `scores` gives them.

    Parameters
    ----------
    scores : DataFrame
        The rows of `score_folds`, for the paper's three feature sets.
    splits : sequence of Split
        Their splits, by fold number.

    Returns
    -------
    DataFrame
        For each classifier and feature set, and for the classifiers' mean: `published`, `ours`,
        and our 95% Nadeau–Bengio interval from `low` to `high`, which is NaN with a single fold.
    """
    table5 = load_published("slicer_table5").assign(classifier=_MEAN)
    published = pd.concat([load_published("slicer_table4"), table5])
    published = published.set_index(["classifier", "features"])["accuracy"]
    means = scores.groupby(["fold", "features"], as_index=False)["accuracy"].mean()
    groups = pd.concat([scores, means.assign(classifier=_MEAN)]).groupby(published.index.names)
    rows = []
    for key in published.index:
        test = compute_corrected_test(groups.get_group(key).set_index("fold")["accuracy"], splits)
        rows.append(
            [published[key], *np.clip([test["difference"], test["low"], test["high"]], 0, 100)]
        )
    return pd.DataFrame(rows, published.index, ["published", "ours", "low", "high"])


def plot_replication(tables: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """Plot a panel for each result of `compare_with_published`, under its key."""
    figure, axes = make_subplots(
        title, 1, len(tables), (9, 5), sharey=True, sharex=True, squeeze=False
    )
    for axis, (heading, table) in zip(axes[0], tables.items(), strict=True):
        positions = np.arange(len(table)) + np.arange(len(table)) // 3 * 0.6
        colours = [COLOURS[features] for _, features in table.index]
        axis.hlines(positions, table["low"], table["high"], colours)
        axis.scatter(table["ours"], positions, c=colours)
        axis.scatter(table["published"], positions, c="black", marker="x", linewidths=1, zorder=3)
        axis.set_yticks(positions, [", ".join(key) for key in table.index])
        axis.set(title=heading, xlabel="accuracy (%)", ylim=(positions[-1] + 1, -1))
    handles = [Line2D([], [], c="black", marker="x", ls=""), Line2D([], [], c="grey", marker="o")]
    labels = ["published: 512 px, 25 folds", "recorded here, with a 95% confidence interval"]
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    return figure
