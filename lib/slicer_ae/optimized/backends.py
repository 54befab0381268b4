"""The operations that TensorFlow and JAX spell differently: gradients and compilation."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..backend import Tensor, keras, ops
from ..errors import InputError
from .device import Device

IS_JAX = keras.backend.backend() == "jax"
if IS_JAX:
    import jax
else:
    import tensorflow as tf

    # Each architecture is traced once, which TensorFlow reports as excessive retracing.
    tf.get_logger().addFilter(lambda record: "retracing" not in record.getMessage())


def compute_gradient(
    loss_function: Callable[[Tensor], tuple[Tensor, Any]], x: Tensor
) -> tuple[Tensor, Any]:
    """Differentiate `loss_function(x) -> (loss, auxiliary)`, and return (gradient, auxiliary)."""
    if IS_JAX:
        return jax.grad(loss_function, has_aux=True)(x)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        loss, auxiliary = loss_function(x)
    return tape.gradient(loss, x, unconnected_gradients="zero"), auxiliary


def split_columns(matrix: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    """Split `matrix` along axis 1, so that the gradient is a single concatenation."""
    return jax.lax.split(matrix, sizes, 1) if IS_JAX else tf.split(matrix, sizes, 1)


def compile_function(
    function: Callable[..., Any], device: Device, input_signature: Any
) -> Callable[..., Any]:
    """Compile `function`. `input_signature` nests one KerasTensor for each argument."""
    if IS_JAX:
        return jax.jit(function)
    if device.uses_xla:  # XLA compiles for each concrete shape
        return tf.function(function, autograph=False, jit_compile=True)
    specs = keras.tree.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), input_signature)
    return tf.function(function, specs, autograph=False, jit_compile=False)


def compile_elementwise(function: Callable[..., Any], device: Device) -> Callable[..., Any]:
    """Compile `function` with XLA inside a graph that otherwise runs on oneDNN.

    On a CPU, XLA's convolutions are slow, but it fuses elementwise operations into one loop.
    """
    return function if device.uses_xla else tf.function(function, autograph=False, jit_compile=True)


def hash_graph(function: Callable[..., Any], specs: list[Any]) -> str:
    """Trace `function` on the nested KerasTensors `specs`, and hash its graph and constants."""
    if IS_JAX:
        arguments = keras.tree.map_structure(
            lambda t: jax.ShapeDtypeStruct(t.shape, t.dtype), specs
        )
        traced = jax.jit(partial(function)).trace(*arguments)  # a new object, so no cached trace
        graph, constants = traced.lower().as_text().encode(), traced.jaxpr.consts
    else:
        arguments = keras.tree.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), specs)
        traced = tf.function(function, autograph=False).get_concrete_function(*arguments)
        if traced.trainable_variables:
            raise InputError(
                "The class loss reads a tf.Variable. Use a keras.Variable to train it."
            )
        graph = traced.graph.as_graph_def().SerializeToString(deterministic=True)
        constants = traced.captured_inputs
    return hashlib.sha256(
        b"".join([graph, *(np.asarray(c).tobytes() for c in constants)])
    ).hexdigest()


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is the backend's report that device memory is exhausted."""
    if IS_JAX:
        return "RESOURCE_EXHAUSTED" in str(error)
    is_failed_upload = "Dst tensor is not initialized" in str(error)
    return isinstance(error, tf.errors.ResourceExhaustedError) or is_failed_upload


def is_unsupported_by_xla(error: Exception) -> bool:
    """Return whether `error` says that XLA cannot compile what TensorFlow could run without it."""
    kinds = () if IS_JAX else (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError)
    return isinstance(error, kinds) and bool(re.search("XLA|tf2xla|compile-time", str(error)))


def apply_fused_batch_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, statistics: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalize `x` with TensorFlow's kernel, and return (output, mean, variance).

    `statistics` is the (mean, variance) to normalize by, or empty for those of the batch.
    """
    output, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        x, gamma, beta, *statistics, epsilon=epsilon, is_training=not statistics
    )
    # The kernel returns the unbiased variance, and Keras tracks the biased one.
    count = ops.cast(tf.size(x) // x.shape[-1], "float32")
    return output, mean, variance * ((count - 1) / count)
