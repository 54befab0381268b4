"""Slicer's Figure 3 and Eq. 3, and the second paper's model. Its blocks are in `layers`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import layers, losses
from .backend import Tensor, keras, ops

Outputs = dict[str, Tensor]


def conv_encoder(shape: Sequence[int], n_components: int = 128) -> keras.Sequential:
    """f, the upper half of Figure 3: images of a `padded_shape` → codes."""
    steps = [keras.Input(shape), keras.layers.Conv2D(8, 7, padding="same", use_bias=False)]
    steps += [layers.DownBlock(filters) for filters in block_filters(shape)]
    steps += [keras.layers.Flatten(), keras.layers.Dense(n_components)]
    return keras.Sequential(steps, name="encoder")


def conv_decoder(shape: Sequence[int], n_components: int = 128) -> keras.Sequential:
    """g, the lower half of Figure 3: codes → logits, whose sigmoid is the reconstruction."""
    filters = block_filters(shape)
    grid = (shape[0] // 2 ** len(filters), shape[1] // 2 ** len(filters), filters[-1])
    steps = [keras.Input((n_components,)), keras.layers.Dense(math.prod(grid))]
    steps += [keras.layers.Reshape(grid), *(layers.UpBlock(n) for n in reversed(filters[1:]))]
    # The last doubling only repeats pixels. At 1×1, a deconvolution is a convolution.
    steps += [keras.layers.UpSampling2D(), keras.layers.Conv2D(shape[2], 1)]
    return keras.Sequential(steps, name="decoder")


def block_filters(shape: Sequence[int]) -> tuple[int, ...]:
    """Figure 3's six blocks or, for a small image, as many as bring its shorter side down to 8."""
    halvings = math.ceil(math.log2(min(shape[:2]) / 8))
    return (8, 8, 16, 16, 32, 32)[: max(1, halvings)]


def padded_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    """The smallest (height, width, channels) that holds `shape` and halves in every block."""
    step = 2 ** len(block_filters(shape))
    height, width = (math.ceil(side / step) * step for side in shape[:2])
    return height, width, shape[2]


def dense_network(
    inputs: int, outputs: int, hidden: int = 128, dropout: float = 0
) -> keras.Sequential:
    """One ReLU layer between two sizes: an encoder or a decoder for tables."""
    middle = [keras.layers.Dense(hidden, "relu"), keras.layers.Dropout(dropout)]
    return keras.Sequential([keras.Input((inputs,)), *middle, keras.layers.Dense(outputs)])


class AutoencoderModel(keras.Model):
    """The basic autoencoder: x → f(x) → g(f(x)), trained on Eq. 1 alone.

    For images its "output" is logits, whose sigmoid is the reconstruction.
    """

    def __init__(self, encoder: keras.Model, decoder: keras.Model, augment: Any = None) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.augment = augment or keras.layers.Identity()
        self.reconstruction = keras.metrics.Mean(name="reconstruction")
        self.built = True

    def coefficient(self, value: float | Sequence[float]) -> keras.Variable:
        """A constant, held in a variable so that changing it needs no compiling."""
        return keras.Variable(np.array(value), dtype=self.dtype, trainable=False)

    def call(self, x: Tensor, training: bool = False) -> Outputs:
        """Return the augmented "input", its "code" and the decoder's "output"."""
        x = self.augment(as_floats(x, self.compute_dtype), training=training)
        code = self.apply_network(self.encoder, x, training)
        output = self.apply_network(self.decoder, code, training)
        return {"input": x, "code": code, "output": output}

    def apply_network(self, network: keras.Model, x: Tensor, training: bool) -> Tensor:
        """Return `network(x)`. A batch of one image is doubled, which changes no result.

        oneDNN would convolve it about 500 times more slowly.
        """
        if len(x.shape) < 4 and len(getattr(network, "output_shape", ())) < 4:
            return network(x, training=training)
        row_count = ops.shape(x)[0]
        copy = x[row_count - 1 : 1]  # empty, unless there is one row
        return network(ops.concatenate([x, copy]), training=training)[:row_count]

    def compute_loss(
        self, x: Tensor, y: Tensor, y_pred: Outputs, sample_weight: Tensor, training: bool = True
    ) -> Tensor:
        """Return Eq. 1 for the outputs `y_pred` of `call`."""
        error = losses.image_loss if len(x.shape) == 4 else losses.squared_error
        reconstruction = tracked(self.reconstruction, error(y_pred["input"], y_pred["output"]), x)
        return reconstruction + sum(self.losses)  # any layer's regulariser; the papers have none


class SlicerModel(AutoencoderModel):
    """Eq. 3: the autoencoder's loss (Eq. 1) plus a least-squares SVM's on the code (Eq. 2)."""

    def __init__(
        self,
        encoder: keras.Model,
        decoder: keras.Model,
        augment: Any = None,
        *,
        mu: float = 0.01,
        zeta: float = 0.1,
        batch_size: int = 8,
        heads: int = 1,
    ) -> None:
        super().__init__(encoder, decoder, augment)
        self.head = layers.LSSVMHead(heads)
        self.head.build(encoder.output_shape)
        self.mu, self.zeta = self.coefficient(mu), self.coefficient(zeta)
        self.batch_size = batch_size
        self.lssvm = keras.metrics.Mean(name="lssvm")

    def call(self, x: Tensor, training: bool = False) -> Outputs:
        """Return the autoencoder's outputs, and the head's "scores"."""
        outputs = super().call(x, training)
        return outputs | {"scores": self.head(outputs["code"])}

    def compute_loss(
        self, x: Tensor, y: Tensor, y_pred: Outputs, sample_weight: Tensor, training: bool = True
    ) -> Tensor:
        """Return Eq. 3, for the signs `y`. An unlabelled row has a `sample_weight` of 0."""
        weights = 1.0 if sample_weight is None else sample_weight
        if not training:  # weigh the error as in a training batch, however validation is batched
            weights *= self.batch_size / ops.cast(ops.shape(x)[0], self.compute_dtype)
        lssvm = losses.lssvm_loss(
            y, y_pred["scores"], self.head.kernel, mu=self.mu, zeta=self.zeta, weights=weights
        )
        reconstruction = super().compute_loss(x, y, y_pred, None)
        return reconstruction + tracked(self.lssvm, lssvm, x)  # Eq. 3


class DualLossModel(AutoencoderModel):
    """The second paper: baseline → code → baseline and follow-up, and class logits on the code.

    Its `y` is the pair (labels, follow-up), with NaN for an unknown follow-up cell. Outside
    training, `prior_shift` moves the logits from oversampled classes back to the real prevalence.
    """

    def __init__(
        self,
        encoder: keras.Model,
        decoder: keras.Model,
        *,
        alpha: float = 1,
        beta: float = 0.7,
        prior_shift: Sequence[float] = (0,),
    ) -> None:
        super().__init__(encoder, decoder)
        self.head = keras.layers.Dense(len(prior_shift))
        self.head.build(encoder.output_shape)
        self.alpha, self.beta = self.coefficient(alpha), self.coefficient(beta)
        self.prior_shift = self.coefficient(prior_shift)
        self.classification = keras.metrics.Mean(name="classification")

    def call(self, x: Tensor, training: bool = False) -> Outputs:
        """Return the autoencoder's outputs, and the class logits as "scores"."""
        outputs = super().call(x, training)
        logits = self.head(outputs["code"])
        return outputs | {"scores": logits if training else logits + self.prior_shift}

    def compute_loss(
        self, x: Tensor, y: Tensor, y_pred: Outputs, sample_weight: Tensor, training: bool = True
    ) -> Tensor:
        """Return α·Lc + β·Lr, for `y` = (labels, follow-up)."""
        labels, follow_up = y
        targets = ops.concatenate([y_pred["input"], follow_up], axis=1)
        return sum(self.losses) + losses.dual_loss(
            tracked(self.classification, losses.class_loss(labels, y_pred["scores"]), x),
            tracked(self.reconstruction, losses.squared_error(targets, y_pred["output"]), x),
            alpha=self.alpha,
            beta=self.beta,
        )


def as_floats(x: Tensor, dtype: str = "float32") -> Tensor:
    """Images travel as bytes, a quarter of the memory, and reach [0, 1] one batch at a time."""
    scale = 1 / 255 if keras.backend.standardize_dtype(x.dtype) == "uint8" else 1.0
    return ops.cast(x, dtype) * scale


def tracked(metric: keras.metrics.Mean, term: Tensor, batch: Tensor) -> Tensor:
    """Returns one term of a loss, after adding it to the training history."""
    metric.update_state(term, sample_weight=ops.shape(batch)[0])
    return term
