"""Separability and predictions by severity, against values computed by hand."""

import numpy as np
import pandas as pd
import pytest
from slicer_ae.evaluation import CLASSIFIERS, compute_positive_rates, measure_separability
from slicer_ae.evaluation.splits import Split
from slicer_ae.evaluation.store import Fold

Y = np.array([0, 0, 1, 1] * 2)
SPLIT = Split(np.arange(4), np.arange(0), np.arange(4, 8), 0, 0)


def make_fold(**arrays):
    return Fold("Slicer", 3, SPLIT, Y, {}, arrays, "Slicer")


def test_separability_is_measured_on_the_test_rows():
    codes = np.float16([[0], [1], [9], [10], [0], [2], [4], [10]])
    row = measure_separability(make_fold(codes=codes, GP=np.zeros(4)), None)
    assert row["Fisher ratio"] == pytest.approx((7 - 1) ** 2 / (1 + 9))
    assert (row["1-NN error"], row["linear error"], row["default GP error"]) == (25, 25, 50)


def test_positive_rates_average_the_classifiers_within_each_grade():
    predictions = dict.fromkeys(CLASSIFIERS, np.array([0, 0, 0, 1])) | {
        "DT": np.array([1, 0, 1, 1])
    }
    severity = pd.Series([None, None, "Mild", "Severe"] * 2)
    rates = compute_positive_rates([make_fold(**predictions)], severity).loc["Slicer", 3]
    assert rates.to_dict() == {"Negative": 12.5, "Mild": 25, "Severe": 100, "All positives": 62.5}
