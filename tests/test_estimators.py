"""The estimators as scikit-learn users meet them."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, GroupKFold, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from slicer_ae import Autoencoder, DualLossAutoencoder, InputError, Slicer, load_images
from slicer_ae.backend import keras
from slicer_ae.estimators.predictor import Predictor

QUICK = {"batch_size": 32, "learning_rate": 0.01, "random_state": 0}
RNG = np.random.default_rng(0)
TABLE, SIDES = RNG.normal(size=(60, 4)), np.arange(60) % 2
TABLE[:, 0] += 4 * SIDES


@parametrize_with_checks(
    [
        Slicer(4, epochs=6, **QUICK),
        Autoencoder(4, epochs=1, **QUICK),
        DualLossAutoencoder(max_epochs=6, **QUICK),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def xrays():
    return load_images("phantoms", 16)


def test_zero_weights_give_the_autoencoder(xrays):
    options = {"epochs": 2, "random_state": 3}
    plain = Autoencoder(**options).fit(xrays.X, xrays.y).transform(xrays.X)
    for zeta, same in [(0, True), (0.1, False)]:
        codes = Slicer(mu=0, zeta=zeta, **options).fit(xrays.X, xrays.y).transform(xrays.X)
        assert np.allclose(codes, plain, atol=1e-5) == same


def test_a_seed_repeats_whatever_was_fitted_between(xrays):
    fits = [Slicer(epochs=2, random_state=seed).fit(xrays.X, xrays.y) for seed in (0, 1, 0)]
    first, other, again = (fit.transform(xrays.X) for fit in fits)
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    np.testing.assert_allclose(fits[0].transform(xrays.X[7:8]), first[7:8], atol=1e-6)
    np.testing.assert_allclose(fits[0].transform(xrays.X / 255), first, atol=1e-4)


def test_a_later_fit_leaves_an_earlier_model_alone():
    first = Slicer(7, epochs=1, random_state=0).fit(TABLE, SIDES)  # the first of its shape
    before = first.transform(TABLE)
    Slicer(7, epochs=1, random_state=1).fit(TABLE, SIDES)
    np.testing.assert_array_equal(first.transform(TABLE), before)


def test_the_best_epoch_is_the_one_kept():
    held = {"X_val": TABLE, "y_val": 1 - SIDES}  # it gets worse as training goes on
    long = Slicer(4, epochs=8, **QUICK).fit(TABLE, SIDES, **held)
    assert long.best_epoch_ == np.argmin(long.history_["val_loss"]) + 1 < 8
    short = Slicer(4, epochs=long.best_epoch_, **QUICK).fit(TABLE, SIDES, **held)
    np.testing.assert_array_equal(long.transform(TABLE), short.transform(TABLE))


@pytest.mark.parametrize("shape", [(9, 21), (18, 17, 3)])
def test_images_of_any_shape_with_three_named_classes(shape):
    y = np.repeat(["a", "b", "c"], [30, 12, 6])
    X = (RNG.random((48, *shape)).T * 0.2 + 0.4 * pd.factorize(y)[0]).T
    model = Slicer(5, epochs=2, random_state=0).fit(X, y)
    assert model.decision_function(X).shape == (48, 3) and set(model.predict(X)) <= set(y)
    rebuilt = model.inverse_transform(model.transform(X))
    assert rebuilt.shape == X.shape and rebuilt.min() >= 0 and rebuilt.max() <= 1
    with pytest.raises(InputError, match="takes images of"):
        model.transform(X[:, 1:])


@pytest.mark.parametrize("blank", [None, np.nan])
def test_unlabelled_rows_and_minus_one(blank):
    y = [blank if row >= 20 else 2 * int(side) - 1 for row, side in enumerate(SIDES)]
    model = Slicer(4, epochs=30, **QUICK).fit(TABLE, y)
    assert model.classes_.tolist() == [-1, 1]
    assert np.mean(model.predict(TABLE) == 2 * SIDES - 1) > 0.85


def test_bad_input_and_divergence_raise(xrays):
    with pytest.raises(InputError, match=r"floats in \[0, 1\]"):
        Slicer().fit(xrays.X.astype(float), xrays.y)
    with pytest.raises(InputError, match="diverged"):
        Slicer(4, epochs=3, zeta=1e38, **QUICK).fit(TABLE, SIDES)


@pytest.mark.parametrize(("data", "size"), [(load_digits, 4), (load_breast_cancer, 2)])
def test_codes_beat_pca_for_knn(data, size):
    X, X_test, y, y_test = train_test_split(*data(return_X_y=True), test_size=0.4, random_state=0)
    ours, pca = (
        make_pipeline(*steps, KNeighborsClassifier()).fit(X, y).score(X_test, y_test)
        for steps in ([Slicer(size, random_state=0)], [StandardScaler(), PCA(size)])
    )
    assert ours > pca


def test_frames_in_and_out():
    frame = pd.DataFrame(TABLE * 10 + 100, columns=list("abcd"), index=np.arange(60) + 5)
    model = Autoencoder(4, epochs=40, **QUICK).set_output(transform="pandas").fit(frame)
    codes = model.transform(frame[list("dcba")])
    assert list(codes) == [f"autoencoder{n}" for n in range(4)] and codes.index.equals(frame.index)
    assert np.abs(model.inverse_transform(codes) - frame.to_numpy()).mean() < 2


def test_metadata_reaches_fit_in_a_parallel_search():
    later, groups = pd.DataFrame({"cough": SIDES}), np.arange(60) // 3
    pipeline = make_pipeline(StandardScaler(), DualLossAutoencoder(max_epochs=5, **QUICK))
    search = GridSearchCV(
        pipeline, {"duallossautoencoder__alpha": [0, 1]}, cv=GroupKFold(2), n_jobs=2
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(TABLE, SIDES, groups=groups, follow_up=later)
        with pytest.raises(InputError, match="no patient id"):
            make_pipeline(Slicer()).fit(TABLE, SIDES, groups=[None] * 60)
    assert search.best_params_ == {"duallossautoencoder__alpha": 1}
    assert list(search.best_estimator_[-1].predict_follow_up(TABLE)) == ["cough"]


def test_validation_rows_go_through_a_pipelines_scaler_or_are_refused():
    def fit(**options):
        steps = [("scale", StandardScaler()), ("slicer", Slicer(4, epochs=2, **QUICK))]
        with sklearn.config_context(enable_metadata_routing=True):
            pipeline = Pipeline(steps, **options).fit(
                50 * TABLE, SIDES, X_val=50 * TABLE, y_val=SIDES
            )
        return pipeline[-1].history_["val_loss"]

    with pytest.raises(InputError, match="transform_input"):
        fit()
    scaled = StandardScaler().fit_transform(TABLE)
    direct = Slicer(4, epochs=2, **QUICK).fit(scaled, SIDES, X_val=scaled, y_val=SIDES)
    assert fit(transform_input=["X_val"]) == pytest.approx(direct.history_["val_loss"], rel=1e-4)


def test_scoring_by_other_class_names_is_an_error():
    model = Predictor(table=DualLossAutoencoder(max_epochs=1)).fit(
        pd.DataFrame(TABLE).add_prefix("x"), SIDES
    )
    with pytest.raises(InputError, match="labels ill and well are not among 0 and 1"):
        model.score(pd.DataFrame(TABLE).add_prefix("x"), np.array(["ill", "well"])[SIDES])


@pytest.mark.parametrize(
    ("setting", "odd", "usual"),
    [
        ("image_data_format", "channels_first", "channels_last"),
        ("dtype_policy", "mixed_float16", "float32"),
    ],
)
def test_other_keras_settings_are_named(xrays, setting, odd, usual):
    getattr(keras.config, f"set_{setting}")(odd)
    try:
        with pytest.raises(InputError, match=rf"{odd}.*set_{setting}\('{usual}'\)"):
            Slicer(epochs=1).fit(xrays.X, xrays.y)
    finally:
        getattr(keras.config, f"set_{setting}")(usual)
