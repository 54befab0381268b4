"""A fold's codes and split in a small file, from which its scores can be computed again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..utils.files import atomic_write
from .classifiers import CLASSIFIERS, fit_predict_classifiers, make_paper_classifiers
from .splits import Split
from .store import Fold


def write_codes(folds: Sequence[Fold], path: str | Path) -> None:
    """Write the results of several `ClassifierSuite` estimators on one split.

    Parameters
    ----------
    folds : sequence of Fold
        One for each feature set. Codes are stored in float16. The original features have no
        codes, so their classifiers' predictions are stored instead.
    path : path
        The `.npz` file to write.
    """
    first = folds[0]
    arrays: dict[str, Any] = {"names": [fold.name for fold in folds], "number": first.number}
    arrays |= {"y": first.y} | first.split._asdict()
    for fold in folds:
        if "codes" not in fold.arrays:
            arrays |= {f"{fold.name}.{name}": fold[name] for name in CLASSIFIERS}
        elif np.abs(fold["codes"]).max() <= np.finfo("float16").max:
            arrays[f"{fold.name}.codes"] = fold["codes"].astype("float16")
        else:
            raise InputError(f"The codes of {fold.name}, fold {fold.number}, overflow float16.")
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def refit_classifiers(path: str | Path) -> list[Fold]:
    """Fit the paper's four classifiers on recorded codes. No network is trained.

    Parameters
    ----------
    path : path
        A file written by `write_codes`.

    Returns
    -------
    list of Fold
        One for each feature set, for `score_folds`.
    """
    with np.load(path) as file:
        arrays = dict(file)
    train, val, test, y = (arrays[name] for name in ("train", "val", "test", "y"))
    split, folds = Split(train, val, test, int(arrays["repeat"]), int(arrays["seed"])), []
    for name in arrays["names"].tolist():
        prefix = f"{name}."
        outputs = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
        if "codes" in outputs:
            classifiers = make_paper_classifiers(split.seed)
            outputs |= fit_predict_classifiers(classifiers, outputs["codes"], y, split)
        folds.append(Fold(name, int(arrays["number"]), split, y, {}, outputs, name))
    return folds
