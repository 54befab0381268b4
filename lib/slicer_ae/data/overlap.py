"""Which external records may also be among those that a model was trained on."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from ..errors import InputError
from .cells import IMAGE, normalize_ids
from .decoding import decode_files
from .duplicates import find_duplicate_images, make_thumbnails
from .options import ReadOptions
from .rows import Rows
from .tables import read_table


def find_overlap(rows: Rows, manifest_path: str | Path, scale: str | None = None) -> pd.DataFrame:
    """Compare rows with a training manifest.

    Parameters
    ----------
    rows : Rows
    manifest_path : str or Path
    scale : str, optional
        The scale of the training images.

    Returns
    -------
    DataFrame
        The boolean column `same id` if both have ids, and `same picture` if any training file
        still exists.
    """
    training = _read_manifest(manifest_path)
    overlap = pd.DataFrame(index=rows.names.index)
    if "patient" in rows.names and training["patient"].count():
        training_ids = normalize_ids(training["patient"]).dropna()
        overlap["same id"] = normalize_ids(rows.names["patient"]).isin(training_ids)
    directory, files = Path(manifest_path).parent, list(training.get("file", []))
    files = [file for file in files if (directory / file).is_file()]
    if IMAGE in rows.X and files:
        new = np.stack(rows.X[IMAGE].tolist())
        X = np.concatenate([decode_files(directory, files, new.shape[1:], scale).X, new])
        first = find_duplicate_images(X, [make_thumbnails(Image.fromarray(x)) for x in X])
        overlap["same picture"] = first[len(files) :] < len(files)
    return overlap


def count_absent_files(manifest_path: str | Path) -> int:
    """Return how many images of a training manifest no longer exist, and so cannot be compared."""
    directory = Path(manifest_path).parent
    files = _read_manifest(manifest_path).get("file", [])
    return sum(not (directory / file).is_file() for file in files)


def _read_manifest(path: str | Path) -> pd.DataFrame:
    training = read_table(path, ReadOptions(), ["patient", "file"]).frame
    if "patient" not in training:
        raise InputError(f"{path} is not the tables/manifest.csv of notebook 12 or check.")
    return training
