"""A fitted estimator as one zip file of versioned JSON and plain arrays, with no code."""

import json
import zipfile
import zlib
from functools import partial
from importlib import import_module
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ..errors import InputError
from ..utils.files import atomic_write
from ..utils.memory import require_memory
from ..utils.notices import notify

FORMAT = 3
# The only classes that a file can name, by module. They are imported when a file is loaded,
# because the estimators import this module in order to save themselves.
CLASS_NAMES = {
    ".paper": ["Autoencoder", "PaperSlicer"],
    ".slicer": ["Slicer"],
    ".improved": ["ImprovedSlicer"],
    ".dual_loss": ["DualLossAutoencoder", "ImprovedDualLoss"],
    ".preprocessing": ["ColumnEncoder"],
    ".logistic": ["LogisticClassifier"],
    ".predictor": ["Predictor"],
    ".migrations": ["Blend", "BlendPart", "Uncalibrated"],
    "..data.options": ["ReadOptions"],
    "..data.schema": ["InputSchema"],
}
_MODULES = {name: module for module, names in CLASS_NAMES.items() for name in names}
_METADATA_FILE = "slicer_ae.json"
# A corrupt header can also claim encryption or an unknown compression, which are RuntimeErrors.
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_CONTENT_ERRORS = (LookupError, TypeError, ValueError, AttributeError, SyntaxError, TokenError)


def save(estimator: Any, path: str | Path) -> None:
    """Write a fitted estimator atomically, with a notice if it holds images' features.

    Parameters
    ----------
    estimator : object
        An estimator of this library.
    path : str or Path
    """
    with atomic_write(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        metadata = {"format": FORMAT, "model": _serialize(estimator, archive)}
        archive.writestr(_METADATA_FILE, json.dumps(metadata))
    parts = [estimator, *getattr(estimator, "parts_", {}).values()]
    if image_count := sum(getattr(part, "n_landmarks_", 0) for part in parts):
        notify(
            f"{Path(path).name} holds pooled features of {image_count} training images, from which "
            "a blurred likeness can be reconstructed. Share it only as you would share those."
        )


def load(path: str | Path) -> Any:
    """Open an estimator that this release or an earlier one saved.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    estimator
        Fitted, and migrated to the current format.

    Raises
    ------
    InputError
        If the file is absent, damaged or from a newer release.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            require_memory(2 * size, f"Opening {path}", "Is it really a saved model?")
            metadata = json.loads(archive.read(_METADATA_FILE))
            if metadata["format"] > FORMAT:
                raise InputError(
                    f"{path} has format version {metadata['format']}, from a newer slicer-ae. "
                    f"This one reads up to {FORMAT}: upgrade it."
                )
            return _deserialize(metadata["model"], archive, metadata["format"])
    except InputError:
        raise
    except _ARCHIVE_ERRORS + _CONTENT_ERRORS as error:
        raise InputError(
            f"{path} is truncated, damaged or not a slicer-ae model ({error})."
        ) from error


def _import_class(name: str) -> type:
    return getattr(import_module(_MODULES[name], __package__), name)


def _serialize(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.random.RandomState):
        return None  # its state affects only a later fit
    if isinstance(value, list):
        return [_serialize(item, archive) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _serialize(list(value), archive)}
    if isinstance(value, dict):
        return {"dict": {key: _serialize(item, archive) for key, item in value.items()}}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": _serialize(value.tolist(), archive)}
        with archive.open(name := f"{len(archive.namelist())}.npy", "w", force_zip64=True) as file:
            np.save(file, value, allow_pickle=False)
        return {"array": name}
    name = type(value).__name__
    if name not in _MODULES or not type(value).__module__.startswith("slicer_ae."):
        raise InputError(f"A saved file holds no code, so it cannot hold a {name}. Use pickle.")
    # Of the private attributes that scikit-learn adds, only `set_output`'s dict is a setting.
    state = {k: v for k, v in value.__getstate__().items() if k[0] != "_" or isinstance(v, dict)}
    state.pop("out_of_fold_log_odds_", None)  # a saved model holds no training row's prediction
    return {"class": name, "state": _serialize(state, archive)}


def _deserialize(value: Any, archive: zipfile.ZipFile, version: int) -> Any:
    deserialize = partial(_deserialize, archive=archive, version=version)
    match value:
        case list():
            return [deserialize(item) for item in value]
        case {"tuple": items}:
            return tuple(deserialize(items))
        case {"dict": items}:
            return {key: deserialize(item) for key, item in items.items()}
        case {"objects": items}:
            return np.array(deserialize(items), dtype=object)
        case {"array": name}:
            with archive.open(name) as file:
                return np.load(file, allow_pickle=False)
        case {"class": name, "state": state}:
            migrations, state = import_module(".migrations", __package__), deserialize(state)
            # Settings that are newer than the file keep their defaults.
            instance = _import_class(migrations.resolve_class_name(name, state, version))()
            vars(instance).update(state)
            migrations.migrate(instance, version)
            return instance
    return value
