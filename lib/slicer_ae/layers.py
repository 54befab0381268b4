"""The blocks of Slicer's Figure 3, its head, and Table 3's augmentation."""

import math
from typing import Any

from .backend import Tensor, keras, ops


class DownBlock(keras.layers.Layer):
    """Figure 3's residual block with "/2", after ResNet-v2. It halves the image's sides."""

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm_in = keras.layers.BatchNormalization()
        self.first = keras.layers.Conv2D(filters, 3, strides=2, padding="same")
        self.norm_mid = keras.layers.BatchNormalization()
        self.second = keras.layers.Conv2D(filters, 3, padding="same")
        self.shortcut = keras.layers.Conv2D(filters, 1)

    def build(self, shape: tuple[Any, ...]) -> None:
        """Create the weights for inputs of `shape`."""
        self.call(keras.KerasTensor(shape))

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        """Apply the block to images `x`. In `training`, it normalizes by the batch's statistics."""
        x = ops.relu(self.norm_in(x, training=training))
        main = ops.relu(self.norm_mid(self.first(x), training=training))
        # A 1×1 convolution of stride 2, in two steps: as one, it crashes oneDNN's backward pass.
        return self.second(main) + self.shortcut(x[:, ::2, ::2])


class UpBlock(keras.layers.Layer):
    """Figure 3's residual block with "×2": deconvolutions that double the image's sides."""

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm_in = keras.layers.BatchNormalization()
        self.first = keras.layers.Conv2DTranspose(filters, 3, strides=2, padding="same")
        self.norm_mid = keras.layers.BatchNormalization()
        self.second = keras.layers.Conv2DTranspose(filters, 3, padding="same")
        self.shortcut = keras.layers.Conv2D(filters, 1)

    def build(self, shape: tuple[Any, ...]) -> None:
        """Create the weights for inputs of `shape`."""
        self.call(keras.KerasTensor(shape))

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        """Apply the block to images `x`. In `training`, it normalizes by the batch's statistics."""
        x = ops.relu(self.norm_in(x, training=training))
        main = ops.relu(self.norm_mid(self.first(x), training=training))
        # A 1×1 deconvolution of stride 2, in two steps: as one, it too crashes oneDNN.
        return self.second(main) + self.shortcut(zero_upsample(x))


def zero_upsample(x: Tensor) -> Tensor:
    """Doubles the sides: each pixel becomes the top left of a 2×2 patch of zeros."""
    _, height, width, channels = x.shape
    patches = ops.reshape(x, (-1, height, 1, width, 1, channels))
    patches = ops.pad(patches, [(0, 0), (0, 0), (0, 1), (0, 0), (0, 1), (0, 0)])
    return ops.reshape(patches, (-1, 2 * height, 2 * width, channels))


class LSSVMHead(keras.layers.Dense):
    """Figure 3's "dense 1": the score wᵀz + b of a code z. More classes get one score each."""

    def __init__(self, units: int = 1, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)


class Augment(keras.layers.Layer):
    """Table 3's augmentation, in training only: a random mirror and up to `rotation` degrees.

    `zoom` and `shift`, which the paper does not use, are fractions of the side.
    """

    def __init__(
        self, flip: bool = True, rotation: float = 5, zoom: float = 0, shift: float = 0
    ) -> None:
        super().__init__()
        self.flip, self.rotation, self.zoom, self.shift = flip, rotation, zoom, shift
        self.seeds = keras.random.SeedGenerator()

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        """Return the images `x`, randomly transformed if `training`."""
        return warp(x, self.draw(x)) if training else x

    def draw(self, x: Tensor) -> Tensor:
        """Draw a random affine transform about the centre of each image, as `warp` takes it."""
        draws = ops.transpose(keras.random.uniform((ops.shape(x)[0], 5), -1, 1, seed=self.seeds))
        angle, scale = draws[0] * math.radians(self.rotation), 1 + draws[1] * self.zoom
        mirror = ops.where(draws[2] < 0, -1.0, 1.0) if self.flip else 1.0
        cos, sin = scale * ops.cos(angle), scale * ops.sin(angle)
        cy, cx = (x.shape[1] - 1) / 2, (x.shape[2] - 1) / 2
        dx = cx * (1 - mirror * cos + 2 * self.shift * draws[3]) + cy * sin
        dy = cy * (1 - cos + 2 * self.shift * draws[4]) - cx * mirror * sin
        return ops.stack([mirror * cos, -sin, dx, mirror * sin, cos, dy], axis=1)


def warp(images: Tensor, maps: Tensor) -> Tensor:
    """Pixel (x, y) becomes the image at (ax + by + c, dx + ey + f): bilinear, edges repeated.

    Keras's `affine_transform` does the same, but TensorFlow cannot compile it for a GPU.
    """
    _, height, width, channels = images.shape
    a, b, c, d, e, f = ops.unstack(maps[:, :, None, None], axis=1)
    x, y = ops.arange(width, dtype="float32"), ops.arange(height, dtype="float32")[:, None]
    x, y = ops.clip(a * x + b * y + c, 0, width - 1), ops.clip(d * x + e * y + f, 0, height - 1)
    left, top = ops.minimum(ops.floor(x), width - 2), ops.minimum(ops.floor(y), height - 2)
    image = ops.arange(ops.shape(images)[0])[:, None, None]
    corner = (image * height + ops.cast(top, "int32")) * width + ops.cast(left, "int32")
    pixels = ops.reshape(images, (-1, channels))
    nw, ne, sw, se = (ops.take(pixels, corner + n, axis=0) for n in (0, 1, width, width + 1))
    across, down = (x - left)[..., None], (y - top)[..., None]
    return (1 - down) * (nw + across * (ne - nw)) + down * (sw + across * (se - sw))
