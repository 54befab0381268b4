"""The improved Slicer, its pretrained network, and its baselines."""

import zipfile
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn.base import clone
from sklearn.datasets import load_digits, make_moons
from slicer_ae import InputError, Slicer, load
from slicer_ae.backend import keras
from slicer_ae.estimators import pretrained, resnet
from slicer_ae.estimators.improved import ImprovedSlicer, compute_score_first_axes
from slicer_ae.estimators.kernel import KernelLSSVM
from slicer_ae.evaluation.baselines import LinearProbe
from slicer_ae.evaluation.fine_tuned import FineTunedResNet
from slicer_ae.evaluation.fold import Data, run_fold
from slicer_ae.evaluation.splits import Split
from slicer_ae.optimized import feature_cache
from slicer_ae.training import predict_in_batches

_digits = load_digits(n_class=3)
DIGITS, LABELS = (
    (_digits.images * 15).astype("uint8")[:100],
    np.array([*"abc"])[_digits.target[:100]],
)


@pytest.fixture(scope="module")
def weights():
    try:
        return pretrained.fetch_weights()
    except pretrained.NoWeights as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def fitted(weights):
    return Slicer.improved(n_components=80, random_state=0).fit(DIGITS[:60], LABELS[:60])


def solve_lssvm(train, signs, test, ridge, bandwidth=1):
    """Solve the LSSVM's dual linear system (Suykens et al., 2002), and score `test`."""
    width, n = bandwidth * np.median(pdist(train, "sqeuclidean")), len(train)
    kernel = np.exp(-cdist(np.r_[train, test], train, "sqeuclidean") / width)
    system = np.block([[0, np.ones(n)], [np.ones((n, 1)), kernel[:n] + ridge * np.eye(n)]])
    solution = np.linalg.solve(system, np.insert(signs, 0, 0, axis=0))
    return kernel[n:] @ solution[1:] + solution[0]


def test_resnet_stages_match_timm(weights):
    """From timm 1.1.0, for each stage: the first image's first four channels, averaged, and the
    second image's mean in four cells of a 4×4 grid, which an asymmetric padding would change."""
    channels = [
        [0.9901, 0.0066, 0.0515, 10.7139],
        [2.7058, 0.0510, 0.0263, 0.1235],
        [0.1065, 0.2679, 0.3522, 1.2491],
        [0.0000, 0.0000, 0.0181, 0.0000],
    ]
    cells = [
        [2.8789, 2.7963, 2.7467, 2.7107],
        [1.4252, 1.5016, 1.5152, 1.2480],
        [1.2242, 1.2687, 1.2478, 0.8413],
        [0.0462, 0.1539, 0.1028, 0.1286],
    ]
    X = (np.arange(2 * 128 * 128 * 3) * 37 % 251).reshape(2, 128, 128, 3).astype("float32") / 255
    images = keras.Input(X.shape[1:])
    outputs = resnet.load_imagenet(keras.Model(images, resnet.stages(images, 4, 128)))(X)
    for (first, second), channel, cell in zip(map(np.array, outputs), channels, cells, strict=True):
        grid = second.reshape(4, len(second) // 4, 4, -1).mean(axis=(1, 3))
        np.testing.assert_allclose(first.mean(axis=(0, 1))[:4], channel, atol=2e-4)
        np.testing.assert_allclose(grid[[0, 0, 3, 2], [0, 3, 3, 1]], cell, atol=2e-4)


@given(st.integers(0, 99), st.integers(2, 4), st.sampled_from([0.01, 0.1, 3]), st.floats(0.5, 2))
def test_kernel_lssvm_matches_dual_solution(seed, classes, ridge, bandwidth):
    X, y = np.random.default_rng(seed).normal(size=(40, 5)), np.arange(30) % classes
    signs = np.where(y[:, None] == range(classes), 1, -1)
    expected = solve_lssvm(X[:30], signs[:, 1] if classes == 2 else signs, X[30:], ridge, bandwidth)
    model = KernelLSSVM(ridge, bandwidth).fit(X[:30], y)
    np.testing.assert_allclose(model.decision_function(X[30:]), expected, atol=1e-6)


def test_nystroem_approximation_is_close_to_exact_solution():
    X, y = make_moons(1200, noise=0.2, random_state=0)
    model = KernelLSSVM(max_landmarks=60, random_state=0).fit(X[:1000], y[:1000])
    exact = solve_lssvm(X[:1000], 2 * y[:1000] - 1, X[1000:], 0.1)
    assert model.compute_kernel_features(X).shape == (1200, 60)
    np.testing.assert_allclose(model.decision_function(X[1000:]), exact, atol=0.05)
    assert model.score(X[1000:], y[1000:]) == np.mean((exact > 0) == y[1000:])


@given(st.integers(0, 99), st.integers(1, 3), st.integers(4, 9))
def test_code_is_scores_then_residual_principal_components(seed, n_scores, size):
    rng = np.random.default_rng(seed)
    X, w, b = rng.normal(3, size=(50, 6)), rng.normal(size=(6, n_scores)), rng.normal(size=n_scores)
    axes, offset = compute_score_first_axes(X, w, b, size)
    scores, residual = np.split(X @ axes + offset, [n_scores], axis=1)
    design = np.c_[X @ w, np.ones(50)]
    u, s, _ = np.linalg.svd(X - design @ np.linalg.lstsq(design, X)[0], full_matrices=False)
    expected = (u * s)[:, : (rank := min(size, 6) - n_scores)]
    expected *= np.sqrt(scores.var(axis=0).sum() / expected.var(axis=0).sum()) / 2
    np.testing.assert_allclose(scores, X @ w + b)
    np.testing.assert_allclose(abs(residual[:, :rank]), abs(expected), atol=1e-6)
    assert not residual[:, rank:].any()


def pool_box(stage):
    n, size, _, channels = stage.shape
    return stage.reshape(n, 4, size // 4, 4, size // 4, channels).mean((2, 4), float)


def pool_gaussian(stage):
    """Weight each of 8×8 blocks by a bivariate normal density at its centre."""
    n, size, _, channels = stage.shape
    blocks = stage.reshape(n, 8, size // 8, 8, size // 8, channels).mean((2, 4), float)
    centres = np.dstack(np.mgrid[1:16:2, 1:16:2]) / 16
    pooled = np.empty((n, 4, 4, channels))
    for row, column in np.ndindex(4, 4):
        window = stats.multivariate_normal([row / 4 + 1 / 8, column / 4 + 1 / 8], 0.15**2)
        pooled[:, row, column] = np.average(blocks, (1, 2), window.pdf(centres))
    return pooled


@pytest.fixture(scope="module")
def stage_outputs(weights):
    images = keras.Input((8, 8, 1))
    network = resnet.load_imagenet(keras.Model(images, resnet.stages(images, 3, 128)))
    return [np.array(stage) for stage in network(DIGITS[:64, ..., None] / np.float32(255))]


def test_features_and_scores_match_numpy_reference(fitted, stage_outputs):
    pooled = [np.sqrt(pool_gaussian(stage)) for stage in stage_outputs]
    actual = fitted.extract_features(DIGITS[:64])
    np.testing.assert_allclose(actual, np.concatenate(pooled, axis=3), atol=1e-4)
    scaled = [z / (z[:60].std(axis=(0, 1, 2)) + 1e-3) / np.sqrt(z.shape[3]) for z in pooled]
    features = np.concatenate(scaled, axis=3).reshape(64, -1)
    signs = np.where(LABELS[:60, None] == [*"abc"], 1, -1)
    expected = solve_lssvm(features[:60], signs, features[60:], 0.1, bandwidth=0.7)
    np.testing.assert_allclose(fitted.decision_function(DIGITS[60:64]), expected, atol=1e-3)


def test_model_without_pooling_std_uses_box_pooling(stage_outputs):
    """Version 0.1 saved no `pooling_std_`, and no weights for a pooling layer."""
    model = Slicer.improved(n_components=3)
    vars(model).update(columns_=None, n_landmarks_=2, n_components_=3)
    backbone = resnet.load_imagenet(model.build_encoder((8, 8, 1)).layers[0])
    expected = np.concatenate([np.sqrt(pool_box(stage[:2])) for stage in stage_outputs], axis=3)
    actual = backbone(DIGITS[:2, ..., None] / np.float32(255))
    np.testing.assert_allclose(actual, expected.reshape(2, -1), atol=1e-4)


def test_classifies_encodes_and_reconstructs(fitted):
    new, codes = DIGITS[60:], fitted.transform(DIGITS[60:])
    assert codes.shape == (40, 80) and fitted.score(new, LABELS[60:]) > 0.9
    np.testing.assert_allclose(codes[:, :3], fitted.decision_function(new), atol=1e-6)
    np.testing.assert_allclose(codes @ fitted.coef_.T + fitted.intercept_, codes[:, :3], atol=1e-6)
    error = np.square(fitted.inverse_transform(codes) - new / 255).mean()
    assert error < np.square(DIGITS[:60].mean(axis=0) / 255 - new / 255).mean() / 2


def test_decoder_does_not_memorize_training_images(fitted):
    reconstruction = fitted.inverse_transform(fitted.transform(DIGITS[:60]))
    assert np.abs(reconstruction - DIGITS[:60] / 255).max(axis=(1, 2)).min() > 0.05


def test_saved_and_exported_models_need_no_download(fitted, tmp_path, monkeypatch):
    codes = fitted.transform(DIGITS[60:63])
    fitted.save(tmp_path / "model.keras")
    fitted.to_keras().save(tmp_path / "stock.keras")
    monkeypatch.setattr(resnet, "fetch_weights", None)
    monkeypatch.setattr(feature_cache, "_features", {})
    np.testing.assert_array_equal(load(tmp_path / "model.keras").transform(DIGITS[60:63]), codes)
    stock = keras.saving.load_model(tmp_path / "stock.keras")
    np.testing.assert_allclose(stock(DIGITS[60:63]), codes, atol=1e-4)
    assert b"slicer_ae" not in zipfile.ZipFile(tmp_path / "stock.keras").read("config.json")


def test_feature_cache_computes_each_image_once_with_identical_results(weights, monkeypatch):
    row_counts, batch_sizes = [], []

    def predict_and_count(network, X, cells):
        row_counts.append(len(X))
        return predict_in_batches(
            lambda batch: batch_sizes.append(len(batch)) or network(batch), X, cells
        )

    monkeypatch.setattr(feature_cache, "_features", {})
    monkeypatch.setattr(feature_cache, "predict_in_batches", predict_and_count)
    model = Slicer.improved(n_components=4, random_state=0)
    clone(model).fit(DIGITS[:12], LABELS[:12]).transform(DIGITS[:18])
    cached = model.fit(DIGITS[6:18], LABELS[6:18]).transform(DIGITS[:18])
    assert sum(row_counts) == 18
    assert max(batch_sizes) <= 32  # these tiny images are enlarged 256-fold, and memory with them
    feature_cache._features.clear()
    np.testing.assert_array_equal(
        model.fit(DIGITS[6:18], LABELS[6:18]).transform(DIGITS[:18]), cached
    )
    kernel = model.model_.encoder.layers[0].get_layer("conv1").kernel
    kernel.assign(kernel / 2)
    assert np.abs(model.transform(DIGITS[:18]) - cached).max() > 0.1


def test_non_square_rgba_images_with_duplicates_and_unlabelled_rows(weights):
    X = np.random.default_rng(0).random((8, 9, 150, 4), "float32")[[*range(8), 0, 0]] / 2
    X[1:8:2] += 0.5
    y = [*"ababab", None, None, "a", "a"]
    model = Slicer.improved(n_components=16).fit(X, y)
    assert model.predict(X).tolist() == [*"abababab", "a", "a"]
    assert model.inverse_transform(model.transform(X)).shape == X.shape


@pytest.mark.parametrize(
    ("settings", "message"), [({"zeta": 0}, "above 0"), ({"n_components": 2}, "at least 3")]
)
def test_invalid_parameters_raise_before_download(settings, message, monkeypatch):
    monkeypatch.setattr(resnet, "fetch_weights", None)
    with pytest.raises(InputError, match=message):
        Slicer.improved(**settings).fit(DIGITS, LABELS)


class FitStarted(Exception):
    """Ends a fit after its parameter checks."""


@pytest.mark.filterwarnings("error:.*ignores")
@pytest.mark.parametrize(
    ("X", "settings", "expected"),
    [
        (DIGITS, {"epochs": 5}, "epochs=5"),
        (
            DIGITS,
            {"epochs": 5, "batch_size": 2, "learning_rate": 0.1, "flip": False, "rotation": 0},
            "epochs=5, batch_size=2, learning_rate=0.1, flip=False, rotation=0",
        ),
        (DIGITS, {"n_components": 4, "mu": 1, "zeta": 2, "random_state": 1, "epochs": 50}, None),
        (DIGITS[:, 0], {"epochs": 5, "flip": False}, "flip=False"),
        (DIGITS[:, 0], {"epochs": 5, "batch_size": 2, "learning_rate": 0.1}, None),
    ],
)
def test_warning_names_exactly_the_ignored_parameters(X, settings, expected, monkeypatch):
    monkeypatch.setattr(ImprovedSlicer, "_assemble_model", Mock(side_effect=FitStarted))
    error, message = (
        (UserWarning, f"ignores {expected}, because") if expected else (FitStarted, None)
    )
    with pytest.raises(error, match=message):
        Slicer.improved(**settings).fit(X, LABELS)


def test_table_uses_paper_network_with_score_first():
    X = np.random.default_rng(0).normal(size=(60, 4))
    options = {"n_components": 4, "epochs": 3, "random_state": 0}
    paper, model = (make(**options).fit(X, X[:, 0] > 0) for make in (Slicer, Slicer.improved))
    with pytest.raises(InputError, match="fitted on images"):
        model.extract_features(X)
    codes = model.transform(X)
    np.testing.assert_allclose(codes[:, 0], paper.decision_function(X), atol=1e-4)
    reconstruction = paper.inverse_transform(paper.transform(X))
    np.testing.assert_allclose(model.inverse_transform(codes), reconstruction, atol=1e-3)


SHORT_FINE_TUNING = FineTunedResNet(32, epochs=8, batch_size=16, learning_rates=(0.01,))


@pytest.mark.parametrize(
    "baseline", [LinearProbe(32), pytest.param(SHORT_FINE_TUNING, marks=pytest.mark.slow)]
)
def test_image_baselines_learn(weights, baseline):
    split = Split(np.arange(64), np.arange(64, 76), np.arange(76, 100))
    labels = LABELS.copy()
    labels[split.test] = "a"  # it must not need the test rows' labels
    y_pred = run_fold(baseline, Data(DIGITS, labels), split)["predict"]
    assert np.mean(y_pred == LABELS[split.test]) > 0.6
