"""The reference layers, losses, models and training against independent answers."""

import math
import random

import numpy as np
import plain
import pytest
import tensorflow as tf
from scipy import ndimage
from sklearn.linear_model import Ridge
from slicer_ae import losses, models, training
from slicer_ae.backend import keras, ops
from slicer_ae.layers import Augment
from slicer_ae.models import DualLossModel, SlicerModel


def make_slicer_model(size, channels=1):
    shape = (size, size, channels)
    with training.seed_scope(0):
        return SlicerModel(models.conv_encoder(shape), models.conv_decoder(shape))


def count_weights(weights):
    return sum(math.prod(w.shape) for w in weights)


def test_parameter_counts_at_512():
    model = make_slicer_model(512)
    assert count_weights(model.encoder.weights) == 308_472
    assert count_weights(model.encoder.weights + model.decoder.weights) == 626_969
    assert (
        count_weights(model.encoder.weights + model.decoder.weights + model.head.weights) == 627_098
    )
    assert count_weights(model.trainable_weights) == 626_234


@pytest.mark.parametrize(
    ("shape", "blocks", "padded"),
    [
        ((256, 256, 1), 5, (256, 256, 1)),
        ((64, 64, 1), 3, (64, 64, 1)),
        ((5, 7, 3), 1, (6, 8, 3)),
        ((65, 300, 1), 4, (80, 304, 1)),
        ((2000, 1100, 1), 6, (2048, 1152, 1)),
    ],
)
def test_any_shape_gets_blocks_and_padding(shape, blocks, padded):
    assert models.padded_shape(shape) == padded
    assert len(models.block_filters(shape)) == len(models.block_filters(padded)) == blocks


@pytest.mark.parametrize(("size", "channels"), [(64, 1), (32, 3), (16, 1)])
def test_the_network_equals_a_plain_transcription_in_float64(size, channels):
    rng = np.random.default_rng(0)
    model = make_slicer_model(size, channels)
    keras.config.set_dtype_policy("float64")
    try:
        transcription = plain.network(size, channels)
    finally:
        keras.config.set_dtype_policy("float32")
    pairs = plain.pair_weights(model, transcription)
    for variable, plain_variable, convert in pairs:  # noise, so that biases and scales matter too
        variable.assign(variable.numpy() + rng.normal(0, 0.02, variable.shape))
        plain_variable.assign(convert(variable.numpy()))
    x = rng.random((4, size, size, channels), "float32")
    signs = np.array([[1], [-1], [-1], [1]], "float32")

    with tf.GradientTape(persistent=True) as tape:
        loss = model.compute_loss(x, signs, model(x, training=True), None)
        expected = plain.loss(transcription, tf.cast(x, "float64"), signs.astype(float))
    assert float(loss) == pytest.approx(float(expected), rel=1e-5)
    gradients, expected_gradients = (
        tape.gradient([loss], [p[0].value for p in pairs]),
        tape.gradient(expected, [p[1].value for p in pairs]),
    )
    for (variable, plain_variable, convert), actual, expected_value in zip(
        pairs, gradients, expected_gradients, strict=True
    ):
        if variable.trainable:
            atol = 2e-3 * np.abs(expected_value).max() + 2e-5
            np.testing.assert_allclose(
                convert(actual.numpy()), expected_value, atol=atol, err_msg=plain_variable.path
            )
        else:  # the moving statistics after that step
            np.testing.assert_allclose(variable.numpy(), plain_variable.numpy(), atol=1e-6)
    reconstruction, _, code = transcription(x)
    np.testing.assert_allclose(model(x)["code"], code, atol=1e-4)
    np.testing.assert_allclose(ops.sigmoid(model(x)["output"]), reconstruction, atol=1e-4)


@pytest.mark.parametrize("batch_size", [60, 20])
def test_head_reaches_the_ridge_solution(batch_size):
    rng = np.random.default_rng(1)
    codes = rng.normal(size=(60, 3)).astype("float32")
    signs = np.sign(codes @ [[1], [-2], [0]] + 0.8 + rng.normal(size=(60, 1))).astype("float32")
    frozen = [keras.Sequential([keras.Input((3,)), keras.layers.Identity()]) for _ in range(2)]
    with training.seed_scope(0):
        model = SlicerModel(*frozen, mu=2, zeta=0.1)
    adam = keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(0.1, 150 * 60 // batch_size)
    )
    training.train(
        training.Job(model, adam, (codes, signs), epochs=150, batch_size=batch_size, seed=0)
    )
    ridge = Ridge(alpha=2 / 0.1 * 60 / batch_size).fit(codes, signs[:, 0])
    np.testing.assert_allclose(model.head.kernel.numpy()[:, 0], ridge.coef_, atol=5e-3)
    np.testing.assert_allclose(model.head.bias.numpy()[0], ridge.intercept_, atol=5e-3)


def test_validation_loss_ignores_its_batching():
    rng = np.random.default_rng(2)
    x, signs = rng.random((23, 4), "float32"), np.sign(rng.normal(size=(23, 1))).astype("float32")
    model = SlicerModel(models.dense_network(4, 2), models.dense_network(2, 4), batch_size=8)
    model.compile()
    out, w = model(x), model.head.kernel.numpy()
    expected = np.mean((out["output"] - x) ** 2) + 0.005 * np.sum(w**2)
    expected += 0.05 * 8 * np.mean((out["scores"] - signs) ** 2)
    for size in (5, 23):
        assert model.evaluate(x, signs, size, verbose=0)[0] == pytest.approx(expected, rel=1e-5)


def test_augmentation_is_a_mirror_and_a_small_rotation():
    image = ndimage.gaussian_filter(np.random.default_rng(4).random((40, 48)), 2).astype("float32")
    batch = np.tile(image[None, :, :, None], (24, 1, 1, 1))
    with training.seed_scope(0):
        augment = Augment(flip=True, rotation=5)
    np.testing.assert_array_equal(augment(batch), batch)
    candidates = {
        (step, angle): ndimage.rotate(image, angle, reshape=False, order=1, mode="nearest")[
            :, ::step
        ]
        for step in (1, -1)
        for angle in np.arange(-8, 8.1, 0.25)
    }
    found = []
    for seen in augment(batch, training=True).numpy()[..., 0]:
        errors = {key: np.abs(seen - other).max() for key, other in candidates.items()}
        found.append(min(errors, key=errors.get))
        assert errors[found[-1]] < 0.005
    steps, angles = zip(*found, strict=True)
    assert set(steps) == {1, -1}
    assert -5 <= min(angles) < -3 and 3 < max(angles) <= 5


def test_fit_sees_each_row_once_an_epoch_in_a_new_order():
    class Spy(keras.Model):
        def __init__(self):
            super().__init__()
            self.w, self.built = self.add_weight(()), True

        def call(self, x):
            tf.numpy_function(lambda rows: seen.extend(rows[:, 0]), [x], [], stateful=True)
            return x

        def compute_loss(self, x, y, y_pred, sample_weight, training=True):
            return self.w**2

    def order(seed):
        seen.clear()
        rows = (np.arange(21.0)[:, None],)
        training.train(
            training.Job(Spy(), keras.optimizers.SGD(), rows, epochs=2, batch_size=8, seed=seed)
        )
        return list(seen)

    seen = []
    first = order(0)
    assert sorted(first[:21]) == sorted(first[21:]) == list(range(21))
    assert first[:21] != first[21:]
    assert order(0) == first != order(1)


def test_seeding_is_apart_from_pythons_generator():
    def weights(draws):
        with training.seed_scope(0):
            _ = [random.random() for _ in range(draws)]  # as another thread might
            return models.dense_network(3, 2).get_weights()[0]

    before = random.getstate()
    undisturbed = weights(0)
    assert random.getstate() == before
    np.testing.assert_array_equal(weights(5), undisturbed)


def run_dual_loss_step(follow_up, **weights):
    with training.seed_scope(0):
        parts = models.dense_network(4, 3), models.dense_network(3, 4 + follow_up.shape[1])
        model = DualLossModel(*parts, **weights)
    x = np.random.default_rng(5).random((6, 4), "float32")
    labels = np.array([[0], [1], [1], [0], [1], [0]], "float32")
    with tf.GradientTape() as tape:
        out = model(x, training=True)
        loss = model.compute_loss(x, (labels, follow_up), out, None)
    names = ("encoder", "decoder", "head")
    gradients = tape.gradient(loss, {n: getattr(model, n).trainable_weights for n in names})
    return x, labels, out, float(loss), gradients


FOLLOW_UP = np.array([[1, np.nan], [0, np.nan], [np.nan] * 2] * 2, "float32")


def test_dual_loss_equals_numpy():
    x, labels, out, loss, _ = run_dual_loss_step(FOLLOW_UP, alpha=1.3, beta=0.7)
    p = 1 / (1 + np.exp(-out["scores"].numpy()))
    bce = -np.mean(labels * np.log(p) + (1 - labels) * np.log(1 - p))
    mse = np.nanmean((np.hstack([x, FOLLOW_UP]) - out["output"].numpy()) ** 2)
    assert loss == pytest.approx(1.3 * bce + 0.7 * mse, rel=1e-5)


@pytest.mark.parametrize(("zero", "silent"), [("alpha", "head"), ("beta", "decoder")])
def test_a_zero_weight_cuts_off_its_gradient(zero, silent):
    gradients = run_dual_loss_step(FOLLOW_UP, **{zero: 0})[-1]
    for part, tensors in gradients.items():
        assert any(np.any(tensor) for tensor in tensors) == (part != silent)


def test_missing_cells_give_no_gradient():
    kernel = run_dual_loss_step(FOLLOW_UP)[-1]["decoder"][-2].numpy()
    assert np.isfinite(kernel).all() and kernel[:, -2].any() and not kernel[:, -1].any()
    assert losses.squared_error(np.full((2, 2), np.nan, "float32"), tf.ones((2, 2))) == 0
