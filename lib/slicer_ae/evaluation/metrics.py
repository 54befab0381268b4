"""Computes scores from stored folds, and the papers' tables from those scores."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from ..data.cells import NEGATIVE_WORDS, normalize_value
from ..errors import InputError, format_list
from ..estimators.preprocessing import ColumnEncoder
from .classifiers import CLASSIFIERS
from .store import Fold

METRICS = ["accuracy", "precision", "recall", "f1"]


def compute_metrics(
    y_true: np.ndarray, y_pred: np.ndarray, classes: Sequence[Any], positive: Any = None
) -> dict[str, float]:
    """Compute Table 2's metrics, in percent. An undefined one counts as 0.

    Parameters
    ----------
    y_true, y_pred : array
        The true and the predicted labels.
    classes : sequence
        All classes of the data set, sorted.
    positive : label, optional
        The class whose precision, recall and F1 are reported: see `select_positive_class`.

    Returns
    -------
    dict
        A value for each of `METRICS`.
    """
    positive = select_positive_class(classes, positive)
    labels = list(classes) if positive is None else [positive]
    *averages, _ = metrics.precision_recall_fscore_support(
        y_true, y_pred, labels=labels, average="macro", zero_division=0
    )
    values = np.mean(y_true == y_pred), *averages
    return {name: 100 * float(value) for name, value in zip(METRICS, values, strict=True)}


def select_positive_class(classes: Sequence[Any], positive: Any) -> Any:
    """Return the class that precision and recall describe, or None for the macro average.

    Without `positive`, one of two `classes` must be plainly negative, as 0, −1 or "normal" is.
    """
    classes = np.asarray(classes).tolist()
    if positive is not None and positive not in classes:
        raise InputError(f"positive is {positive!r}, but the classes are {format_list(classes)}.")
    if positive is not None or len(classes) > 2:
        return positive
    candidates = [c for c in classes if normalize_value(c) not in {*NEGATIVE_WORDS, "-1"}]
    if len(candidates) != 1:
        raise InputError(
            "positive is not set, so precision and recall could describe either class. Pass "
            f"{' or '.join(f'positive={name!r}' for name in classes)}."
        )
    return candidates[0]


def score_folds(
    folds: Iterable[Fold], classifiers: Sequence[str] = CLASSIFIERS, positive: Any = None
) -> pd.DataFrame:
    """Return `compute_metrics` in a row for each fold, feature set and classifier."""
    return pd.DataFrame(
        {"fold": fold.number, "classifier": name, "features": fold.label}
        | compute_metrics(fold.y_true, fold[name], np.unique(fold.y).tolist(), positive)
        for fold in folds
        for name in classifiers
    )


def build_table4(scores: pd.DataFrame) -> pd.DataFrame:
    """Average `score_folds`'s rows over the folds, for each classifier and feature set."""
    means = scores.groupby(["classifier", "features"], sort=False)[METRICS].mean().reset_index()
    return means.sort_values(
        "classifier", key=lambda c: c.str.lower(), kind="stable", ignore_index=True
    )


def build_table5(scores: pd.DataFrame) -> pd.DataFrame:
    """Average over folds and classifiers, with mean ranks within each such pair (1 is best)."""
    pairs = scores[METRICS].round(9).groupby([scores["fold"], scores["classifier"]])
    ranks = pairs.rank(ascending=False).add_suffix("_rank")
    return scores[METRICS].join(ranks).groupby(scores["features"], sort=False).mean().reset_index()


def score_probabilities(folds: Iterable[Fold]) -> pd.DataFrame:
    """Return the accuracy, AUC and Brier score of each fold and model.

    More than two classes give the one-vs-rest macro AUC and the multi-class Brier score. A model
    with no `predict_proba` has no Brier score, and its AUC is that of its `decision_function`.
    `mean_probability` and `prevalence` describe the last class.
    """
    rows = []
    for fold in folds:
        is_member = fold.y_true[:, None] == np.unique(fold.y)
        row = {"fold": fold.number, "repeat": fold.split.repeat, "model": fold.label}
        row |= dict.fromkeys(["accuracy", "auc", "brier", "mean_probability"], np.nan)
        row["accuracy"] = 100 * np.mean(fold.y_true == fold["predict"])
        row["prevalence"] = is_member[:, -1].mean()
        columns = np.s_[:, -1] if is_member.shape[1] == 2 else np.s_[:]
        ranks = fold.arrays.get("decision_function")
        if (p := fold.arrays.get("predict_proba")) is not None:
            ranks, row["mean_probability"] = p[columns], p[:, -1].mean()
            row["brier"] = np.square(ranks - is_member[columns]).sum() / len(p)
        if ranks is not None:
            row["auc"] = metrics.roc_auc_score(is_member[columns], ranks)
        rows.append(row)
    return pd.DataFrame(rows)


def build_dual_loss_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Average over the folds. `accuracy_sd` is the standard deviation of the repeats' means."""
    repeats = scores.groupby(["model", "repeat"], sort=False)[["accuracy", "auc", "brier"]].mean()
    models = repeats.groupby("model", sort=False)
    table = models.mean()
    table.insert(1, "accuracy_sd", models["accuracy"].std())
    return table.reset_index()


def score_models(folds: Iterable[Fold]) -> pd.DataFrame:
    """Return the accuracy and AUC of each fold and two-class model, from its own outputs."""
    rows = []
    for fold in folds:
        has_scores = "decision_function" in fold.arrays
        ranks = fold["decision_function"] if has_scores else fold["predict_proba"][:, 1]
        row = {"fold": fold.number, "model": fold.label}
        row["accuracy"] = 100 * metrics.accuracy_score(fold.y_true, fold["predict"])
        rows.append(row | {"auc": metrics.roc_auc_score(fold.y_true, ranks)})
    return pd.DataFrame(rows)


def compute_forecast_errors(folds: Iterable[Fold], follow_up: pd.DataFrame) -> pd.DataFrame:
    """A row for each fold, model and column: its squared error over that of the training mean.

    The divisor is averaged over the folds, since one fold may lack a rare event altogether. A
    constant column has no ratio.
    """
    encoder = ColumnEncoder(impute=False).fit(follow_up)  # only to read yes/no and categories
    actual, parts = encoder.inverse_transform(encoder.transform(follow_up)), {}
    for fold in (fold for fold in folds if "predict_follow_up" in fold.arrays):
        observed, mean = actual.iloc[fold.split.test], actual.iloc[fold.split.train].mean()
        predicted = pd.DataFrame(fold["predict_follow_up"], observed.index, fold["follow_up_names"])
        predicted = predicted.reindex(columns=actual.columns).fillna(
            mean
        )  # a level that training lacked
        errors = {
            "error": ((observed - predicted) ** 2).sum(),
            "naive": ((observed - mean) ** 2).sum(),
        }
        parts[fold.number, fold.label] = pd.DataFrame(errors)
    table = pd.concat(parts, names=["fold", "model", "column"]).reset_index()
    naive = table.groupby(["model", "column"])["naive"].transform("mean")
    table["error_ratio"] = table.pop("error") / naive
    varies = table["column"].isin(actual.columns[actual.nunique() > 1]) & (naive > 0)
    return table[varies].drop(columns="naive").reset_index(drop=True)
