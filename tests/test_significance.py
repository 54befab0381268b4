"""The corrected resampled t-test, against SciPy, statsmodels and data with no signal."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from slicer_ae import InputError
from slicer_ae.evaluation import Split, compare_with_reference, compute_corrected_test
from slicer_ae.reporting import load_recorded_splits
from slicer_ae.reporting.tables import RESULTS_DIRECTORY
from statsmodels.stats.multitest import multipletests


def make_sized_splits(train_size, test_size, count=25):
    return [Split(np.arange(train_size), np.arange(9), np.arange(test_size))] * count


@pytest.mark.parametrize(("train_size", "test_size"), [(80, 20), (613, 171), (45, 50)])
def test_differences_equal_a_rescaled_paired_t_test_and_statsmodels_holm(train_size, test_size):
    rng, names = np.random.default_rng(0), ["a", "mine", "b", "c", "copy"]
    values = rng.normal([60, 63, 62.5, 58, 0], 2, (25, 5))
    values[:, 4] = values[:, 1]
    scores = pd.DataFrame(values, columns=names).rename_axis(index="fold", columns="features")
    scores = scores.stack().reset_index(name="accuracy").assign(classifier="SVM")
    table = compare_with_reference(
        scores, "mine", splits := make_sized_splits(train_size, test_size)
    )
    naive_t = stats.ttest_rel(values[:, [1]], values[:, [0, 2, 3]]).statistic
    expected = [*2 * stats.t.sf(np.abs(naive_t) / np.sqrt(1 + 25 * test_size / train_size), 24), 1]
    np.testing.assert_allclose(table["p_value"], expected, rtol=1e-6)
    np.testing.assert_allclose(
        table["p_holm"], multipletests(expected, method="holm")[1], rtol=1e-6
    )
    assert ((table["low"] > 0) == (table["p_value"] < 0.05)).all()
    with pytest.raises(InputError, match="Did you mean mine"):
        compare_with_reference(scores, "Mine", splits)


def test_methods_are_paired_on_their_common_folds():
    ours, theirs = [80, 83, 79, 85, 90], [78, 82, 80, 81]
    scores = pd.DataFrame(
        {"fold": [0, 1, 2, 3, 4, 3, 2, 1, 0], "model": [*"aaaaabbbb"], "x": ours + theirs[::-1]}
    )
    error = np.subtract(ours[:4], theirs).std(ddof=1) * np.sqrt(1 / 4 + 20 / 80)
    table = compare_with_reference(scores, "a", make_sized_splits(80, 20), "x", by="model")
    assert table.iloc[0, 1:4].tolist() == pytest.approx(
        [1.5, *stats.t.interval(0.95, 3, 1.5, error)]
    )


@pytest.mark.parametrize("differences", [[2.0], [2.0, 2.0]])
def test_differences_without_variance_have_no_p_value(differences):
    result = compute_corrected_test(pd.Series(differences), make_sized_splits(50, 50))
    assert result["difference"] == 2 and np.isnan([result["p_value"], result["low"]]).all()


def simulate_p_value(rng, folds, repeats):
    """Compare nearest-centroid classifiers on two sets of columns that are both noise."""
    y, X = np.arange(120) % 2, rng.normal(size=(2, 120, 5))
    splits, differences = [], []
    for _ in range(repeats):
        order = np.c_[rng.permutation(60) * 2, rng.permutation(60) * 2 + 1]
        for part in np.array_split(order, folds):
            test, rest = part.ravel(), order[~np.isin(order[:, 0], part)]
            train = rng.permutation(rest)[len(rest) // 10 :].ravel()  # a tenth would validate
            centroids = np.stack([X[:, train[y[train] == c]].mean(axis=1) for c in (0, 1)], axis=1)
            distances = np.square(X[:, test, None] - centroids[:, None]).sum(axis=-1)
            differences.append(np.subtract(*(distances.argmin(axis=-1) == y[test]).mean(axis=1)))
            splits.append(Split(train, train[:0], test))
    return compute_corrected_test(pd.Series(differences), splits)["p_value"]


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize("folds", [2, 5, 10])
def test_null_rejection_rate_is_at_most_seven_percent(folds, repeats):
    rng = np.random.default_rng([folds, repeats])
    rate = np.mean([simulate_p_value(rng, folds, repeats) < 0.05 for _ in range(600)])
    print(f"{repeats}×{folds} folds: {rate:.1%}")
    assert rate <= 0.07


@pytest.mark.parametrize(
    "path",
    sorted(RESULTS_DIRECTORY.glob("*/*_folds.csv")),
    ids=lambda p: f"{p.parent.name}/{p.stem}",
)
def test_recorded_accuracies_are_counts_of_the_recorded_test_rows(path):
    scores, splits = (
        pd.read_csv(path).dropna(subset="accuracy"),
        load_recorded_splits(path.parent.name),
    )
    counts = scores["accuracy"] / 100 * [len(splits[number].test) for number in scores["fold"]]
    np.testing.assert_allclose(counts, counts.round(), atol=1e-3)
