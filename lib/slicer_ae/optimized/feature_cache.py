"""Computes a frozen network's output for each image once, for all the folds in a process."""

import hashlib
import math
from threading import Lock

import numpy as np

from ..backend import Tensor, keras
from ..training import predict_in_batches
from ..utils.snapshots import find_patches
from .device import get_device
from .trainer import bind_weights

MAX_CACHED_ROWS = 20_000
_CHUNK_SIZE = 256
_features: dict[tuple[bytes, str, bytes], np.ndarray] = {}
_lock = Lock()


def compute_features(network: keras.Model, X: np.ndarray, cache_size: int) -> np.ndarray:
    """Return `predict_in_batches(network, X)`, and cache the latest `cache_size` rows.

    A row's key is a hash of the network's architecture and weights and of the image's bytes. Its
    output does not depend on the rest of its batch, so a cached row equals a recomputed one.
    """

    def forward(values: list[Tensor], x: Tensor) -> Tensor:
        with keras.StatelessScope(list(zip(network.variables, values, strict=True))):
            return network(x)

    if any(patch.module.startswith("keras") for patch in find_patches()):  # a trace is stale
        return predict_in_batches(network, X)
    architecture = network.to_json()
    network_hash = hashlib.sha256(architecture.encode())
    for weights in network.get_weights():
        network_hash.update(weights.tobytes())
    keys = [(network_hash.digest(), X.dtype.str, hashlib.sha256(x.tobytes()).digest()) for x in X]
    # A small image is enlarged inside the network, so the largest layer sets the batch size.
    layer_sizes = [math.prod(layer.output.shape[1:]) for layer in network.layers]
    row_size = max(X[0].size, max(layer_sizes) // 16)
    device = get_device()._replace(precision="float32")
    # Compiled as for a CPU, because TensorFlow's XLA has no kernel for an antialiased resize.
    function = bind_weights(forward, network, architecture, device._replace(kind="cpu"))
    result = np.empty((len(X), *network.output_shape[1:]), "float32")
    with _lock:
        for start in range(0, len(X), _CHUNK_SIZE):
            rows = range(start, min(start + _CHUNK_SIZE, len(X)))
            if missing := [row for row in rows if keys[row] not in _features]:
                outputs = predict_in_batches(function, X[missing], row_size)
                for row, output in zip(missing, outputs, strict=True):
                    _features[keys[row]] = output.copy()
            result[rows] = [_features[keys[row]] for row in rows]
            for oldest in list(_features)[: -min(cache_size, MAX_CACHED_ROWS)]:
                del _features[oldest]
    return result
