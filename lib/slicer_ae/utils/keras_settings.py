"""Reads and validates Keras's global settings, without importing Keras."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import InputError

BACKENDS = ("tensorflow", "jax")


def _read_keras_settings() -> dict[str, Any]:
    """Return the settings that Keras has, or will have once it is imported."""
    if keras := sys.modules.get("keras"):
        names = ("backend", "image_data_format", "floatx")
        settings = {name: getattr(keras.config, name)() for name in names}
        return settings | {"policy": keras.config.dtype_policy().name}
    path = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError):  # Keras also ignores an unreadable file
        settings = {}
    backend = os.environ.get("KERAS_BACKEND") or settings.get("backend", "tensorflow")
    return settings | {"backend": backend}


def get_backend() -> str:
    """Return the name of Keras's backend, which must be supported and installed."""
    backend = _read_keras_settings()["backend"]
    if backend not in BACKENDS or not find_spec(backend):
        raise InputError(
            f"Keras's backend is {backend}, which is "
            f"{'not installed' if backend in BACKENDS else 'not supported'}. Set "
            "KERAS_BACKEND to " + " or ".join(name for name in BACKENDS if name != backend)
        )
    return backend


def validate_keras_settings() -> None:
    """Raise an `InputError` if Keras's data format or data types do not suit these networks."""
    settings = _read_keras_settings()
    for name, required in {"image_data_format": "channels_last", "floatx": "float32"}.items():
        if settings.get(name, required) != required:
            raise InputError(
                f"Keras's {name} is {settings[name]}, and these networks need {required}. "
                f"Correct ~/.keras/keras.json, or call keras.config.set_{name}('{required}')."
            )
    if settings.get("policy", "float32") != "float32":
        raise InputError(
            f"Keras's dtype policy is {settings['policy']}. Call keras.config.set_dtype_policy("
            "'float32'). For half precision on a GPU, set SLICER_AE_PRECISION=bfloat16."
        )
