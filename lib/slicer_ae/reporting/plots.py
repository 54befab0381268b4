"""Plots of images, codes and scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from .style import CLASS_COLOURS, COLOURS, OTHER, make_subplots

UNITS = {"auc": "AUC", "accuracy": "accuracy (%)", "recall": "recall (%)"}


def plot_image_grid(
    rows: Mapping[str, Any], title: str, columns: Sequence[str] = (), side: float = 1.5
) -> Figure:
    """Plot a labelled row of images, uint8 or in [0, 1], for each entry of `rows`."""
    count = max(map(len, rows.values()))
    size = (max(count * side, 6), len(rows) * side + 0.9)
    figure, axes = make_subplots(title, len(rows), count, size, squeeze=False)
    for axis in axes.flat:
        axis.set(xticks=[], yticks=[], frame_on=False)
    for row_axes, (name, images) in zip(axes, rows.items(), strict=True):
        row_axes[0].set_ylabel(name)
        for axis, image in zip(row_axes, images, strict=False):
            axis.imshow(image, cmap="gray", vmin=0, vmax=255 if image.dtype == "uint8" else 1)
    for axis, name in zip(axes[0], columns, strict=False):
        axis.set_title(name)
    return figure


def plot_codes(
    sets: Mapping[str, tuple[np.ndarray, np.ndarray]],
    title: str,
    classes: Sequence[str] = ("negative", "positive"),
    axes_name: str = "code",
) -> Figure:
    """Plot a panel of 2-D points, coloured by their 0/1 class, for each entry of `sets`."""
    figure, axes = make_subplots(
        title, 1, len(sets), (max(6, min(11, 4.5 * len(sets))), 3.8), squeeze=False
    )
    for axis, (name, (points, y)) in zip(axes[0], sets.items(), strict=True):
        kinds, options = np.take(classes, y), {"s": 16, "alpha": 0.7, "linewidth": 0, "ax": axis}
        options |= {"hue_order": classes, "style_order": classes, "legend": axis is axes[0, -1]}
        x_values, y_values = points.T[:2]
        sns.scatterplot(
            x=x_values,
            y=y_values,
            hue=kinds,
            style=kinds,
            palette=CLASS_COLOURS,
            markers=["o", "^"],
            **options,
        )
        axis.set(title=name, xlabel=f"{axes_name} 1", ylabel=f"{axes_name} 2")
    sns.move_legend(axes[0, -1], "upper left", bbox_to_anchor=(1, 1), handletextpad=0)
    return figure


def plot_fold_scores(
    scores: pd.DataFrame, value: str, rows: str, title: str, by: str | None = None
) -> Figure:
    """Plot `value` for each fold and its mean, with a row per `rows` and a panel per `by`."""
    groups = list(scores.groupby(by, sort=False)) if by else [("", scores)]
    names = list(scores[rows].unique())
    colours = {name: COLOURS.get(name, OTHER) for name in names}
    size = (10 if by else 8, 1.5 + 0.33 * len(names))
    figure, axes = make_subplots(title, 1, len(groups), size, sharey=True, squeeze=False)
    for axis, (heading, group) in zip(axes[0], groups, strict=True):
        options = {"data": group, "x": value, "y": rows, "order": names, "orient": "y", "ax": axis}
        sns.swarmplot(**options, hue=rows, palette=colours, size=3.5, warn_thresh=1, legend=False)
        sns.pointplot(
            **options,
            errorbar=None,
            color="black",
            linestyle="",
            marker="|",
            ms=14,
            mew=1.5,
            zorder=4,
        )
        axis.set(title=heading, xlabel=UNITS.get(value, value), ylabel="")
    return figure


def plot_sweep(
    table: pd.DataFrame, parameters: Sequence[str], rows: str, value: str, title: str
) -> Figure:
    """Plot `value` against the first of `parameters`, with a panel per setting of the others."""
    first, *others = parameters
    groups = list(table.groupby(others, sort=False)) if others else [((), table)]
    column_count = min(4, len(groups))
    row_count = -(-len(groups) // column_count)
    size = (max(7, 3 * column_count + 2), 3.2 * row_count)
    figure, axes = make_subplots(title, row_count, column_count, size, sharey=True, squeeze=False)
    palette = COLOURS if set(table[rows]) <= set(COLOURS) else "colorblind"
    for axis, (setting, group) in zip(axes.flat, groups, strict=False):
        options = {"palette": palette, "errorbar": None, "linewidth": 1.5, "ax": axis}
        sns.pointplot(group, x=first, y=value, hue=rows, legend=axis is axes[0, -1], **options)
        heading = ", ".join(f"{name} = {each}" for name, each in zip(others, setting, strict=True))
        axis.set(title=heading, ylabel=UNITS.get(value, value))
    for axis in axes.flat[len(groups) :]:
        axis.set_axis_off()
    sns.move_legend(axes[0, -1], "upper left", bbox_to_anchor=(1, 1), title=None)
    return figure


def plot_clinical_curves(rows: pd.DataFrame, positive: str, title: str = "") -> Figure:
    """Plot the ROC, calibration and decision curves of the held-out predictions `rows`."""
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import roc_curve

    from ..evaluation.clinical import compute_net_benefit

    y_true, p, colour = rows["label"].eq(positive), rows[f"p_{positive}"], COLOURS["Improved"]
    figure, (roc, calibration, decision) = make_subplots(title, 1, 3, (10, 3.5))
    for axis in (roc, calibration):
        axis.plot([0, 1], [0, 1], ":", c=COLOURS["Original"])
    roc.plot(*roc_curve(y_true, p)[:2], c=colour)
    roc.set(title="ROC curve", xlabel="1 − specificity", ylabel="sensitivity")
    bins = int(np.clip(rows["group"].nunique() // 20, 2, 10))
    calibration.plot(
        *calibration_curve(y_true, p, n_bins=bins, strategy="quantile")[::-1], "o-", c=colour
    )
    calibration.set(title=f"Calibration, in {bins} groups", xlabel="predicted probability")
    calibration.set_ylabel("observed proportion")
    sns.lineplot(
        compute_net_benefit(rows, positive),
        palette=[colour, COLOURS["Original"], "black"],
        ax=decision,
    )
    decision.set(title="Decision curve", xlabel="threshold probability", ylabel="net benefit")
    decision.set_ylim(-0.2 * y_true.mean(), 1.3 * y_true.mean())
    sns.move_legend(decision, "upper right")
    return figure


def plot_explained_variance(sets: Mapping[str, Mapping[float, np.ndarray]], title: str) -> Figure:
    """Plot the dual-loss paper's Figure 1: the codes' cumulative explained variance, by α.

    Parameters
    ----------
    sets : mapping of str to mapping of float to ndarray of shape (n_samples, latent_size)
        For each panel's title, the codes of the model trained with each α.
    title : str
        The figure's title.

    Returns
    -------
    Figure
        Each α has its own colour, marker and dash pattern. The y-axis spans only the data.
    """
    from sklearn.decomposition import PCA

    figure, axes = make_subplots(title, 1, len(sets), (10, 4.4), sharey=True)
    for axis, (name, codes) in zip(axes, sets.items(), strict=True):
        ratios = {
            f"α = {alpha:g}": PCA().fit(z).explained_variance_ratio_[:8]
            for alpha, z in codes.items()
        }
        curves = pd.DataFrame(ratios).cumsum().rename(index=lambda index: index + 1)
        sns.lineplot(curves, palette="colorblind", markers=True, legend=axis is axes[-1], ax=axis)
        axis.set(title=name, xlabel="principal components")
    axes[0].set_ylabel("cumulative explained variance ratio")
    sns.move_legend(axes[-1], "lower right", handlelength=3.5)
    return figure
