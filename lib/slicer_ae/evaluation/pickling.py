"""Pickles a user's code by value, so that a worker runs it exactly as this process has it."""

import functools
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..errors import InputError
from ..utils.snapshots import is_installed

_LRU_CACHE_TYPE = type(functools.cache(len))
_import_times: dict[str, float] = {}  # for each user module of a worker, when its task began


def pickle_for_worker(value: Any) -> bytes:
    """Pickle `value`. A worker might otherwise hold, or import, another version of its modules."""
    with io.BytesIO() as buffer:
        pickler = _Pickler(buffer)
        try:
            pickler.dump(value)
        except (TypeError, AttributeError, cloudpickle.pickle.PicklingError) as error:
            raise InputError(
                f"An estimator cannot be sent to the worker processes: {error}. Create that "
                "object inside a method, instead of in a global variable or a parameter."
            ) from error
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
        return buffer.getvalue()


@contextmanager
def track_user_modules() -> Iterator[None]:
    """Unload the user's modules that earlier tasks imported, if any of their files has changed.

    A module that is imported inside a function is not pickled, so the worker imports it itself.
    """
    start_time = time.time() - 0.02  # file times lag behind the clock
    paths = {name: getattr(sys.modules.get(name), "__file__", "") for name in _import_times}
    if any(
        not os.path.exists(path) or os.path.getctime(path) >= _import_times[name]
        for name, path in paths.items()
    ):
        for name in paths:
            sys.modules.pop(name, None)
        _import_times.clear()
    invalidate_caches()
    previous_names = set(sys.modules)
    try:
        yield
    finally:
        new_names = filter(_is_user_module, set(sys.modules) - previous_names)
        _import_times.update(dict.fromkeys(new_names, start_time))


class _Pickler(cloudpickle.Pickler):
    """Also rebuilds the decorated functions that cloudpickle can only refer to by name."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            self._register(value.__name__ if isinstance(value, ModuleType) else value.__module__)
        if isinstance(value, _LRU_CACHE_TYPE) and _is_user_module(value.__module__):
            return _rebuild_lru_cache, (value.__wrapped__, value.cache_parameters())
        tf = sys.modules.get("tensorflow")
        if tf and isinstance(value, tf.types.experimental.PolymorphicFunction):
            options = value.input_signature, value._jit_compile
            return _rebuild_tf_function, (value.python_function, *options)
        return super().reducer_override(value)

    def _register(self, module_name: str) -> None:
        is_registered = module_name in cloudpickle.list_registry_pickle_by_value()
        if module_name != "__main__" and not is_registered and _is_user_module(module_name):
            cloudpickle.register_pickle_by_value(module := sys.modules[module_name])
            self.registered.append(module)


def _is_user_module(name: str) -> bool:
    path = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or bool(path and path.endswith(".py") and not is_installed(path))


def _rebuild_lru_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _rebuild_tf_function(function: Any, input_signature: Any, jit_compile: bool | None) -> Any:
    import tensorflow as tf

    return tf.function(function, input_signature, jit_compile=jit_compile)
