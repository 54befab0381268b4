"""The optimized implementation against the reference, on the CPU's path and on the GPU's.

`test_backends.py` runs this file again on JAX, with TensorFlow hidden.
"""

import re

import numpy as np
import pandas as pd
import plain
import pytest
from slicer_ae import Autoencoder, DualLossAutoencoder, InputError, Slicer, models, training
from slicer_ae.backend import keras, ops
from slicer_ae.errors import DivergenceError
from slicer_ae.evaluation.classifiers import ClassifierSuite
from slicer_ae.evaluation.fold import Data
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.evaluation.store import cross_validate
from slicer_ae.layers import Augment
from slicer_ae.optimized import batches, convolutions, eligibility, program, trainer
from slicer_ae.optimized.device import get_device
from slicer_ae.utils import snapshots

IS_JAX = keras.backend.backend() == "jax"
tensorflow_only = pytest.mark.skipif(IS_JAX, reason="this does not depend on the backend")
# JAX compiles the same program faster, so by default these tests run only there.
slow_on_tensorflow = (lambda test: test) if IS_JAX else pytest.mark.slow


@pytest.fixture
def jit(request, monkeypatch):
    monkeypatch.setenv("SLICER_AE_JIT", getattr(request, "param", "1"))


@pytest.fixture
def smooth_relu(monkeypatch):
    """Replace ReLU in both implementations by a smooth function, so that gradients can be compared.

    ReLU's gradient jumps at 0. At 64 px, float32 rounding often puts one of a batch's half a
    million activations on the other side of 0, which changes the stem's gradient by up to 2%.
    Without such a flip, both implementations are within 1e-5 of float64.
    """
    monkeypatch.setattr(ops, "relu", lambda x: x * ops.sigmoid(2 * x))
    monkeypatch.setattr(snapshots, "find_patches", dict)
    monkeypatch.setattr(trainer, "_programs", {})


def make_job(seed=0, row_count=11, shape=(16, 16, 1), flip_labels=False, **options):
    """With so large an epsilon, Adam's step is proportional to the gradient, not to its sign."""
    rng = np.random.default_rng(seed)
    with training.seed_scope(seed):
        parts = models.conv_encoder(shape, 4), models.conv_decoder(shape, 4), Augment()
        model = models.SlicerModel(*parts, zeta=0.1 + seed / 10, mu=0.01 + seed / 10)
    for weight in model.trainable_weights:  # so that biases and scales matter too
        weight.assign(weight.numpy() + rng.normal(0, 0.05, weight.shape))
    x = rng.integers(256, size=(row_count + 5, *shape), dtype="uint8")
    signs = rng.choice(np.float32([-1, 1]), (row_count + 5, 1)) * (-1 if flip_labels else 1)
    weights = np.float32(np.arange(row_count + 5) % 4 > 0)
    adam = keras.optimizers.Adam(0.2, epsilon=1.0, weight_decay=0.01)
    data = [tuple(part[rows] for part in (x, signs, weights)) for rows in np.s_[5:, :5]]
    return training.Job(model, adam, *data, seed=seed, **{"epochs": 1, "batch_size": 8} | options)


def assert_same_training(actual, expected, histories, atol=2e-5):
    for name, values in histories[0].terms.items():
        assert histories[1].terms[name] == pytest.approx(values, rel=1e-4), name
    assert histories[0].best_epoch == histories[1].best_epoch
    for a, b in zip(actual.model.weights, expected.model.weights, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=atol, err_msg=a.path)


def test_reference_modules_are_the_verified_ones():
    """After editing them, make `optimized/` match, and then update `VERIFIED_HASH`."""
    assert eligibility.hash_reference_modules() == eligibility.VERIFIED_HASH


@tensorflow_only
@pytest.mark.parametrize("pack", [2, 8])
def test_packing_pixels_changes_no_convolution(pack):
    rng = np.random.default_rng(pack)
    x = rng.normal(size=(2, 6, 32, 3)).astype("float32")
    for size, stride in [(7, 1), (3, 1), (3, 2), (1, 1)]:
        kernel = rng.normal(size=(size, size, 3, 5)).astype("float32")
        actual = convolutions.convolve(x, kernel, stride, pack=pack)
        np.testing.assert_allclose(actual, ops.conv(x, kernel, stride, "same"), atol=1e-4)
    kernel = rng.normal(size=(3, 3, 5, 3)).astype("float32")
    actual = convolutions.deconvolve_by_phases(x, kernel, pack)
    np.testing.assert_allclose(actual, ops.conv_transpose(x, kernel, 2, "same"), atol=1e-4)


@pytest.mark.parametrize(
    "jit", ["1"] if IS_JAX else ["0", pytest.param("1", marks=pytest.mark.slow)], indirect=True
)
def test_a_full_batch_and_a_single_row_equal_the_reference(jit, smooth_relu):
    optimized, reference = (make_job(row_count=9, shape=(32, 32, 1)) for _ in range(2))
    initial = optimized.model.head.get_weights()[0]
    histories = [trainer.train_job(optimized), training.train(reference, get_device().uses_xla)]
    assert_same_training(optimized, reference, histories)
    assert np.abs(optimized.model.head.get_weights()[0] - initial).max() > 5e-3
    encoder, x = optimized.model.encoder, optimized.data[0]
    expected = training.predict_in_batches(encoder, x)
    np.testing.assert_allclose(trainer.encode(encoder, x), expected, atol=1e-4)


@tensorflow_only
@pytest.mark.parametrize("shape", [(16, 12, 3), (64, 64, 1)])
def test_other_depths_with_a_frozen_batch_norm(shape, smooth_relu):
    pair = [make_job(shape=shape) for _ in range(2)]
    for job in pair:
        job.model.encoder.layers[1].norm_mid.trainable = False
    assert eligibility.get_job_signature(pair[0]) and eligibility.is_paper_model(pair[0].model)
    assert_same_training(*pair, [trainer.train_job(pair[0]), training.train(pair[1])])
    assert not pair[0].model.encoder.layers[1].norm_mid.moving_mean.numpy().any()


@slow_on_tensorflow
def test_fused_folds_match_each_alone_and_are_independent(jit, smooth_relu, monkeypatch):
    def make_jobs(flip_labels=False):
        return [
            make_job(0, 11, epochs=2),
            make_job(1, 20, epochs=2, flip_labels=flip_labels),
            make_job(2, 16, epochs=2),
        ]

    sizes, original = [], trainer.read_state
    monkeypatch.setattr(trainer, "read_state", lambda m: sizes.append(len(m)) or original(m))
    histories = trainer.train_jobs(fused := make_jobs())
    assert sizes == [3]
    for job, alone, history in zip(fused, make_jobs(), histories, strict=True):
        assert_same_training(job, alone, [history, trainer.train_job(alone)])

    trainer.train_jobs(changed := make_jobs(flip_labels=True))
    for fold, is_same in enumerate([True, False, True]):
        weights = (jobs[fold].model.get_weights() for jobs in (fused, changed))
        assert all(map(np.array_equal, *weights)) == is_same


@tensorflow_only
def test_other_epoch_counts_and_batch_sizes_share_a_program_but_are_not_fused(jit, monkeypatch):
    monkeypatch.setattr(trainer, "_programs", {})
    settings = [{}, {"epochs": 3}, {"batch_size": 4}]
    histories = trainer.train_jobs([make_job(shape=(8, 8, 1), **options) for options in settings])
    assert [len(history.terms["loss"]) for history in histories] == [1, 3, 1]
    expected = trainer.train_job(make_job(shape=(8, 8, 1), batch_size=4))
    assert histories[2] == expected and histories[0] != expected
    assert len(trainer._programs) == 1


def build_program(fold_count, size=32):
    """Return the jobs, their program, and its arguments for one batch of 8 − fold rows each."""
    jobs = []
    for fold in range(fold_count):
        rng, shape = np.random.default_rng(fold), (size, size, 1)
        with training.seed_scope(fold):
            parts = models.conv_encoder(shape), models.conv_decoder(shape)
            model = models.SlicerModel(*parts, mu=0.01 * (fold + 1), zeta=0.1 / (fold + 1))
        for weight in model.trainable_weights:
            weight.assign(weight.numpy() + rng.normal(0, 0.02, weight.shape))
        x = rng.random((8 - fold, *shape), "float32")
        data = x, rng.choice(np.float32([-1, 1]), (len(x), 1))
        jobs.append(
            training.Job(model, keras.optimizers.Adam(), data, epochs=1, batch_size=8, seed=0)
        )
    data, offsets = batches.upload_data(jobs, bucket=True)
    state = program.read_state([job.model for job in jobs])
    rows = [np.arange(start, end) for start, end in zip(offsets[::2], offsets[1::2], strict=False)]
    (batch,) = batches.make_batches(rows, 8, pad=True, bucket=True)
    arguments = state, data, *batch, ops.ones((fold_count, 1))
    return jobs, program.Program(jobs[0], get_device(), state, data), arguments


def test_each_fused_fold_matches_the_float64_transcription(jit, smooth_relu):
    jobs, compiled, arguments = build_program(3)
    state, sums = compiled.train(*arguments)
    gradients = state._replace(weights=state.momentum / 0.1)  # Adam's first moment after one step
    for fold, job in enumerate(jobs):
        x, signs = job.data
        expected_loss, pairs, expected = plain.run_float64_step(job.model, x, signs)
        assert float(sums[fold, 0]) / len(x) == pytest.approx(expected_loss, rel=1e-5)
        program.write_state(gradients, fold, job.model)
        scale = max(np.abs(value).max() for value in expected)
        for (variable, other, convert), value in zip(pairs, expected, strict=True):
            atol = 1e-5 * scale if variable.trainable else 1e-6  # a gradient, or a moving statistic
            np.testing.assert_allclose(
                convert(variable.numpy()), value, atol=atol, err_msg=other.path
            )


def test_convolution_count_does_not_depend_on_the_fold_count(jit):
    def count_convolutions(fold_count):
        _, compiled, arguments = build_program(fold_count, size=16)
        if IS_JAX:
            text = compiled.train.lower(*arguments).as_text("hlo")
        else:
            text = compiled.train.experimental_get_compiler_ir(*arguments)("hlo")
        assert "feature_group_count" not in text
        return len(re.findall(r" convolution\(", text))

    # The stem, the block's two and the last one; each has two gradients, but the stem has one.
    assert count_convolutions(2) == count_convolutions(5) == 11


@tensorflow_only
def test_a_group_that_exhausts_memory_is_bisected(jit, monkeypatch):
    def train_fused(jobs, *_):
        if len(jobs) > 2:
            raise MemoryError
        return [len(jobs)] * len(jobs)

    monkeypatch.setattr(trainer, "_train_fused", train_fused)
    monkeypatch.setattr(trainer.backends, "is_out_of_memory", lambda e: type(e) is MemoryError)
    assert trainer.train_jobs([make_job(n, shape=(8, 8, 1)) for n in range(5)]) == [2, 2, 1, 2, 2]


RNG = np.random.default_rng(0)
Y = np.arange(40) % 2
IMAGES = np.uint8(RNG.integers(100, size=(40, 16, 16)).T + 100 * Y).T
TABLE = RNG.normal(size=(40, 3)) + 3 * Y[:, None]


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (Autoencoder(4, epochs=3), IMAGES),
        (Slicer(4, epochs=3), TABLE),
        (DualLossAutoencoder(max_epochs=3), TABLE),
    ],
)
def test_estimators_learn_through_the_compiled_path(jit, model, X):
    options = {"follow_up": pd.DataFrame({"a": Y})} if hasattr(model, "smote") else {}
    codes = model.set_params(random_state=0).fit(X, Y, **options).transform(X)
    assert np.isfinite(codes).all() and model.history_["loss"][-1] < model.history_["loss"][0]


@slow_on_tensorflow
def test_improved_estimators_learn_through_the_compiled_path(jit):
    table = DualLossAutoencoder.improved(max_epochs=30, calibrate=False, random_state=0)
    assert table.fit(TABLE, Y).score(TABLE, Y) > 0.9
    assert Slicer.improved(n_components=2).fit(IMAGES[:8], Y[:8]).score(IMAGES[8:16], Y[8:16]) > 0.8


@slow_on_tensorflow
def test_bfloat16_is_opt_in_and_stays_close(jit, monkeypatch):
    exact = trainer.train_job(make_job(epochs=2)).terms["loss"]
    monkeypatch.setenv("SLICER_AE_PRECISION", "bfloat16")
    rounded = trainer.train_job(make_job(epochs=2)).terms["loss"]
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.05)
    monkeypatch.delenv("SLICER_AE_JIT")
    with pytest.raises(InputError, match="on a GPU"):
        get_device()


def test_a_diverging_fold_fails_alone_and_the_device_is_in_the_key(jit, tmp_path, monkeypatch):
    data, splits = Data(IMAGES, Y), make_splits(Y, folds=2, repeats=1)
    suites = {"Original": ClassifierSuite(), "Slicer": ClassifierSuite(Slicer(4, epochs=2))}
    unstable = {"Unstable": ClassifierSuite(Slicer(4, epochs=2, zeta=1e38))}
    with pytest.raises(DivergenceError, match=r"^Unstable, fold 0: .*\n2 other fits finished"):
        cross_validate(data, splits, suites | unstable, tmp_path, only_folds=[0], n_jobs=1)

    monkeypatch.delenv("SLICER_AE_JIT")  # another machine collects them
    folds = cross_validate(data, splits, suites, tmp_path, only_folds=[0], train=False)
    expected = f"CPU-JIT, through {keras.backend.backend()}, in float32"
    assert [fold.settings["trained_on"] for fold in folds] == ["", expected]
    assert np.isfinite(folds[1]["codes"]).all() and len(folds[1]["SVM"]) == 20
    if not IS_JAX:
        cross_validate(data, splits, suites, tmp_path, only_folds=[1], n_jobs=1)
        with pytest.raises(
            InputError, match=r"2 devices \(\S+cpu-jit.float32: 1, \S+cpu.float32: 1"
        ):
            cross_validate(data, splits, suites, tmp_path, train=False)
