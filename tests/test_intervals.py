"""Confidence intervals at small counts, and measures that cannot be estimated."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from slicer_ae.evaluation import clinical
from slicer_ae.evaluation.clinical_intervals import estimate_auc, estimate_proportion
from slicer_ae.reporting.report import format_estimate


def make_rows(y_true, p):
    rows = pd.DataFrame({"label": np.where(y_true, "yes", "no"), "p_yes": p, "repeat": 0})
    return rows.assign(group=rows.index, predicted=np.where(rows["p_yes"] > 0.5, "yes", "no"))


def simulate_coverage(event_count, has_repeats, auc, trial_count):
    """Binormal scores, with a within-patient correlation of 0.7 and a specificity of 0.75."""
    rng, shift, cutoff = np.random.default_rng(0), np.sqrt(2) * norm.ppf(auc), norm.ppf(0.75)
    sizes = [1, 2, 3, 4] if has_repeats else [1]
    groups = np.repeat(np.arange(4 * event_count), np.resize(sizes, 4 * event_count))
    groups = groups[: 4 * event_count]
    y_true, sensitivity, covered = np.arange(len(groups)) < event_count, norm.sf(cutoff - shift), []
    for _ in range(trial_count):
        shared, noise = rng.normal(size=(2, len(groups)))
        scores = shift * y_true + np.sqrt(0.7) * shared[groups] + np.sqrt(0.3) * noise
        proportion = estimate_proportion(scores[y_true] > cutoff, groups[y_true])
        area = estimate_auc(y_true, scores, groups)
        covered.append(
            [proportion.low <= sensitivity <= proportion.high, area.low <= auc <= area.high]
        )
    return np.mean(covered, axis=0)


@pytest.mark.parametrize("has_repeats", [False, True])
@pytest.mark.parametrize("event_count", [10, 30])
@pytest.mark.parametrize(
    ("auc", "trial_count"),
    [(0.8, 300), *(pytest.param(auc, 4000, marks=pytest.mark.slow) for auc in (0.6, 0.8, 0.95))],
)
def test_intervals_cover_sensitivity_and_auc(event_count, has_repeats, auc, trial_count):
    coverage = simulate_coverage(event_count, has_repeats, auc, trial_count)
    print(f"coverage of sensitivity and AUC: {coverage}")
    assert coverage.min() >= 0.92


@pytest.mark.parametrize("rows_per_patient", [1, 4])
def test_five_of_five_patients_have_the_exact_interval(rows_per_patient):
    groups = np.arange(5).repeat(rows_per_patient)
    assert estimate_proportion(np.ones(len(groups), bool), groups) == pytest.approx(
        (1, 0.025**0.2, 1)
    )


def test_separation_and_a_single_class_are_not_estimable():
    rows = make_rows(np.arange(25) >= 15, np.linspace(0.05, 0.8, 25))
    measures = clinical.compute_measures(rows, "yes").drop(columns="class")
    assert format_estimate(measures.loc["Calibration slope"]) == "not estimable"
    assert measures.loc["AUC"].tolist() == pytest.approx([1, 0.025**0.1, 1])
    assert format_estimate(clinical.compute_auc(rows[:15], "yes")) == "not estimable"


def test_a_prevalence_only_baseline_has_an_auc_of_one_half():
    rows = make_rows(np.arange(60) < 12, 0).assign(fold=np.arange(60) % 5)
    rows["p_yes"] = (12 - rows["label"].eq("yes").groupby(rows["fold"]).transform("sum")) / 48
    assert roc_auc_score(rows["label"], rows["p_yes"]) < 0.45
    assert clinical.compute_auc(rows, "yes").estimate == 0.5


def test_recalibration_corrects_a_shift_and_never_reverses_the_ranking():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(size=2000)
    y_true = rng.random(2000) < expit(log_odds)
    shifted = clinical.recalibrate_probabilities(make_rows(y_true, expit(3 * log_odds + 2)), "yes")
    assert np.abs(shifted - expit(log_odds)).mean() < 0.03
    inverted = clinical.recalibrate_probabilities(make_rows(y_true, expit(-log_odds)), "yes")
    assert np.abs(inverted - y_true.mean()).max() < 0.01


def test_measures_of_50000_patients_need_little_memory():
    p = np.random.default_rng(0).random((2, 50_000))
    rows = make_rows(p[0] < p[1], p[1])
    clinical.compute_measures(rows[:100], "yes")  # imports statsmodels
    tracemalloc.start()
    clinical.compute_measures(rows, "yes")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6
