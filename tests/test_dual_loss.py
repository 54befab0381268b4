"""The dual-loss estimator on messy tables, and on real cohorts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.metrics import roc_auc_score
from slicer_ae import DualLossAutoencoder, InputError, load
from slicer_ae.data.cohorts import load_cohort
from slicer_ae.estimators import dual_loss
from slicer_ae.estimators.preprocessing import ColumnEncoder
from slicer_ae.evaluation.baselines import RidgeForecasts, make_cohort_baselines
from slicer_ae.evaluation.fold import Data, run_fold
from slicer_ae.evaluation.metrics import compute_forecast_errors
from slicer_ae.evaluation.splits import Split, make_splits
from slicer_ae.evaluation.store import Fold

parametrize_recipes = pytest.mark.parametrize(
    "recipe", [DualLossAutoencoder, DualLossAutoencoder.improved], ids=["paper", "improved"]
)


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 400)
    X = pd.DataFrame(
        {
            "age": age,
            "smoker": rng.choice(["Yes", "no", None], 400),
            "site": rng.choice(list("abc"), 400),
        }
    )
    follow_up = pd.DataFrame(
        {"pressure": 100 + age, "cough": np.where(age > 60, "yes", "no")}
    ).mask(rng.random((400, 2)) < 0.3)
    model = DualLossAutoencoder(max_epochs=40, learning_rate=0.005, random_state=0)
    return X, model.fit(X, np.where(age > 60, "ill", "well"), follow_up=follow_up)


def test_forecasts_are_in_the_original_units(clinic):
    X, model = clinic
    forecast = model.predict_follow_up(X)
    assert np.abs(forecast["pressure"] - 100 - X["age"]).mean() < 6
    assert (
        forecast["cough"].between(0, 1).all()
        and roc_auc_score(X["age"] > 60, forecast["cough"]) > 0.95
    )


def test_columns_are_matched_by_name_and_unseen_levels_are_missing(clinic):
    X, model = clinic
    np.testing.assert_array_equal(model.predict_proba(X.iloc[:, ::-1]), model.predict_proba(X))
    np.testing.assert_array_equal(
        model.transform(X.assign(site="new")), model.transform(X.assign(site=None))
    )
    np.testing.assert_array_equal(
        model.transform(X.assign(smoker=True)), model.transform(X.assign(smoker="Y"))
    )
    with pytest.raises(InputError, match="lacks site"):
        model.predict(X.drop(columns="site"))
    with pytest.raises(InputError, match="age should hold numbers"):
        model.predict(X.assign(age="old"))


def test_follow_up_column_in_x_raises(clinic):
    X, _ = clinic
    with pytest.raises(InputError, match="both have age"):
        DualLossAutoencoder().fit(X, X["age"] > 50, follow_up=X[["age"]])


def test_censored_lab_value_raises_instead_of_becoming_a_category():
    with pytest.raises(InputError, match="crp should hold numbers .* '<5'"):
        ColumnEncoder().fit(pd.DataFrame({"crp": ["<5"] * 30 + [f"{n}" for n in range(5, 20)]}))


def test_encoding_matches_worked_example():
    train = pd.DataFrame(
        {"n": [10, 20, np.nan, 50], "flag": ["Y", "no", "yes", None], "kind": list("abAb")}
    )
    new = pd.DataFrame({"n": [np.nan, 90], "flag": [None, "N"], "kind": ["B", "z"]})
    np.testing.assert_array_equal(
        ColumnEncoder().fit(train).transform(new), [[0.25, 1, 0, 1], [2, 0, 0, 0]]
    )


@pytest.mark.parametrize("block_size", [10_000, 100])
def test_smote_propagates_missing_values_from_either_parent(monkeypatch, block_size):
    monkeypatch.setattr(dual_loss, "SMOTE_BLOCK_SIZE", block_size)
    y = np.repeat([0, 1], [260, 40])
    x = np.eye(300, dtype="float32")  # so that a synthetic row's non-zero cells name its parents
    follow_up = np.where(np.arange(300) % 3, np.arange(300), np.nan).astype("float32")[:, None]
    new_x, new_follow_up, new_y = dual_loss.oversample(x, follow_up, y, seed=0)
    assert np.bincount(new_y).tolist() == [260, 260] and np.array_equal(new_x[:300], x)
    for weights, (value,) in zip(new_x[300:], new_follow_up[300:], strict=True):
        parents = np.flatnonzero(weights)
        np.testing.assert_allclose(value, weights[parents] @ follow_up[parents, 0], rtol=1e-5)


@pytest.mark.parametrize("shuffled", [False, True])
def test_nhefs_is_calibrated_and_shuffled_labels_are_at_chance(shuffled):
    cohort = load_cohort("nhefs")
    y = np.random.default_rng(0).permutation(cohort.y) if shuffled else cohort.y
    p = np.empty(len(y))
    for train, _, test, _, seed in make_splits(y, folds=3, repeats=1, validation=False):
        model = DualLossAutoencoder(random_state=seed).fit(
            cohort.X.iloc[train], y[train], cohort.follow_up.iloc[train]
        )
        p[test] = model.predict_proba(cohort.X.iloc[test])[:, 1]
    assert p.mean() == pytest.approx(y.mean(), abs=0.03)
    assert roc_auc_score(y, p) == pytest.approx(0.5 if shuffled else 0.74, abs=0.045)


def test_yes_no_spellings_map_to_the_same_levels():
    encoder = ColumnEncoder().fit(pd.DataFrame({"smoker": ["Y", "Y", "yes", "N", "U"]}))
    assert encoder.get_feature_names_out() == ["smoker=n", "smoker=u", "smoker=y"]
    new = pd.DataFrame({"smoker": ["yes", "no"]})
    assert encoder.transform(new).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_error_names_censored_value_among_decimal_commas():
    with pytest.raises(InputError, match="but has '<5'"):
        ColumnEncoder().fit(pd.DataFrame({"crp": [*(f"{n},5" for n in range(5, 20)), "<5"]}))


def make_fold(estimator, data, split, name="model", number=0):
    return Fold(name, number, split, data.y, {}, run_fold(estimator, data, split), name)


@pytest.fixture(scope="module")
def nhefs():
    cohort = load_cohort("nhefs")
    split = make_splits(cohort.y, folds=3, repeats=1, validation=False)[0]
    return Data(cohort.X, cohort.y, None, cohort.follow_up), split


@parametrize_recipes
def test_nhefs_forecast_error_is_close_to_ridge_regression(nhefs, recipe):
    folds = [make_fold(recipe(), *nhefs), make_fold(RidgeForecasts(), *nhefs, name="ridge")]
    errors = compute_forecast_errors(folds, nhefs[0].follow_up).groupby("model")["error_ratio"]
    assert errors.mean()["model"] < errors.mean()["ridge"] + 0.05 < 0.9
    assert errors.max()["model"] < 1.05


@parametrize_recipes
def test_forecasts_are_unbiased_and_preserve_constant_columns(recipe):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 3)), np.arange(500) < 50  # SMOTE would make half of them ill
    follow_up = pd.DataFrame({"ill": y, "dose": 7.0, "unknown": np.nan})
    forecast = recipe(max_epochs=20, random_state=0).fit(X, y, follow_up).predict_follow_up(X)
    assert forecast["ill"].mean() == pytest.approx(0.1, abs=0.02)
    np.testing.assert_allclose(forecast["dose"], 7)


def test_scaling_matches_worked_example():
    X = pd.DataFrame({"age": [20, 40] * 50, "rare": [1] + [0] * 99, "c": 0.0, "d": 0.0})
    model = DualLossAutoencoder.improved(max_epochs=1, hidden_size=4)
    model.fit(X, X["age"] > 30, follow_up=pd.DataFrame({"weight": [60, 80] * 50}))
    np.testing.assert_allclose(model.columns_.transform(X)[0], [-1, 0.99 / 0.15, 0, 0], rtol=1e-6)
    # One follow-up column weighs as much as four at baseline.
    assert model.follow_up_.transform(pd.DataFrame({"weight": [80]})).item() == 2


@pytest.mark.parametrize(("load_table", "train_size"), [(load_breast_cancer, 40), (load_wine, 90)])
def test_improved_fits_small_tables_and_round_trips_through_save(load_table, train_size, tmp_path):
    X, y = load_table(return_X_y=True, as_frame=True)
    X = X.sample(frac=1, random_state=0)
    y, follow_up = y[X.index], X.pop(X.columns[0]).to_frame()
    model = DualLossAutoencoder.improved(random_state=0).fit(
        X[:train_size], y[:train_size], follow_up[:train_size]
    )
    assert model.score(X[train_size:], y[train_size:]) > 0.9
    model.save(tmp_path / "model.keras")
    loaded = load(tmp_path / "model.keras")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    pd.testing.assert_frame_equal(loaded.predict_follow_up(X), model.predict_follow_up(X))


def test_improved_warns_once_that_patience_is_ignored():
    X = np.random.default_rng(0).normal(size=(4, 3))
    with pytest.warns(UserWarning, match="ignores patience=3, because") as record:
        DualLossAutoencoder.improved(patience=3, max_epochs=1).fit(X, [0, 1, 0, 1])
    assert sum("ignores" in str(warning.message) for warning in record) == 1


@pytest.mark.parametrize("name", [*make_cohort_baselines(), "ridge"])
def test_baseline_learns_without_leakage_from_test_rows(name):
    rng, baseline = (
        np.random.default_rng(0),
        (make_cohort_baselines() | {"ridge": RidgeForecasts()})[name],
    )
    X = pd.DataFrame(rng.normal(size=(120, 3)))
    data = Data(X, (X[0] > 0).to_numpy(int), np.arange(120) // 2, X[[0]].add_prefix("follow_up_"))
    split = Split(np.arange(90), np.arange(0), np.arange(90, 120))
    key = "predict_follow_up" if name == "ridge" else "predict_proba"
    y_score = run_fold(baseline, data, split)[key][:, -1]
    assert roc_auc_score(data.y[90:], y_score) > 0.95
    data.X[100:], data.y[90:], data.follow_up[90:] = 1e3, 0, -1e3
    np.testing.assert_array_equal(run_fold(baseline, data, split)[key][:10, -1], y_score[:10])


def test_forecast_errors_match_worked_example():
    follow_up = pd.DataFrame({"weight": [1, 3, 6, np.nan], "cough": ["no", "yes"] * 2, "dose": 7})
    arrays = {"predict_follow_up": [[4, 0, 7], [9, 0.5, 7]], "follow_up_names": [*follow_up]}
    fold = Fold("model", 0, Split([0, 1], [], [2, 3]), None, {}, arrays, "model")
    errors = compute_forecast_errors([fold], follow_up).set_index("column")["error_ratio"]
    assert errors.to_dict() == pytest.approx({"weight": 4 / 16, "cough": 0.25 / 0.5})
