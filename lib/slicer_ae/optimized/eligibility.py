"""Decides whether the optimized implementation computes what the user's model would.

A graph signature is everything about a model or job except its variables' values, so jobs with
equal signatures can share a traced program. Edited, replaced or subclassed code has no signature,
and is trained by the reference implementation. A custom class loss is the exception: `class_loss`
describes it by its traced graph.
"""

import hashlib
from collections.abc import Hashable
from numbers import Real
from typing import Any

from .. import custom_loss, layers, losses, models, training
from ..backend import keras
from ..utils import snapshots

REFERENCE_MODULES = (layers, losses, models, custom_loss, training)
# `hash_reference_modules()` for the code that tests/test_optimized.py compares with this package.
VERIFIED_HASH = "df86f19cfbd062e13022"

_Conv, _Deconv = keras.layers.Conv2D, keras.layers.Conv2DTranspose
_STOCK_LAYER_NAMES = (
    "Activation AveragePooling2D BatchNormalization Conv2D Conv2DTranspose Dense Dropout Flatten "
    "GlobalAveragePooling2D Identity LayerNormalization MaxPooling2D ReLU Reshape UpSampling2D"
)
_SUPPORTED_TYPES = {
    *(getattr(keras.layers, name) for name in _STOCK_LAYER_NAMES.split()),
    *(layers.Augment, layers.DownBlock, layers.UpBlock, layers.LSSVMHead, keras.Sequential),
    *(models.AutoencoderModel, models.SlicerModel, models.DualLossModel),
    custom_loss.CustomLossModel,
}
_ADAM_CONSTANTS = ("beta_1", "beta_2", "epsilon", "weight_decay")
_ADAM_SETTINGS = {"name", "learning_rate", "ema_momentum", *_ADAM_CONSTANTS}


class IneligibleError(Exception):
    """The optimized implementation does not apply. The message gives the reason."""


def hash_reference_modules() -> str:
    """Return a hash of the reference implementation's source, as this process imported it."""
    hashes = [snapshots.imported_hashes[module.__name__] for module in REFERENCE_MODULES]
    return hashlib.sha256("".join(hashes).encode()).hexdigest()[:20]


def get_model_signature(model: keras.Layer) -> Hashable:
    """Return the graph signature of `model`, or raise `IneligibleError`."""
    if hash_reference_modules() != VERIFIED_HASH:
        raise IneligibleError("a source file of that implementation was edited")
    reference_names = {module.__name__ for module in REFERENCE_MODULES}
    for patch in snapshots.find_patches():
        if patch.module in reference_names or patch.module.startswith("keras"):
            raise IneligibleError(f"{patch} was replaced")
    return _describe_layer(model)


def get_job_signature(job: training.Job) -> Hashable:
    """Return the graph signature of `job`, or raise `IneligibleError`."""
    model, optimizer, config = job.model, job.optimizer, job.optimizer.get_config()
    model_signature = get_model_signature(model)
    if (
        type(optimizer) is not keras.optimizers.Adam
        or _has_replaced_method(optimizer)
        or any("exclude" in name for name in vars(optimizer))  # from weight decay
        or any(value for name, value in config.items() if name not in _ADAM_SETTINGS)
        or not isinstance(config["learning_rate"], float)
    ):
        raise IneligibleError("the optimizer is not plain Adam")
    if not isinstance(model, models.AutoencoderModel) or not model.trainable_variables:
        raise IneligibleError("the model is not a trainable autoencoder")
    parts = [tuple(part) for part in (job.data, job.validation) if part is not None]
    specs = {str(keras.tree.map_structure(lambda a: (a.shape[1:], a.dtype), p)) for p in parts}
    if len(specs) > 1:
        raise IneligibleError("the training and validation data differ in shape or dtype")
    constants = [config[name] for name in _ADAM_CONSTANTS]
    return model_signature, *constants, len(parts), *specs


def is_paper_model(model: Any) -> bool:
    """Return whether `FusedForward` implements `model`, which must have a graph signature."""
    if type(model) is models.DualLossModel or not is_paper_encoder(model.encoder):
        return False
    if type(model.decoder) is not keras.Sequential or len(model.decoder.layers) < 4:
        return False
    dense, reshape, *blocks, upsampling, last = model.decoder.layers
    return (
        type(model.augment) in {layers.Augment, keras.layers.Identity}
        and _is_linear_dense(dense)
        and (not hasattr(model, "head") or _is_linear_dense(model.head))
        and type(reshape) is keras.layers.Reshape
        and min(reshape.target_shape) > 0
        and all(_is_paper_block(block, layers.UpBlock, _Deconv) for block in blocks)
        and type(upsampling) is keras.layers.UpSampling2D
        and (upsampling.size, upsampling.interpolation) == ((2, 2), "nearest")
        and _is_linear_conv(last, _Conv, 1, 1)
        and last.use_bias
    )


def is_paper_encoder(encoder: Any) -> bool:
    """Return whether `encoder` has Figure 3's layers, with any numbers of blocks and filters."""
    if type(encoder) is not keras.Sequential or len(encoder.layers) < 4:
        return False
    stem, *blocks, flatten, dense = encoder.layers
    return (
        _is_linear_conv(stem, _Conv, 7, 1)
        # On an odd side, "same" also pads the left, and the shortcut is another tap.
        and not any(side % 2 ** len(blocks) for side in encoder.input_shape[1:3])
        and all(_is_paper_block(block, layers.DownBlock, _Conv) for block in blocks)
        and type(flatten) is keras.layers.Flatten
        and _is_linear_dense(dense)
    )


def _is_paper_block(block: Any, block_type: Any, conv_type: Any) -> bool:
    return (
        type(block) is block_type
        and all(
            type(norm) is keras.layers.BatchNormalization
            and (norm.axis, norm.center, norm.scale, norm.renorm) == (-1, True, True, False)
            for norm in (block.norm_in, block.norm_mid)
        )
        and _is_linear_conv(block.first, conv_type, 3, 2)
        and _is_linear_conv(block.second, conv_type, 3, 1)
        and _is_linear_conv(block.shortcut, _Conv, 1, 1)
        and all(conv.use_bias for conv in (block.first, block.second, block.shortcut))
    )


def _is_linear_conv(layer: Any, conv_type: Any, size: int, stride: int) -> bool:
    return (
        conv_type is type(layer)
        and (layer.kernel_size, layer.strides) == ((size, size), (stride, stride))
        and (layer.padding == "same" or size == 1)
        and (layer.dilation_rate, getattr(layer, "groups", 1)) == ((1, 1), 1)
        and layer.activation is keras.activations.linear
        and len(layer.weights) == 1 + layer.use_bias  # no LoRA
    )


def _is_linear_dense(layer: Any) -> bool:
    return (
        isinstance(layer, keras.layers.Dense)
        and layer.activation is keras.activations.linear
        and layer.use_bias
        and len(layer.weights) == 2  # no LoRA or quantization
    )


def _has_replaced_method(instance: Any) -> bool:
    """Return whether an attribute of `instance` shadows a method. Keras itself wraps `build`."""
    callables = {name for name, value in vars(instance).items() if callable(value)}
    return any(hasattr(type(instance), name) for name in callables - {"build"})


def _describe_layer(layer: Any) -> Any:
    name = type(layer).__name__
    if type(layer) not in _SUPPORTED_TYPES:
        raise IneligibleError(f"the model contains a {name}")
    if _has_replaced_method(layer):
        raise IneligibleError(f"a method of a {name} was replaced")
    if layer.activity_regularizer or any(w.regularizer or w.constraint for w in layer.weights):
        raise IneligibleError(f"a {name} has a regularizer or a constraint")
    if layer.dtype_policy.name != "float32":
        raise IneligibleError(f"a {name} has the dtype policy {layer.dtype_policy.name}")
    if isinstance(layer, keras.Sequential):
        return layer.trainable, layer.input_shape, *map(_describe_layer, layer.layers)
    attributes = [
        (key, _describe_attribute(value))
        for key, value in vars(layer).items()
        if key[0] != "_" and key not in ("name", "build", "compute_errors")
    ]
    weights = [(weight.shape, weight.trainable) for weight in layer.weights]
    return type(layer), layer.trainable, *attributes, *weights


def _describe_attribute(value: Any) -> Any:
    if isinstance(value, keras.Layer):
        return _describe_layer(value)
    if isinstance(value, list | tuple):
        return tuple(map(_describe_attribute, value))
    if isinstance(
        value, keras.Variable | keras.Initializer | keras.Metric | keras.random.SeedGenerator
    ):
        return type(value)
    if isinstance(value, Real | str | None) or value in vars(keras.activations).values():
        return value
    raise IneligibleError(f"a layer has an attribute of type {type(value).__name__}")
