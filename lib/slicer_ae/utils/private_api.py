"""The private names of other libraries that this one uses.

Each has a test, and pyproject.toml limits those libraries to the tested versions.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from unittest.mock import patch

_BUILD_LOCK = RLock()


@contextmanager
def seed_scope(seed: int) -> Iterator[None]:
    """Seed new Keras layers from a private generator, and reset the layer name counters.

    It holds a process-wide lock, so other threads' random numbers do not affect the weights.
    """
    from keras.src.backend.common import global_state
    from keras.src.random import seed_generator

    # Keras takes its seeds from Python's shared generator, which Dask's own threads also use.
    with _BUILD_LOCK, patch.object(seed_generator, "python_random", random.Random(seed)):
        name_counters = global_state.get_global_attribute("object_name_uids")
        # TensorFlow permanently caches an op kernel under each new name, so names are reused.
        global_state.set_global_attribute("object_name_uids", None)
        try:
            yield
        finally:
            global_state.set_global_attribute("object_name_uids", name_counters)


def increase_loky_leak_threshold() -> None:
    """Set loky's leak threshold to 4 GB, so that importing Keras does not restart a worker."""
    from joblib.externals.loky import process_executor

    process_executor._MAX_MEMORY_LEAK_SIZE = 4_000_000_000
