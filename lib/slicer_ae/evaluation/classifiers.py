"""Table 2's four classifiers, on learned codes or on the original features."""

from typing import Any
from weakref import finalize

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.base import BaseEstimator
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from ..estimators.preprocessing import ColumnEncoder
from ..estimators.validation import take_rows
from .fold import Arrays, Data, run_fold
from .splits import Split

CLASSIFIERS = ("DT", "GP", "kNN", "SVM")
_embeddings: dict[int, np.ndarray] = {}  # by the id of a read-only array of images


def make_paper_classifiers(seed: int = 0) -> dict[str, Any]:
    """Return the four classifiers, with scikit-learn's defaults but for Table 3's depth and k."""
    return {
        "DT": DecisionTreeClassifier(max_depth=10, random_state=seed),
        "GP": GaussianProcessClassifier(),
        "kNN": KNeighborsClassifier(5),
        "SVM": SVC(),
    }


def make_scaled_gp(train_codes: np.ndarray) -> GaussianProcessClassifier:
    """Return a Gaussian process whose length scale is the rows' median distance instead of 1."""
    length_scale = np.median(pdist(train_codes[:: len(train_codes) // 1000 + 1])) or 1.0
    return GaussianProcessClassifier(RBF(length_scale), optimizer=None)


def fit_predict_classifiers(
    classifiers: dict[str, Any], codes: np.ndarray, y: np.ndarray, split: Split
) -> Arrays:
    """Fit each classifier on the training rows, and return its predictions for the test rows."""
    train, test = codes[split.train].astype(float), codes[split.test].astype(float)
    return {name: c.fit(train, y[split.train]).predict(test) for name, c in classifiers.items()}


class ClassifierSuite(BaseEstimator):
    """A feature learner followed by each of the paper's four classifiers.

    Parameters
    ----------
    features : transformer, optional
        Learns the codes from each fold's training rows. With None, the classifiers get the input
        itself: a table encoded, imputed and standardized, as `Slicer` prepares it, or the pixels
        of images, divided by 255 if they are uint8.
    """

    def __init__(self, features: Any = None) -> None:
        self.features = features

    def run_fold(self, data: Data, split: Split) -> Arrays:
        """Run one fold.

        Parameters
        ----------
        data : Data
            All rows.
        split : Split
            The rows to train, validate and test on.

        Returns
        -------
        dict of arrays
            Each classifier's predictions for the test rows, and the feature learner's outputs.
        """
        classifiers, outputs = make_paper_classifiers(split.seed), {}
        if self.features is not None:
            outputs = run_fold(self.features, data, split)
            codes = outputs["codes"]
        elif data.X.ndim == 2:
            encoder = ColumnEncoder("standard").fit(take_rows(data.X, split.train))
            codes = encoder.transform(data.X)
        elif getattr(data.X, "dtype", None) == "uint8":
            return _classify_pixels(classifiers, data, split)
        else:
            codes = np.asarray(data.X).reshape(len(data.X), -1)
        return outputs | fit_predict_classifiers(classifiers, codes, data.y, split)


class PrecomputedFeatures(BaseEstimator):
    """Replaces a feature learner that has already run.

    Parameters
    ----------
    fold_outputs : dict of arrays
        What `run_fold` returned for it.
    """

    def __init__(self, fold_outputs: Arrays) -> None:
        self.fold_outputs = fold_outputs

    def run_fold(self, data: Data, split: Split) -> Arrays:
        """Return `fold_outputs`, whatever `data` and `split` are."""
        return self.fold_outputs


def _classify_pixels(classifiers: dict[str, Any], data: Data, split: Split) -> Arrays:
    """Compute `fit_predict_classifiers` on `data.X / 255`, in far less time and memory."""
    pixels = data.X.reshape(len(data.X), -1)
    tree = classifiers.pop("DT").fit(_to_column_major(pixels, split.train), data.y[split.train])
    # SVC's default gamma depends on the variance of the features, which the embedding changes.
    histogram = sum(np.bincount(pixels[row], minlength=256) for row in split.train)
    variance = np.cov(np.arange(256) / 255, fweights=histogram, ddof=0)
    classifiers["SVM"].set_params(gamma=1 / (pixels.shape[1] * variance) if variance else 1.0)
    outputs = fit_predict_classifiers(classifiers, compute_gram_embedding(data.X), data.y, split)
    return outputs | {"DT": tree.predict(_to_column_major(pixels, split.test))}


def _to_column_major(pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `pixels[rows] / 255` in Fortran order, in which a decision tree reads fastest."""
    table = np.empty((len(rows), pixels.shape[1]), "float32", order="F")
    for start in range(0, pixels.shape[1], 1024):
        table[:, start : start + 1024] = pixels[rows, start : start + 1024] / 255
    return table


def compute_gram_embedding(images: np.ndarray) -> np.ndarray:
    """Return at most n columns with the same pairwise distances as n uint8 `images` / 255.

    The embedding is an isometry, found from the Gram matrix, so it learns nothing from any row.
    For a read-only array, such as a worker's memory map, it is cached while the array exists.
    """
    pixels = images.reshape(len(images), -1)
    if pixels.shape[1] <= len(pixels):
        return pixels / 255
    if id(images) not in _embeddings:
        gram = np.zeros((len(pixels), len(pixels)))
        for start in range(0, pixels.shape[1], 1024):  # sums this short are exact in float32
            part = pixels[:, start : start + 1024].astype("float32") - 128
            gram += part @ part.T
        values, vectors = np.linalg.eigh(gram)
        _embeddings[id(images)] = vectors * np.sqrt(values.clip(0)) / 255
        finalize(images, _embeddings.pop, id(images), None)
    return _embeddings.pop(id(images)) if images.flags.writeable else _embeddings[id(images)]
