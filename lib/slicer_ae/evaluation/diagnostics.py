"""Measures of one fold beyond its scores: class separability, and predictions by severity."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier

from .classifiers import (
    CLASSIFIERS,
    compute_gram_embedding,
    fit_predict_classifiers,
    make_scaled_gp,
)
from .splits import Split
from .store import Fold

_GRADE_ORDER = ["Negative", "Normal-PCR+", "Mild", "Moderate", "Severe"]


def _compute_fisher_ratio(codes: np.ndarray, y: np.ndarray, split: Split) -> float:
    """Return the test rows' Fisher ratio, along the line between the training class means."""
    train, test = codes[split.train], codes[split.test]
    direction = train[y[split.train] == 1].mean(axis=0) - train[y[split.train] == 0].mean(axis=0)
    negative, positive = (test[y[split.test] == label] @ direction for label in (0, 1))
    return (negative.mean() - positive.mean()) ** 2 / (negative.var() + positive.var())


def measure_separability(
    fold: Fold, images: np.ndarray, scale_divisor: float = 1
) -> dict[str, Any]:
    """Measure how well one feature set separates the classes of its test rows.

    Parameters
    ----------
    fold : Fold
        The result of a `ClassifierSuite`, with the labels 0 and 1.
    images : ndarray of uint8
        All images, which are the features of a fold that has no codes.
    scale_divisor : float, default=1
        Divides the scaled Gaussian process's length scale.

    Returns
    -------
    dict
        The fold's number and name, its Fisher ratio, and four classifiers' errors in percent.
    """
    codes = (
        fold["codes"].astype(float) if "codes" in fold.arrays else compute_gram_embedding(images)
    )
    classifiers = {"scaled GP": make_scaled_gp(codes[fold.split.train] / scale_divisor)}
    classifiers |= {"1-NN": KNeighborsClassifier(1), "linear": RidgeClassifier()}
    y_pred = {"default GP": fold["GP"]}
    y_pred |= fit_predict_classifiers(classifiers, codes, fold.y, fold.split)
    row: dict[str, Any] = {"fold": fold.number, "features": fold.name}
    row["Fisher ratio"] = _compute_fisher_ratio(codes, fold.y, fold.split)
    return row | {f"{name} error": 100 * np.mean(y_pred[name] != fold.y_true) for name in y_pred}


def compute_positive_rates(folds: list[Fold], severity: pd.Series) -> pd.DataFrame:
    """Compute how often the test images of each severity grade are predicted positive.

    Parameters
    ----------
    folds : list of Fold
        Results of a `ClassifierSuite`, with the labels 0 and 1.
    severity : Series
        The grade of every image. It is ignored for the negatives.

    Returns
    -------
    DataFrame
        For each fold's name and number, the percentage for each grade and for all positives,
        averaged over the four classifiers.
    """
    grades = severity.fillna("Ungraded").where(folds[0].y == 1, "Negative").to_numpy()
    rows = {}
    for fold in folds:
        rates = pd.Series(100 * np.mean([fold[name] for name in CLASSIFIERS], axis=0))
        by_grade = rates.groupby(grades[fold.split.test]).mean()
        rows[fold.name, fold.number] = {**by_grade, "All positives": rates[fold.y_true == 1].mean()}
    table = pd.DataFrame(rows).T.rename_axis(["training", "fold"])
    ordered = [grade for grade in _GRADE_ORDER if grade in table]
    return table[[*ordered, *table.columns.difference(ordered)]]
