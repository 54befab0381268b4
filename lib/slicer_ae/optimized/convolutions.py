"""Exact rewrites of convolutions, which make them wide enough to use the hardware well.

Images are (batch, height, width, channels), and kernels (height, width, inputs, outputs).
"""

import numpy as np

from ..backend import Tensor, ops


def make_block_diagonal(kernels: Tensor) -> Tensor:
    """Join a kernel for each fold, stacked on axis 0, into one that keeps the folds apart.

    A grouped convolution computes the same, but cuDNN runs it slowly with so few channels per
    group. The zeros cost little, as eight channels would leave the tensor cores mostly idle.
    """
    fold_count, height, width, inputs, outputs = kernels.shape
    if fold_count > 1:
        diagonal = np.eye(fold_count, dtype="float32")[:, None, :, None]
        kernels = ops.expand_dims(ops.transpose(kernels, (1, 2, 0, 3, 4)), 4) * diagonal
    return ops.reshape(kernels, (height, width, fold_count * inputs, fold_count * outputs))


def convolve(
    x: Tensor, kernel: Tensor, stride: int = 1, padding: int | None = None, pack: int = 1
) -> Tensor:
    """Convolve `x` with a square `kernel`, to 1 / `stride` of its height and width.

    `padding` is the number of zeros above and to the left; None is as in Keras's "same".
    `pack` neighbouring output pixels are computed as the channels of one. That is only a reshape
    of `x` and of the result, and the rearranged kernel has `pack` times the channels.
    """
    _, height, width, channels = x.shape
    size, outputs, span = kernel.shape[0], kernel.shape[3], pack * stride
    same_padding = (size - stride) // 2
    top = left = same_padding if padding is None else padding
    is_same, strides = top == same_padding, (stride, stride)
    if pack > 1:
        kernel, left = _pack_kernel(kernel, stride, top, pack)
        x, strides = ops.reshape(x, (-1, height, width // span, span * channels)), (stride, 1)
    if not is_same:
        bottom, right = size - stride - top, kernel.shape[1] - strides[1] - left
        x = ops.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])
    y = ops.conv(x, ops.cast(kernel, x.dtype), strides, "same" if is_same else "valid")
    return ops.reshape(y, (-1, height // stride, width // stride, outputs)) if pack > 1 else y


def _pack_kernel(kernel: Tensor, stride: int, padding: int, pack: int) -> tuple[Tensor, int]:
    """Return the kernel for packed pixels, and the number of packed columns to pad on the left."""
    size, _, inputs, outputs = kernel.shape
    span = pack * stride
    # The input pixel, relative to the start of its packed column, of each output pixel and tap.
    columns, positions = np.divmod(
        stride * np.arange(pack)[:, None] + np.arange(size) - padding, span
    )
    left = -int(columns.min())
    selection = np.zeros((size, columns.max() + left + 1, span, pack), "float32")
    for pixel, tap in np.ndindex(pack, size):
        selection[tap, columns[pixel, tap] + left, positions[pixel, tap], pixel] = 1
    # A product and a sum, because a GPU's matrix multiplication would round the gradient.
    taps = ops.reshape(kernel, (size, size, 1, inputs * outputs))
    packed = ops.sum(taps * selection.reshape(size, -1, 1), axis=1)
    packed = ops.swapaxes(ops.reshape(packed, (-1, pack, inputs, outputs)), 1, 2)
    return ops.reshape(packed, (size, -1, span * inputs, pack * outputs)), left


def deconvolve_by_phases(x: Tensor, kernel: Tensor, pack: int = 1) -> Tensor:
    """Apply a 3×3 transposed convolution of stride 2, whose `kernel` is (3, 3, outputs, inputs).

    Each pixel of a 2×2 output patch depends on at most 2×2 input pixels. So this is one ordinary
    2×2 convolution to four times the channels, which both backends differentiate efficiently.
    """
    (_, height, width, inputs), outputs = x.shape, kernel.shape[2]
    kernel = ops.pad(kernel, [(0, 1), (0, 1), (0, 0), (0, 0)])
    kernel = ops.flip(ops.reshape(kernel, (2, 2, 2, 2, outputs, inputs)), (0, 2))
    kernel = ops.reshape(ops.transpose(kernel, (0, 2, 5, 1, 3, 4)), (2, 2, inputs, 4 * outputs))
    phases = ops.reshape(convolve(x, kernel, padding=1, pack=pack), (-1, width, 2, 2 * outputs))
    return ops.reshape(ops.swapaxes(phases, 1, 2), (-1, 2 * height, 2 * width, outputs))


def convolve_pixel_pairs(x: Tensor, kernel: Tensor) -> Tensor:
    """Convolve at stride 1, computing two neighbouring pixels at each position.

    Eight filters fill only half of a CPU's vector registers.
    """
    left = ops.pad(kernel, [(0, 0), (0, 1), (0, 0), (0, 0)])
    right = ops.pad(kernel, [(0, 0), (1, 0), (0, 0), (0, 0)])
    pairs = ops.conv(x, ops.concatenate([left, right], -1), (1, 2), "same")
    return ops.reshape(pairs, (-1, *x.shape[1:3], kernel.shape[3]))


def zero_upsample(x: Tensor) -> Tensor:
    """Compute `layers.zero_upsample` with few enough axes for TensorFlow's fast kernels."""
    _, height, width, channels = x.shape
    row_size = 2 * width * channels
    pixels = ops.pad(ops.reshape(x, (-1, channels)), [(0, 0), (0, channels)])
    rows = ops.pad(ops.reshape(pixels, (-1, row_size)), [(0, 0), (0, row_size)])
    return ops.reshape(rows, (-1, 2 * height, 2 * width, channels))


def average_patches(x: Tensor) -> Tensor:
    """Return the mean of each 2×2 patch. On one channel, this is faster than average pooling."""
    _, height, width, channels = x.shape
    rows = ops.sum(ops.reshape(x, (-1, 2, width * channels)), axis=1)
    patches = ops.sum(ops.reshape(rows, (-1, 2, channels)), axis=1) / 4
    return ops.reshape(patches, (-1, height // 2, width // 2, channels))
