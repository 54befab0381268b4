"""The improved Slicer's networks, in stock layers. None is trained by gradient descent."""

import math
from collections.abc import Sequence

import numpy as np

from ..backend import Tensor, keras, ops
from ..training import predict_in_batches
from . import resnet

layers = keras.layers
IMAGE_SIZE, GRID_SIZE, STAGE_CHANNELS = 128, 4, (64, 128, 256)
MAX_DECODED_SIZE = 64  # a linear decoder reconstructs no finer detail


def build_backbone(shape: Sequence[int], pooling_std: float | None) -> keras.Model:
    """Build the feature extractor: three ResNet-18 stages, pooled on a 4×4 grid.

    Parameters
    ----------
    shape : (height, width, channels)
        The shape of one image.
    pooling_std : float or None
        The standard deviation of the Gaussian pooling window around each cell's centre, as a
        fraction of the image's side. None takes the plain mean of each cell (box pooling).

    Returns
    -------
    keras.Model
        Maps images in [0, 1] to the square roots of the pooled activations, flattened from
        (4, 4, 448). `resnet.load_imagenet` sets its convolutions' weights.
    """
    images = keras.Input(shape)
    stages = resnet.stages(images, len(STAGE_CHANNELS), IMAGE_SIZE)
    size = stages[-1].shape[1] if pooling_std else GRID_SIZE
    x = layers.Concatenate()([layers.AveragePooling2D(s.shape[1] // size)(s) for s in stages])
    if pooling_std:
        x = _apply_gaussian_pooling(x, pooling_std)
    return keras.Model(images, layers.Flatten()(ops.sqrt(x)))


def _apply_gaussian_pooling(x: Tensor, std: float) -> Tensor:
    """Average square feature maps over overlapping Gaussian windows, one for each grid cell."""
    positions, centres = ((np.arange(size) + 0.5) / size for size in (x.shape[1], GRID_SIZE))
    window = np.exp(-0.5 * np.square((positions[:, None] - centres) / std))
    window /= window.sum(axis=0)
    pooling = layers.EinsumDense(
        "bhwc,hwij->bijc", (GRID_SIZE, GRID_SIZE, x.shape[3]), trainable=False
    )
    x = pooling(x)
    pooling.set_weights([np.einsum("hi,wj->hwij", window, window)])
    return x


def compute_feature_scaling(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute a standardisation that weights the stages, and the channels of a stage, equally.

    Parameters
    ----------
    features : ndarray of shape (n_samples, n_features)
        The backbone's outputs for the training images.

    Returns
    -------
    mean, scale : ndarray of shape (n_features,)
        The standardised features are `(features - mean) / scale`.
    """
    std = features.reshape(-1, sum(STAGE_CHANNELS)).std(axis=0, dtype=float)
    scale = (std + 1e-3) * np.repeat(np.sqrt(STAGE_CHANNELS), STAGE_CHANNELS)
    return features.mean(axis=0, dtype=float), np.tile(scale, GRID_SIZE**2)


def build_kernel_head(n_landmarks: int, n_components: int) -> keras.Model:
    """Build the head: standardise to z, take exp(−‖z − landmark‖²), and project linearly.

    Parameters
    ----------
    n_landmarks : int
        The number of training images with which the RBF kernel compares an image.
    n_components : int
        The length of the code.

    Returns
    -------
    keras.Model
        Maps the backbone's features to codes, once the caller has set its weights.
    """
    features = keras.Input((GRID_SIZE**2 * sum(STAGE_CHANNELS),))
    z = layers.BatchNormalization(epsilon=0, center=False, scale=False, trainable=False)(features)
    # This layer computes 2·z·landmark − ‖landmark‖².
    cross_terms = layers.Dense(n_landmarks, kernel_initializer="zeros")(z)
    kernel = ops.exp(cross_terms - ops.sum(ops.square(z), axis=1, keepdims=True))
    return keras.Model(features, layers.Dense(n_components)(kernel))


def build_linear_decoder(shape: Sequence[int], n_components: int) -> keras.Model:
    """Build the decoder: a linear map to images of at most 64 px, which are then upsampled.

    Parameters
    ----------
    shape : (height, width, channels)
        The shape of one image.
    n_components : int
        The length of the code.

    Returns
    -------
    keras.Model
        Maps codes to the logits of images of `shape`, once the caller has set its weights.
    """
    codes, decoded_shape = keras.Input((n_components,)), _get_decoded_shape(shape)
    x = layers.Dense(math.prod(decoded_shape), kernel_initializer="zeros")(codes)
    x = layers.Reshape(decoded_shape)(x)
    x = ops.clip(layers.Resizing(*shape[:2])(x), 1e-3, 1 - 1e-3)
    return keras.Model(codes, ops.log(x / (1 - x)))


def compute_decoder_targets(images: np.ndarray) -> np.ndarray:
    """Downsample images to the regression targets of the decoder's linear map.

    Parameters
    ----------
    images : ndarray of shape (n_samples, height, width, channels)
        As uint8, or as floats in [0, 1].

    Returns
    -------
    ndarray of shape (n_samples, n_pixels)
        Flattened images in [0, 1], of at most 64 px a side.
    """
    resize = layers.Resizing(*_get_decoded_shape(images.shape[1:])[:2], antialias=True)
    return predict_in_batches(resize, images).reshape(len(images), -1)


def _get_decoded_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    return min(shape[0], MAX_DECODED_SIZE), min(shape[1], MAX_DECODED_SIZE), shape[2]
