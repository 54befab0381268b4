"""The numbers that the README, the verdicts page and notebook 05 quote, against data/results/."""

import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from slicer_ae.evaluation import METRICS
from slicer_ae.reporting import (
    compare_recorded,
    compare_with_published,
    load_published,
    load_recorded,
    load_recorded_splits,
)
from slicer_ae.reporting.replication import MEAN
from test_documented_commands import read_page


def select(table_name, run_name):
    return load_recorded(table_name).query(f"data == {run_name!r}")


def average(table_name, run_name, by, column="accuracy"):
    return select(table_name, run_name).groupby(by)[column].mean()


@cache
def compute_facts():
    """Return the values that the templates below refer to."""
    scores = select("slicer_folds", "covidgr-512")
    cells = compare_with_published(scores, load_recorded_splits("covidgr-512"))
    table4 = cells.loc[METRICS].drop(index=MEAN, level="classifier")
    is_beyond = table4["gap"].abs() > table4["margin"]
    by_fold = scores.pivot_table("accuracy", "fold", "features")
    svm = scores.query("classifier == 'SVM'").pivot_table("accuracy", "fold", "features")
    cohorts = load_recorded("dual_loss_folds")
    lead = cohorts[cohorts["model"].isin(["Dual loss", "Majority class"])]
    leaks = load_recorded("claims_leak").pivot_table("accuracy", "data", "model")
    improved = load_recorded("improved_folds").pivot_table("auc", "model", "data")
    return {
        "cells": cells,
        "gap": table4["gap"].xs("accuracy").abs().agg(["mean", "max"]),
        "beyond": is_beyond.sum(),
        "test": compare_recorded(scores, "Slicer").loc["covidgr-512"].T,
        "no_gp": compare_recorded(scores.query("classifier != 'GP'"), "Slicer")
        .loc["covidgr-512"]
        .T,
        "mean": by_fold.mean(),
        "wins": (by_fold["Slicer"] > by_fold["Autoencoder"]).sum(),
        "svm": svm.mean(),
        "knn": cells.loc[("recall", "kNN", "Slicer")] - cells.loc[("recall", "kNN", "Autoencoder")],
        "baseline": average("baseline_folds", "covidgr-512", "features"),
        "scaled_gp": 100 - average("claims_measures", "covidgr-512", "features", "scaled GP error"),
        "fisher": average("claims_measures", "covidgr-512", "features", "Fisher ratio"),
        "nih": average("slicer_folds", "nih-512", "features"),
        "kermany": average("slicer_folds", "kermany-64", "features"),
        "improved": average("improved_folds", "covidgr-128", "model"),
        "box": average("box_pooling_folds", "covidgr-128", "model"),
        "auc": improved,
        "tabik": load_published("covidgr_classifiers")["accuracy"].max(),
        "cohort": cohorts.pivot_table("accuracy", "data", "model"),
        "lead": compare_recorded(lead, "Dual loss", by="model").droplevel("model").T,
        "leak": (leaks["before the split (a leak)"] - leaks["inside each fold"]).agg(
            ["min", "max"]
        ),
        "majority": pd.Series({"low": 400, "high": 500}) / 2 / 324,
    }


REPLICATION = [
    "{beyond} of Table 4's 48 cells",
    "{gap[mean]:.1f} points on average, and by at most {gap[max]:.1f}",
    "{test[Original][difference]:.1f} points above the pixels (*p* = {test[Original][p_holm]:.3f})",
    "{test[Autoencoder][difference]:.1f} points above a basic autoencoder "
    "(*p* = {test[Autoencoder][p_holm]:.3f})",
    "thumbnails score {baseline[Thumbnail]:.1f}%, against Slicer's {mean[Slicer]:.1f}%",
]
TEMPLATES = {
    "README.md": [
        *REPLICATION,
        "Without it, Slicer minus the autoencoder is {no_gp[Autoencoder][difference]:.1f} points",
        "{nih[Slicer]:.1f}% against the autoencoder's {nih[Autoencoder]:.1f}% on NIH",
        "{kermany[Slicer]:.1f}% against {kermany[Autoencoder]:.1f}% on Kermany",
        "scores {improved[Improved]:.1f}% on COVIDGR (AUC {auc[covidgr-128][Improved]:.3f})",
        "who collected the images, scores {tabik:.1f}%",
        "before any run on COVIDGR, scores {box[Box pooling]:.1f}%",
        "AUC of {auc[covidgr-128][Border pixels]:.2f} on COVIDGR, "
        "{auc[nih-128][Border pixels]:.2f} on NIH and "
        "{auc[kermany-128][Border pixels]:.2f} on Kermany",
        "scores {cohort[Dual loss][covild]:.0f}% on CovILD, {cohort[Dual loss][nhefs]:.0f}% on "
        "NHEFS and {cohort[Dual loss][mi-complications]:.0f}% on MI",
    ],
    "docs/verdicts.md": [
        *REPLICATION,
        "ahead in {wins} of the 25 folds",
        "{svm[Slicer]:.1f}% on Slicer's codes, {svm[Original]:.1f}% on the pixels and "
        "{svm[Autoencoder]:.1f}% on the autoencoder's",
        "{knn[ours]:.1f} points above the autoencoder's, "
        "and the published gain is {knn[published]:.1f}",
        "Eight principal components of them score {baseline[PCA 8]:.1f}%",
        "{scaled_gp[Original]:.1f}% on the pixels, {scaled_gp[Autoencoder]:.1f}% on the "
        "autoencoder's codes and {scaled_gp[Slicer]:.1f}% on Slicer's",
        "{fisher[Slicer]:.2f}, against {fisher[Autoencoder]:.2f}",
        "{majority[low]:.0%} to {majority[high]:.0%}",
        "{lead[covild][difference]:.1f} points, with a 95% interval from {lead[covild][low]:.1f} "
        "to {lead[covild][high]:.1f}",
        "{leak[min]:.0f} to {leak[max]:.0f} points",
    ],
    "notebooks/05_results.ipynb": [
        "and {beyond} do lie",
        "gap in accuracy is {gap[max]:.1f} points",
    ],
}


@pytest.mark.parametrize("page", TEMPLATES)
def test_quoted_numbers_equal_the_recorded_results(page):
    text = " ".join(read_page(page).replace("−", "-").split())
    expected = [template.format_map(compute_facts()) for template in TEMPLATES[page]]
    assert [sentence for sentence in expected if sentence not in text] == []


def test_readme_table_equals_the_recorded_results():
    text = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    rows = re.findall(r"\| (\d+\.\d) \| (\d+\.\d) \| ±(\d\.\d) \|", text)
    expected = compute_facts()["cells"].xs("accuracy")[["published", "ours", "margin"]]
    assert rows == list(expected.map("{:.1f}".format).itertuples(index=False, name=None))
