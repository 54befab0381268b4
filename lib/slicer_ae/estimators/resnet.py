"""ResNet-18 (He et al., CVPR 2016) in stock Keras layers, with timm's layer names."""

import numpy as np
from safetensors.numpy import load_file

from ..backend import Tensor, keras
from .pretrained import fetch_weights

layers = keras.layers
IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def stages(images: Tensor, stage_count: int, image_size: int) -> list[Tensor]:
    """Apply the stem and the first residual stages. `load_imagenet` then sets their weights.

    Parameters
    ----------
    images : Tensor of shape (batch, height, width, channels)
        Symbolic images in [0, 1], with one to four channels.
    stage_count : int
        The number of stages, from 1 to 4.
    image_size : int
        The side in pixels to which the images are resized.

    Returns
    -------
    list of Tensor
        Each stage's feature map. Stage n has 32·2ⁿ channels and a stride of 2·2ⁿ pixels.
    """
    x = images
    if x.shape[1:3] != (image_size, image_size):
        x = layers.Resizing(image_size, image_size, antialias=True)(x)
    # Greyscale is repeated and RGB is unchanged. Two or four channels are resampled to three.
    channels = x.shape[3]
    to_rgb = np.eye(channels).repeat(3, axis=0).reshape(3, channels, channels).mean(axis=1).T
    normalization = layers.Dense(3, trainable=False)
    x = normalization(x)
    normalization.set_weights([to_rgb / IMAGENET_STD, -IMAGENET_MEAN / IMAGENET_STD])
    x = layers.ReLU()(_apply_conv_norm(x, 64, 7, 2, "conv1", "bn1"))
    x, outputs = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x)), []
    for index in range(stage_count):
        filters, name = 64 * 2**index, f"layer{index + 1}"
        x = _apply_residual_block(x, filters, 2 if index else 1, f"{name}.0")
        outputs.append(x := _apply_residual_block(x, filters, 1, f"{name}.1"))
    return outputs


def _apply_residual_block(x: Tensor, filters: int, stride: int, name: str) -> Tensor:
    residual = _apply_conv_norm(x, filters, 3, stride, f"{name}.conv1", f"{name}.bn1")
    residual = layers.ReLU()(residual)
    residual = _apply_conv_norm(residual, filters, 3, 1, f"{name}.conv2", f"{name}.bn2")
    if stride > 1:  # in two steps, as a strided 1×1 convolution crashes oneDNN's backward pass
        x = layers.MaxPooling2D(1, stride)(x)
        x = _apply_conv_norm(x, filters, 1, 1, f"{name}.downsample.0", f"{name}.downsample.1")
    return layers.ReLU()(layers.Add()([residual, x]))


def _apply_conv_norm(
    x: Tensor, filters: int, size: int, stride: int, conv_name: str, norm_name: str
) -> Tensor:
    """Apply a convolution with PyTorch's symmetric padding, then batch normalisation."""
    if stride > 1:  # "same" would pad one side only
        x = layers.ZeroPadding2D(size // 2)(x)
    padding = "valid" if stride > 1 else "same"
    x = layers.Conv2D(
        filters, size, stride, padding, use_bias=False, kernel_initializer="zeros", name=conv_name
    )(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=norm_name)(x)


def load_imagenet(model: keras.Model) -> keras.Model:
    """Load the ImageNet weights, in place, into the layers that `stages` created.

    Parameters
    ----------
    model : keras.Model
        A model whose convolution and batch normalisation layers all come from `stages`.

    Returns
    -------
    keras.Model
        The same model.
    """
    state_dict = load_file(fetch_weights())
    for layer in model.layers:
        if isinstance(layer, layers.Conv2D):
            layer.set_weights([state_dict[f"{layer.name}.weight"].transpose(2, 3, 1, 0)])
        elif isinstance(layer, layers.BatchNormalization):
            suffixes = "weight", "bias", "running_mean", "running_var"
            layer.set_weights([state_dict[f"{layer.name}.{suffix}"] for suffix in suffixes])
    return model
