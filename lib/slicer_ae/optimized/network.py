"""Figure 3 and Eq. 3 for several folds at once, with the reference's values and gradients.

Fold f owns block f of the channels, so activations are (batch, height, width, folds × channels)
from the input to the loss, and batch normalization is per fold without further work. This is
horizontal fusion (Wang et al., MLSys 2021). A single fit is the case of one fold.
"""

from dataclasses import dataclass
from typing import Any

from .. import layers, losses, models
from ..backend import Tensor, keras, ops
from ..custom_loss import CustomLossModel
from . import backends, convolutions
from .class_loss import compute_fold_losses
from .device import Device

MIN_CHANNELS = 64  # on a GPU, pixels are packed until a convolution has this many


@dataclass
class FusedForward:
    """One forward pass of the paper's network, for every fold.

    The Keras layers supply only the architecture. A block's biases are returned beside its output
    instead of being added to it, because the next batch normalization cancels them.

    Attributes
    ----------
    values : dict
        Maps the `id` of each Keras variable to its values, stacked on a leading fold axis. A
        training pass writes the new moving statistics and seeds back into it.
    device : Device
        Selects the precision and the fastest form of each operation.
    training : bool
        Whether to augment, and to normalize by batch statistics.
    mask : tensor of shape (folds, batch), optional
        0 for the rows that only pad a batch, and 1 for the others.
    row_counts : tuple of int
        With a `mask`, every number of real rows that a fold's batch can have.
    """

    values: dict[int, Tensor]
    device: Device
    training: bool = False
    mask: Tensor = None
    row_counts: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        self.fold_count = next(iter(self.values.values())).shape[0]

    def compute_losses(
        self, model: Any, images: Tensor, signs: Tensor = None, weights: Tensor = None
    ) -> dict[str, Tensor]:
        """Return each fold's loss and its terms, for an `AutoencoderModel` or a `SlicerModel`.

        `images`, `signs` and the row `weights` start with the axes (folds, batch).
        """
        x = models.as_floats(ops.reshape(images, (-1, *images.shape[2:])))
        if self.training and isinstance(model.augment, layers.Augment):
            x = self._augment(model.augment, x)
        # The decoder ends by repeating pixels, and cross-entropy is linear in its target. So the
        # loss is that of the half-size logits against the mean of each 2×2 patch.
        targets = self._move_folds_to_channels(convolutions.average_patches(x))
        codes = self.encode(model.encoder, x)
        logits = self._decode_at_half_size(model.decoder, codes)
        errors = self._average(ops.binary_crossentropy(targets, logits, from_logits=True))
        terms = {"reconstruction": ops.mean(ops.reshape(errors, (self.fold_count, -1)), axis=1)}
        if isinstance(model, models.SlicerModel):
            terms[model.lssvm.name] = self._compute_class_loss(model, codes, signs, weights)
        return {"loss": sum(terms.values())} | terms

    def encode(self, encoder: keras.Sequential, images: Tensor) -> Tensor:
        """Map float `images` (folds × batch, height, width, channels) to (folds, batch, code)."""
        stem, *blocks, _, dense = encoder.layers
        row_count = ops.shape(images)[0] // self.fold_count
        x = self._repeat_single_row(self._move_folds_to_channels(images))
        if self.device.uses_xla:
            x = self._convolve(x, self._get_kernel(stem))
        else:
            x = convolutions.convolve_pixel_pairs(x, self._get_kernel(stem))
        bias = self._get_vector(stem.bias) if stem.use_bias else 0.0
        for block in blocks:
            x, bias = self._apply_down_block(block, x, bias)
        x = ops.cast(x[:row_count], "float32") + bias
        _, height, width, channels = x.shape
        x = ops.reshape(x, (-1, height * width, self.fold_count, channels // self.fold_count))
        flat_shape = (self.fold_count, -1, dense.kernel.shape[0])
        return self._apply_dense(dense, ops.reshape(ops.transpose(x, (2, 0, 1, 3)), flat_shape))

    def _decode_at_half_size(self, decoder: keras.Sequential, codes: Tensor) -> Tensor:
        dense, reshape, *blocks, _, last = decoder.layers
        x = ops.reshape(self._apply_dense(dense, codes), (-1, *reshape.target_shape))
        x, bias = self._repeat_single_row(self._move_folds_to_channels(x)), 0.0
        for block in blocks:
            x, bias = self._apply_up_block(block, x, bias, last if block is blocks[-1] else None)
        if not blocks:
            x = self._convolve(x, self._get_kernel(last))
        logits = ops.cast(x[: ops.shape(codes)[1]], "float32")
        return logits + (bias + self._get_vector(last.bias))

    def _augment(self, layer: layers.Augment, images: Tensor) -> Tensor:
        """Warp each fold's images by transforms drawn from that fold's own seed."""
        seed, transforms, next_seeds = layer.seeds.state, [], []
        batch = ops.reshape(images, (self.fold_count, -1, *images.shape[1:]))
        for fold in range(self.fold_count):
            with keras.StatelessScope([(seed, self.values[id(seed)][fold])]) as scope:
                transforms.append(layer.draw(batch[fold]))
            next_seeds.append(scope.get_current_value(seed))
        self.values[id(seed)] = ops.stack(next_seeds)
        warp = backends.compile_elementwise(layers.warp, self.device)
        return warp(images, ops.concatenate(transforms))

    def _compute_class_loss(
        self, model: Any, codes: Tensor, signs: Tensor, weights: Tensor
    ) -> Tensor:
        mask = ops.ones_like(codes[..., 0]) if self.mask is None else self.mask
        weights = mask if weights is None else mask * weights
        if not self.training:
            weights *= model.batch_size / ops.maximum(ops.sum(mask, axis=1, keepdims=True), 1)
        scores = self._apply_dense(model.head, codes)
        if isinstance(model, CustomLossModel):
            batch = signs, scores, codes, weights
            return compute_fold_losses(model, self.values, batch, self.mask, self.row_counts)
        w, mu, zeta = (self.values[id(v)] for v in (model.head.kernel, model.mu, model.zeta))
        return ops.stack(
            [
                losses.lssvm_loss(
                    signs[f], scores[f], w[f], mu=mu[f], zeta=zeta[f], weights=weights[f]
                )
                for f in range(self.fold_count)
            ]
        )

    def _apply_down_block(self, block: Any, x: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The shortcut is one tap of a 3×3 kernel, so both paths share one pass over `x`."""
        x = self._normalize_and_rectify(block.norm_in, x, bias)
        shortcut = ops.pad(self._get_kernel(block.shortcut), [(0, 2), (0, 2), (0, 0), (0, 0)])
        both = self._convolve(x, ops.concatenate([self._get_kernel(block.first), shortcut], -1), 2)
        main, skip = ops.split(both, 2, axis=-1)
        main = self._normalize_and_rectify(block.norm_mid, main, self._get_vector(block.first.bias))
        bias = self._get_vector(block.second.bias) + self._get_vector(block.shortcut.bias)
        return self._convolve(main, self._get_kernel(block.second)) + skip, bias

    def _apply_up_block(
        self, block: Any, x: Tensor, bias: Tensor, last: Any
    ) -> tuple[Tensor, Tensor]:
        """The shortcut precedes the upsampling. A `last` 1×1 convolution joins both kernels."""
        x = self._normalize_and_rectify(block.norm_in, x, bias)
        first = self._get_kernel(block.first)
        if self.device.uses_xla:
            main = convolutions.deconvolve_by_phases(x, first, self._choose_pack(x, 1))
        else:
            main = ops.conv_transpose(x, first, 2, "same")
        main = self._normalize_and_rectify(block.norm_mid, main, self._get_vector(block.first.bias))
        # At stride 1, a transposed convolution is a convolution with the flipped kernel.
        second = ops.swapaxes(ops.flip(self._get_kernel(block.second), (0, 1)), 2, 3)
        shortcut = self._get_kernel(block.shortcut)
        bias = self._get_vector(block.second.bias) + self._get_vector(block.shortcut.bias)
        if last is not None:
            matrix = self._get_kernel(last)[0, 0]
            second, shortcut = ops.matmul(second, matrix), ops.matmul(shortcut, matrix)
            bias = ops.matmul(bias[None], matrix)[0]
        skip = convolutions.zero_upsample(self._convolve(x, shortcut))
        return self._convolve(main, second) + skip, bias

    def _apply_dense(self, layer: Any, x: Tensor) -> Tensor:
        return ops.matmul(x, self.values[id(layer.kernel)]) + self.values[id(layer.bias)][:, None]

    def _convolve(self, x: Tensor, kernel: Tensor, stride: int = 1) -> Tensor:
        x = ops.cast(x, self.device.dtype)
        return convolutions.convolve(x, kernel, stride, pack=self._choose_pack(x, stride))

    def _choose_pack(self, x: Tensor, stride: int) -> int:
        """Return the number of pixels to pack, counting at least the stem's 8 channels a fold."""
        pack, channels = 1, max(x.shape[3], 8 * self.fold_count)
        while (
            self.device.fuses_folds
            and pack * channels < MIN_CHANNELS
            and x.shape[2] % (2 * pack * stride) == 0
        ):
            pack *= 2
        return pack

    def _normalize_and_rectify(self, layer: Any, x: Tensor, bias: Tensor) -> Tensor:
        """Return `relu(layer(x + bias))`, for a batch normalization `layer`."""
        gamma, beta = self._get_vector(layer.gamma), self._get_vector(layer.beta)
        uses_batch_statistics, statistics = self.training and layer.trainable, []
        if not uses_batch_statistics:
            mean, variance = map(self._get_vector, (layer.moving_mean, layer.moving_variance))
            statistics = [mean := mean - bias, variance]
        # The fused kernel passes no gradient to a given mean, which holds a frozen layer's `bias`.
        if not self.device.uses_xla and not (self.training and statistics):
            arguments = gamma, beta, layer.epsilon, statistics
            x, mean, variance = backends.apply_fused_batch_norm(x, *arguments)
        else:
            x = ops.cast(x, "float32")
            if uses_batch_statistics:  # the mean square needs no second pass over the batch
                mean = self._average(x)
                variance = ops.maximum(self._average(x * x) - mean * mean, 0)
            scale = gamma * ops.rsqrt(variance + layer.epsilon)
            x = _scale_channels(x, scale, beta - mean * scale)
        if uses_batch_statistics:
            self._update_moving_average(layer.moving_mean, mean + bias, layer.momentum)
            self._update_moving_average(layer.moving_variance, variance, layer.momentum)
        return ops.cast(ops.relu(x), self.device.dtype)

    def _update_moving_average(self, variable: Any, value: Tensor, momentum: float) -> None:
        average = self.values[id(variable)]
        update = (1 - momentum) * ops.reshape(value, average.shape)
        self.values[id(variable)] = momentum * average + update

    def _average(self, x: Tensor) -> Tensor:
        """Return the mean of each channel, over the rows that are not padding."""
        _, height, width, channels = x.shape
        # Whole image rows are averaged first: a reduction to few channels is slow on a GPU.
        columns = ops.mean(ops.reshape(x, (-1, height, width * channels)), axis=1)
        means = ops.mean(ops.reshape(columns, (-1, width, channels)), axis=1)
        if self.mask is None:
            return ops.mean(means, axis=0)
        weights = self.mask / ops.maximum(ops.sum(self.mask, axis=1, keepdims=True), 1)
        means = ops.reshape(means, (-1, self.fold_count, channels // self.fold_count))
        return ops.reshape(ops.sum(means * ops.transpose(weights)[..., None], axis=0), (channels,))

    def _move_folds_to_channels(self, x: Tensor) -> Tensor:
        """Rearrange (folds × batch, height, width, channels) so that folds are channel blocks."""
        if self.fold_count == 1:
            return x
        _, height, width, channels = x.shape
        x = ops.transpose(ops.reshape(x, (self.fold_count, -1, channels)), (1, 0, 2))
        return ops.reshape(x, (-1, height, width, self.fold_count * channels))

    def _repeat_single_row(self, x: Tensor) -> Tensor:
        """Duplicate a batch of one row, which oneDNN would convolve 500 times more slowly.

        That changes neither the batch statistics nor the gradients.
        """
        if self.device.uses_xla:
            return x
        row_count = ops.shape(x)[0]
        return ops.take(x, ops.arange(ops.maximum(row_count, 2)) % row_count, axis=0)

    def _get_kernel(self, layer: Any) -> Tensor:
        return convolutions.make_block_diagonal(self.values[id(layer.kernel)])

    def _get_vector(self, variable: Any) -> Tensor:
        return ops.reshape(self.values[id(variable)], (-1,))


def _scale_channels(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Return `x * scale + shift`, computed on whole image rows so that it vectorizes."""
    _, height, width, channels = x.shape
    rows = ops.reshape(x, (-1, width * channels)) * ops.tile(scale, [width])
    return ops.reshape(rows + ops.tile(shift, [width]), (-1, height, width, channels))
