"""Figure 3 and Eq. 3 as one would first type them: what the library must match, and outrun.

With oneDNN on, its backward pass crashes on AVX-512 in float32. Run it in float64, with
TF_ENABLE_ONEDNN_OPTS=0, or with `split_shortcut`, which avoids the strided 1×1 convolutions.
"""

from contextlib import contextmanager, nullcontext

import keras
import numpy as np
from keras import layers, ops

FILTERS = {16: [8], 32: [8, 8], 64: [8, 8, 16], 128: [8, 8, 16, 16], 256: [8, 8, 16, 16, 32]}
FILTERS[512] = [8, 8, 16, 16, 32, 32]


class ZeroUpsample(layers.Layer):
    def call(self, x):
        x = ops.reshape(ops.stack([x, 0 * x], 3), (-1, x.shape[1], 2 * x.shape[2] * x.shape[3]))
        return ops.reshape(ops.stack([x, 0 * x], 2), (-1, *self.output_shape_))

    def build(self, shape):
        self.output_shape_ = 2 * shape[1], 2 * shape[2], shape[3]


def block(x, filters, conv, name, split_shortcut):
    a = layers.Activation(ops.relu)(layers.BatchNormalization(name=f"{name}_norm_in")(x))
    main = conv(filters, 3, strides=2, padding="same", name=f"{name}_first")(a)
    main = layers.Activation(ops.relu)(layers.BatchNormalization(name=f"{name}_norm_mid")(main))
    main = conv(filters, 3, padding="same", name=f"{name}_second")(main)
    if split_shortcut:
        a = a[:, ::2, ::2] if conv is layers.Conv2D else ZeroUpsample()(a)
        return main + layers.Conv2D(filters, 1)(a)
    return main + conv(filters, 1, strides=2, padding="same", name=f"{name}_shortcut")(a)


def network(size, channels=1, split_shortcut=False):
    """image → (reconstruction, score, code)"""
    filters = FILTERS[size]
    image = keras.Input((size, size, channels))
    x = layers.Conv2D(8, 7, padding="same", use_bias=False, name="stem")(image)
    for i, n in enumerate(filters):
        x = block(x, n, layers.Conv2D, f"down{i}", split_shortcut)
    code = layers.Dense(128, name="code")(layers.Flatten()(x))
    x = layers.Dense(64 * filters[-1], name="grid")(code)
    x = layers.Reshape((8, 8, filters[-1]))(x)
    for i, n in enumerate(filters[::-1][:-1]):
        x = block(x, n, layers.Conv2DTranspose, f"up{i}", split_shortcut)
    x = layers.Conv2D(channels, 1, name="last")(layers.UpSampling2D()(x))
    return keras.Model(image, [ops.sigmoid(x), layers.Dense(1, name="head")(code), code])


def loss(model, x, signs, mu=0.01, zeta=0.1, training=True):
    reconstruction, scores, _ = model(x, training=training)
    p = ops.clip(reconstruction, 1e-7, 1 - 1e-7)
    eq1 = -ops.mean(x * ops.log(p) + (1 - x) * ops.log(1 - p))
    w = model.get_layer("head").kernel
    return eq1 + mu / 2 * ops.sum(w * w) + zeta / 2 * ops.sum((signs - scores) ** 2)


def pair_weights(model, plain):
    """(library variable, plain variable, how to turn the first's layout into the second's)."""
    stem, *downs, _, code = model.encoder.layers
    grid, _, *ups, _, last = model.decoder.layers
    named = {"stem": stem, "code": code, "grid": grid, "last": last, "head": model.head}
    for kind, blocks in [("down", downs), ("up", ups)]:
        for i, block in enumerate(blocks):
            parts = ("norm_in", "first", "norm_mid", "second", "shortcut")
            named |= {f"{kind}{i}_{part}": getattr(block, part) for part in parts}
    pairs = []
    for name, layer in named.items():
        for variable, plain_variable in zip(
            layer.weights, plain.get_layer(name).weights, strict=True
        ):
            is_swapped = name.startswith("up") and "shortcut" in name and variable.ndim == 4
            pairs.append(
                (variable, plain_variable, (lambda a: a.swapaxes(2, 3)) if is_swapped else np.array)
            )
    assert len(pairs) == len(plain.weights)
    return pairs


def run_float64_step(model, x, signs):
    """Run one training step of this transcription in float64, from the weights of `model`.

    Returns the loss, `pair_weights`, and each pair's gradient or updated moving statistic.
    """
    is_jax = keras.backend.backend() == "jax"
    if is_jax:
        import jax
    else:
        import tensorflow as tf
    mu, zeta = float(model.mu.numpy()), float(model.zeta.numpy())
    weights = {id(variable): variable.numpy().astype(float) for variable in model.weights}
    with jax.enable_x64() if is_jax else nullcontext(), use_float64():
        transcription = network(x.shape[1], x.shape[3])
        pairs = pair_weights(model, transcription)
        variables = [variable for _, variable, _ in pairs]
        values = [
            ops.convert_to_tensor(convert(weights[id(v)]), "float64") for v, _, convert in pairs
        ]

        def compute_loss(values):
            with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
                value = loss(transcription, ops.cast(x, "float64"), signs.astype(float), mu, zeta)
            return value, [scope.get_current_value(variable) for variable in variables]

        if is_jax:
            (value, updated), gradients = jax.jit(jax.value_and_grad(compute_loss, has_aux=True))(
                values
            )
        else:
            with tf.GradientTape() as tape:
                tape.watch(values)
                value, updated = compute_loss(values)
            gradients = tape.gradient(value, values)
        results = zip(variables, gradients, updated, strict=True)
        arrays = [np.asarray(g if v.trainable else u) for v, g, u in results]
        assert {array.dtype for array in arrays} == {np.dtype("float64")}
        return float(value), pairs, arrays


@contextmanager
def use_float64():
    keras.config.set_dtype_policy("float64")
    try:
        yield
    finally:
        keras.config.set_dtype_policy("float32")
