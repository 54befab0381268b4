"""Whatever a user subclasses or replaces is what trains."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from slicer_ae import Autoencoder, InputError, Slicer, layers, losses, models, training
from slicer_ae.backend import keras, ops
from slicer_ae.evaluation.fold import Data
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.evaluation.store import cross_validate
from slicer_ae.optimized import eligibility
from slicer_ae.utils import private_api, snapshots

RNG, Y = np.random.default_rng(0), np.arange(40) % 2
IMAGES, TABLE = RNG.integers(256, size=(40, 8, 8), dtype="uint8"), RNG.normal(size=(40, 3))
SPLITS = make_splits(Y, folds=2, repeats=1)[:1]


def fit_codes(estimator_type=Slicer, X=TABLE, **settings):
    return estimator_type(2, epochs=2, random_state=0, **settings).fit(X, Y).transform(X)


def scale_zeta(original):
    @functools.wraps(original)
    def loss(*tensors, zeta, **rest):
        return original(*tensors, zeta=100 * zeta, **rest)

    return loss


def test_a_replaced_loss_counts_after_a_fit_and_in_workers(monkeypatch, tmp_path, capsys):
    def fit_in_worker(**settings):
        learner = {"it": Slicer(2, epochs=2, **settings)}
        return cross_validate(Data(TABLE, Y), SPLITS, learner, tmp_path)[0]["codes"]

    before, expected = (fit_codes(), fit_in_worker()), (fit_codes(zeta=10), fit_in_worker(zeta=10))
    with monkeypatch.context() as patch:
        patch.setattr(losses, "lssvm_loss", scale_zeta(losses.lssvm_loss))
        for actual, old, new in zip((fit_codes(), fit_in_worker()), before, expected, strict=True):
            np.testing.assert_allclose(actual, new, atol=1e-4)
            assert not np.allclose(actual, old, atol=1e-3)
    assert capsys.readouterr().err.count("because losses.lssvm_loss was replaced") == 2
    np.testing.assert_array_equal(fit_codes(), before[0])
    np.testing.assert_array_equal(fit_in_worker(), before[1])
    assert len(list(tmp_path.glob("*.npz"))) == 2


def test_a_subclass_may_read_a_setting_as_a_float():
    class Penalised(models.SlicerModel):
        def compute_loss(self, x, y, y_pred, sample_weight, training=True):
            penalty = self.size * ops.mean(ops.abs(y_pred["code"]))
            return super().compute_loss(x, y, y_pred, sample_weight, training) + penalty

    class Sparse(Slicer):
        def build_model(self, *parts, **settings):
            model = Penalised(*parts, **settings)
            model.size = float(self.rotation)
            return model

    none, much = (fit_codes(Sparse, rotation=size) for size in (0, 100))
    np.testing.assert_allclose(none, fit_codes(), atol=1e-4)
    assert np.abs(much).mean() < 0.9 * np.abs(none).mean()


def test_own_networks_go_through_the_cross_validation(tmp_path):
    class Linear(Slicer):
        def build_encoder(self, shape):
            steps = [keras.layers.Flatten(), keras.layers.Dense(3)]
            return keras.Sequential([keras.Input(shape), *steps])

        def build_decoder(self, shape):
            steps = [keras.layers.Dense(64), keras.layers.Reshape(shape)]
            return keras.Sequential([keras.Input((3,)), *steps])

    (fold,) = cross_validate(Data(IMAGES, Y), SPLITS, {"mine": Linear(epochs=1)}, tmp_path)
    assert fold["codes"].shape == (40, 3)
    del Linear.build_decoder
    Linear.build_decoder = lambda self, shape: models.dense_network(3, 64)
    with pytest.raises(InputError, match=r"decoder must give \(8, 8, 1\)"):
        Linear().fit(IMAGES, Y)


def test_amsgrad_is_as_in_keras():
    class Steady(Slicer):
        def build_optimizer(self):
            return keras.optimizers.Adam(0.1, beta_2=0.5, amsgrad=self.flip)

    class AsWritten(Steady):
        def train_model(self, job):
            return training.train(job)

    np.testing.assert_array_equal(steady := fit_codes(Steady), fit_codes(AsWritten))
    assert not np.allclose(steady, fit_codes(Steady, flip=False), atol=1e-2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda patch, block: patch.setattr(layers, "warp", lambda images, maps: images),
        lambda patch, block: patch.setattr(layers.DownBlock, "call", lambda self, x: x),
        lambda patch, block: patch.setattr(block, "call", lambda x: x),
        lambda patch, block: patch.setattr(keras.layers.Dense, "call", lambda self, x: x),
        lambda patch, block: patch.setattr(ops, "relu", ops.tanh),
        lambda patch, block: patch.setitem(snapshots.imported_hashes, losses.__name__, "edited"),
    ],
)
def test_any_edit_disables_the_optimized_implementation(edit):
    encoder = models.conv_encoder((16, 16, 1))
    assert eligibility.get_model_signature(encoder)
    with pytest.MonkeyPatch.context() as patch:
        edit(patch, encoder.layers[1])
        with pytest.raises(eligibility.IneligibleError):
            eligibility.get_model_signature(encoder)


def test_a_changed_layer_is_not_fused():
    encoder = models.conv_encoder((16, 16, 1))
    assert eligibility.is_paper_encoder(encoder)
    encoder.layers[1].first.activation = keras.activations.relu
    assert not eligibility.is_paper_encoder(encoder)


def test_a_replaced_keras_operation_takes_effect_after_a_fit(monkeypatch, capsys):
    def fit():
        return Autoencoder(2, epochs=1, random_state=0).fit(IMAGES, Y).history_["loss"][0]

    assert fit() < 10 and not capsys.readouterr().err
    original = ops.binary_crossentropy
    monkeypatch.setattr(ops, "binary_crossentropy", lambda *a, **k: original(*a, **k) + 100)
    assert fit() > 100
    assert capsys.readouterr().err == (
        "Training with the slower reference implementation, because "
        "keras.ops.binary_crossentropy was replaced.\n"
    )


@pytest.mark.parametrize(("backend", "expected"), [("jax", "through jax"), ("torch", "torch, wh")])
def test_the_backend_in_keras_json_is_seen(tmp_path, backend, expected):
    (tmp_path / "keras.json").write_text(f'{{"backend": "{backend}"}}')
    script = "from slicer_ae.optimized.device import get_device; print(get_device())"
    environment = os.environ | {"KERAS_HOME": str(tmp_path), "KERAS_BACKEND": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert expected.encode() in result.stdout + result.stderr


def test_the_private_names_are_still_there():
    """`test_reference.py` checks the seeds. Setting a name that had gone would fail silently."""
    from joblib.externals.loky import process_executor

    assert "_MAX_MEMORY_LEAK_SIZE" in process_executor._process_worker.__code__.co_names
    keras.layers.Dense(1)
    with private_api.seed_scope(0):
        assert keras.layers.Dense(1).name == "dense"
