"""The named sets of X-rays."""

from functools import cache

import numpy as np
import pandas as pd

from .builders import build_dataset
from .covidgr import fetch_covidgr
from .download import fetch_file, get_data_directory
from .phantoms import make_phantoms
from .xray_set import XraySet

XRAY_SET_NAMES = ("phantoms", "covidgr", "pneumoniamnist", "nih-pneumonia", "kermany-pneumonia")
MEDMNIST_URL = "https://zenodo.org/records/10519652/files/"
MEDMNIST_MD5 = {
    28: "28209eda62fecd6e6a2d98b1501bb15f",
    64: "8f4eceb4ccffa70c672198ea285246c6",
    128: "05b46931834c231683c68f40c47b2971",
    224: "d6a3c71de1b945ea11211b03746c1fe1",
}
_get_phantoms = cache(make_phantoms)  # generating them takes over a second


def fetch_xray_set(name: str, size: int) -> XraySet:
    """Find, download or generate a named set.

    Parameters
    ----------
    name : str
        One of `XRAY_SET_NAMES`.
    size : int
        The side in pixels that is needed. It selects among PneumoniaMNIST's files.

    Returns
    -------
    XraySet
    """
    if name == "phantoms":
        return _get_phantoms()
    if name == "covidgr":
        return fetch_covidgr()
    if name == "pneumoniamnist":
        return _fetch_pneumoniamnist(size)
    # The Kermany subset has one image of each patient, so a file's name identifies the patient.
    patient = "patient" if name == "nih-pneumonia" else "{patient}"
    return XraySet(name, patient, directory=build_dataset(name))


def _fetch_pneumoniamnist(size: int) -> XraySet:
    """Pool all three subsets of the smallest file whose images have a side of at least `size`."""
    side = min((side for side in MEDMNIST_MD5 if side >= size), default=224)
    name = "pneumoniamnist.npz" if side == 28 else f"pneumoniamnist_{side}.npz"
    directory = get_data_directory() / "pneumoniamnist"
    with np.load(fetch_file(MEDMNIST_URL, name, directory, MEDMNIST_MD5[side])) as arrays:
        X, y = (
            np.concatenate([arrays[f"{subset}_{kind}"] for subset in ("train", "val", "test")])
            for kind in ("images", "labels")
        )
    labels = np.where(y.ravel(), "pneumonia", "normal")
    meta = pd.DataFrame({"file": [f"#{index}" for index in range(len(X))], "label": labels})
    return XraySet("PneumoniaMNIST", "none", meta, X=X)
