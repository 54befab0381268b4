"""Imports Keras without TensorFlow's start-up banner, and hides two differences of backends."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .utils.keras_settings import get_backend
from .utils.snapshots import take_snapshot

Tensor = Any  # a tensor of whichever backend Keras runs on


@contextmanager
def _import_quietly() -> Iterator[None]:
    """Mute file descriptor 2, and pause garbage collection, which saves about a second."""
    stderr, was_collecting = os.dup(2), gc.isenabled()
    gc.disable()
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        if was_collecting:
            gc.enable()


get_backend()  # Keras itself would only report a missing module
with _import_quietly():
    import keras
    from keras import ops

for _module in (ops, keras.activations, keras.layers, keras.optimizers, keras.random):
    take_snapshot(_module)

__all__ = ["Tensor", "allow_tensor_float", "keras", "make_batch_step", "ops"]


@contextmanager
def allow_tensor_float(is_allowed: bool) -> Iterator[None]:
    """Decide, until the block ends, whether a GPU may round its products to TensorFloat-32."""
    if keras.backend.backend() == "jax":
        import jax

        with jax.default_matmul_precision(None if is_allowed else "float32"):
            yield
        return
    from tensorflow import config

    was_allowed = config.experimental.tensor_float_32_execution_enabled()
    config.experimental.enable_tensor_float_32_execution(is_allowed)
    try:
        yield
    finally:
        config.experimental.enable_tensor_float_32_execution(was_allowed)


def make_batch_step(model: Any, kind: str, has_fixed_size: bool) -> Callable[[Any], Any]:
    """Return `model.train_on_batch` or `test_on_batch`, for the `kind` "train" or "test".

    Those methods trace TensorFlow's graph again to create the optimizer's variables, and again for
    a last, smaller batch. The result traces once. XLA still compiles once for each batch size.
    """
    if keras.backend.backend() == "jax" or model.jit_compile:
        return lambda batch: getattr(model, f"{kind}_on_batch")(*batch, return_dict=True)
    import tensorflow as tf

    eager_step, traced_step = getattr(model, f"{kind}_step"), None

    def describe_array(array: Any) -> Any:
        return tf.TensorSpec(
            (len(array) if has_fixed_size else None, *array.shape[1:]), array.dtype
        )

    def run_step(batch: Any) -> Any:
        nonlocal traced_step
        model.reset_metrics()
        if traced_step is not None:
            return traced_step(tuple(batch))
        signature = keras.tree.map_structure(describe_array, tuple(batch))
        traced_step = tf.function(eager_step, [signature])
        # The first batch runs eagerly, which creates any variables outside the trace.
        return eager_step(keras.tree.map_structure(tf.constant, tuple(batch)))

    return run_step
