"""Imports Keras without TensorFlow's start-up banner."""

import gc
import os
from collections.abc import Iterator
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

__all__ = ["Tensor", "keras", "ops"]
