"""What is decided for each kind of GPU, on simulated devices."""

import os
import sys

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from slicer_ae import Autoencoder, DualLossAutoencoder, InputError, Slicer, models, training
from slicer_ae.backend import keras
from slicer_ae.evaluation import Data, cross_validate, make_splits
from slicer_ae.evaluation.cache_key import EstimatorSpec
from slicer_ae.evaluation.scheduling import group_tasks, select_device
from slicer_ae.evaluation.tasks import Task
from slicer_ae.optimized import backends, device, trainer
from slicer_ae.optimized.network import FusedForward

tf = sys.modules["tensorflow"]
RNG, Y = np.random.default_rng(0), np.arange(40) % 2
IMAGES, TABLE = RNG.integers(256, size=(40, 8, 8), dtype="uint8"), RNG.normal(size=(40, 3))
H100 = device.Device("tensorflow", "gpu", "tensorfloat32", ("H100",), has_tensor_float=True)


@pytest.fixture
def simulate_probe(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: mock'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    return lambda script: monkeypatch.setitem(device._PROBE_SCRIPTS, "tensorflow", script)


@pytest.mark.parametrize(
    ("lines", "precision", "expected"),
    [
        ("0 9 H100", "", "tensorfloat32"),
        ("0 9 H100", "float32", "float32"),
        ("0 7 V100", "", "float32"),
        ("0 8 A100\n1 7 T4", "", "float32"),
    ],
)
def test_fusing_and_packing_need_tensor_float(
    simulate_probe, monkeypatch, lines, precision, expected
):
    simulate_probe(f"print({lines!r})")
    monkeypatch.setenv("SLICER_AE_PRECISION", precision)
    found, is_cheap = device.get_device(), expected == "tensorfloat32"
    assert str(found).endswith(f" in {expected}") and found.uses_xla
    pack = FusedForward({0: np.ones((1, 1))}, found)._choose_pack(np.ones((1, 8, 64, 8)), 1)
    spec, splits = EstimatorSpec(Slicer()), make_splits(Y, repeats=1)
    tasks = [Task("a", number, split, spec, None, None) for number, split in enumerate(splits)]
    groups = group_tasks(tasks, Data(IMAGES, Y), 1, 8e9, found.fuses_folds)
    assert (pack, len(groups)) == ((8, 1) if is_cheap else (1, 5))


def test_a_gpu_that_fails_the_convolution_is_hidden(simulate_probe, monkeypatch):
    simulate_probe("print('0 9 Mock A\\n2 8 Mock B')")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,7")
    found = device.get_device()
    assert (found.gpu_names, found.precision) == (("Mock A", "Mock B"), "tensorfloat32")
    assert (
        device.get_gpu_ids(found) == ["3", "7"] and os.environ["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    )


def test_unavailable_precision_raises(simulate_probe, monkeypatch):
    simulate_probe("print('0 7 V100')")
    monkeypatch.setenv("SLICER_AE_PRECISION", "tensorfloat32")
    with pytest.raises(InputError, match="compute capability 8"):
        device.get_device()


def test_probe_has_a_timeout(simulate_probe, monkeypatch):
    simulate_probe("import time; time.sleep(60)")
    monkeypatch.setattr(device, "PROBE_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(InputError, match="did not answer within 0.5 seconds"):
        device.get_device()


def test_failed_upload_counts_as_out_of_memory():
    messages = ["Failed copying input tensor: Dst tensor is not initialized.", "cuDNN failure"]
    errors = [tf.errors.InternalError(None, None, message) for message in messages]
    assert list(map(backends.is_out_of_memory, errors)) == [True, False]


def test_small_dense_networks_train_on_the_cpu(monkeypatch, tmp_path):
    subclass = type("Mine", (Slicer,), {})
    cases = [
        (Slicer(), TABLE),
        (Slicer(), IMAGES),
        (Slicer(), np.ones((2, 9000))),
        (subclass(), TABLE),
    ]
    kinds = [select_device(H100, EstimatorSpec(model), Data(X, Y)).kind for model, X in cases]
    assert kinds == ["cpu", "gpu", "gpu", "gpu"]
    monkeypatch.setattr(trainer, "get_device", lambda: H100)
    monkeypatch.setattr(trainer, "_programs", {})
    DualLossAutoencoder(max_epochs=1).fit(TABLE, Y)
    assert [key[1] for key in trainer._programs] == [H100.get_cpu()]


def test_tensor_float_is_enabled_only_in_training(monkeypatch):
    is_enabled, states = tf.config.experimental.tensor_float_32_execution_enabled, []

    class Recording(keras.layers.Layer):
        def call(self, x):
            states.append(is_enabled())
            return x

    model = Autoencoder(2, epochs=1)
    fit = model.prepare_fit(TABLE, Y)
    fit.job.on_epoch = lambda: states.append(is_enabled())
    monkeypatch.setattr(trainer, "get_device", lambda: H100)
    fit.finish(trainer.train_job(fit.job))
    assert states == [True]
    model.model_.decoder.add(Recording())
    states.clear()
    model.inverse_transform(np.ones((1, 2)))
    assert states[-1:] == [False] and is_enabled()


def test_network_that_xla_cannot_compile_is_retried_without_it(monkeypatch, capsys):
    class Resized(Autoencoder):
        def build_encoder(self, shape):
            steps = [keras.layers.Resizing(4, 4, antialias=True), keras.layers.Flatten()]
            return keras.Sequential([keras.Input(shape), *steps, keras.layers.Dense(2)])

        def build_decoder(self, shape):
            return keras.Sequential([models.dense_network(2, 64), keras.layers.Reshape(shape)])

    expected = Resized(2, epochs=1, random_state=0).fit(IMAGES, Y).history_
    monkeypatch.setenv("SLICER_AE_JIT", "1")
    assert Resized(2, epochs=1, random_state=0).fit(IMAGES, Y).history_ == expected
    assert "because XLA cannot compile this model" in capsys.readouterr().err


def test_gpu_worker_is_kept_between_calls(monkeypatch, tmp_path):
    class ProcessId(BaseEstimator):
        uses_keras = True

        def run_fold(self, data, split):
            return {"pid": np.array(os.getpid())}

    monkeypatch.setenv("SLICER_AE_JIT", "1")
    arguments = Data(IMAGES, Y), make_splits(Y)[:1], {"a": ProcessId()}, tmp_path
    (first,), (second,) = (cross_validate(*arguments, n_jobs=1) for _ in range(2))
    assert first["pid"] == second["pid"] and first.settings["trained_on"].startswith("CPU-JIT")


def test_reference_traces_once_and_convolves_no_single_image():
    graph_calls, batch_sizes = [], []

    class Recording(keras.layers.Layer):
        def call(self, x, training=False):
            graph_calls.extend([training] * (not tf.executing_eagerly()))
            tf.numpy_function(batch_sizes.append, [tf.shape(x)[0]], [])
            return x

    encoder = keras.Sequential(
        [keras.Input((8, 8, 1)), Recording(), models.conv_encoder((8, 8, 1), 2)]
    )
    model = models.AutoencoderModel(encoder, models.conv_decoder((8, 8, 1), 2))
    graph_calls.clear()
    data, validation = (IMAGES[:17, ..., None],), (IMAGES[-1:, ..., None],)
    training.train(
        training.Job(
            model, keras.optimizers.Adam(), data, validation, epochs=2, batch_size=8, seed=0
        )
    )
    assert graph_calls == [True, False] and batch_sizes == [8, 8, 2, 2] * 2
