"""Converts models that an earlier release saved to the current format."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils import check_array, gen_batches

from ..data.options import ReadOptions
from ..data.schema import InputSchema
from ..errors import InputError
from .improved import ImprovedSlicer
from .paper import Autoencoder, PaperSlicer
from .predictor import Predictor
from .validation import check_images


def resolve_class_name(name: str, state: dict[str, Any], version: int) -> str:
    """Return the current name of the class that a file of format `version` names."""
    if version < 2 and name in {"WideSlicer", "KernelLSSVM", "ScoreFirst"}:
        return "BlendPart"
    if version < 2 and name == "Predictor":
        return "Uncalibrated"
    return "Blend" if version < 2 and "paper_" in state else name


def migrate(estimator: Any, version: int) -> None:
    """Update one deserialized object in place. The objects inside it are already migrated."""
    state = vars(estimator)
    if version < 2 and "classes_" in state:
        state["format_"], state["slope_"] = version, None
    if version < 2 and "parts_" in state:
        state["reading_"] = _infer_format2_reading(**state["parts_"])
    if version < 3 and "parts_" in state:
        state["reading_"] = _convert_reading(state["reading_"], state["parts_"].get("table"))
        for summary in state.get("summaries_", {}).values():
            summary["std"], summary["quantiles"] = summary.pop("spread"), summary.pop("usual")
    if version < 2 and "_n_features_out" in state:
        state["n_components_"] = state.pop("_n_features_out")
        if type(estimator).__name__ in {"Autoencoder", "Slicer"} and not state["columns_"]:
            state["weights_"] = _convert_weight_layout(estimator)
        if "follow_up_" in state:
            state["forecast_slope_"], state["forecast_shift_"] = 1.0, 0.0


def _infer_format2_reading(image: Any = None, table: Any = None) -> dict[str, Any]:
    """Format 1's readers scaled each image alone, and took `70 kg` or `.` for a category."""
    levels = dict(zip(table.columns_.names_, table.columns_.levels_, strict=True)) if table else {}
    reading: dict[str, Any] = {
        "answers": {"text": [name for name in levels if levels[name]], "scale": "each"},
        "units": {},
        "misread": [name for name in levels if any(map(_is_misread, [name, *levels[name]]))],
        "only_plain": image is not None,
    }
    if image is not None:
        reading["size"] = list(getattr(image, "paper_", image).input_shape_[:2])
    return reading


def _convert_reading(reading: dict[str, Any], table_model: Any) -> InputSchema:
    """Format 2 kept a dict, declared no inputs, and took a patient's first row in file order."""
    options = dict(reading.get("answers", {}))
    categorical_columns = tuple(options.pop("text", ()))
    if options.get("visits") == "first":
        options["visits"] = "first:row"
    encoder = None if table_model is None else getattr(table_model, "paper_", table_model).columns_
    return InputSchema(
        ReadOptions(**options, inputs=["none"] if encoder is None else encoder.names_),
        image_shape=tuple(reading["size"]) if "size" in reading else None,
        scale=options.get("scale"),
        units=reading.get("units", {}),
        categorical_columns=categorical_columns,
        matches_format1_pixels=reading.get("plain", True),
        requires_format1_pixels=reading.get("only_plain", False),
        misread_columns=tuple(reading.get("misread", ())),
        has_undeclared_join=options.get("patient") is None,
    )


def _is_misread(text: str) -> bool:
    """Detect a missing-value marker, or UTF-8 that was decoded as Windows-1252."""
    pairs = zip(text.lower(), text[1:], strict=False)
    is_garbled = any(a in "âãîï" and b > "\x7f" and not "à" <= b <= "ÿ" for a, b in pairs)
    return is_garbled or text == "." or (text[:1] == "#" and text[-1] in "!?")


def _convert_weight_layout(estimator: Autoencoder) -> list[np.ndarray]:
    """Format 1 kept a block's kernels together, and a deconvolution's as a convolution's."""
    old, new = list(estimator.weights_), []

    def pop_weights(count: int) -> list[np.ndarray]:
        return [old.pop(0) for _ in range(count)]

    def convert_blocks(is_up: bool) -> list[np.ndarray]:
        weights = []
        while old and old[0].shape[:2] == (3, 3) and old[0].ndim == 4:
            first, shortcut, second, first_bias, shortcut_bias, second_bias = pop_weights(6)
            last = [old.pop(0)[None, None], old.pop(0)] if old[0].ndim == 2 else []
            if is_up:
                first, second = first.swapaxes(2, 3), second[::-1, ::-1].swapaxes(2, 3)
            weights += [*pop_weights(4), first, first_bias, *pop_weights(4), second, second_bias]
            weights += [shortcut, shortcut_bias, *last]
        return weights

    new += pop_weights(
        3 if isinstance(estimator, PaperSlicer) else 1
    )  # μ, ζ and the first convolution
    new += convert_blocks(is_up=False) + pop_weights(4) + convert_blocks(is_up=True)
    return new + old


class _PredictionOnly:
    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """Raise an `InputError`: the code that trained this model no longer exists."""
        raise InputError(
            "A model from version 0.1 only predicts. To train, create a new estimator."
        )


class Uncalibrated(_PredictionOnly, Predictor):
    """Version 0.1's predictor, which multiplied the odds of its parts."""

    def score_part(self, name: str, inputs: Any) -> np.ndarray:
        """Return the probabilities of the part `name`, of shape (n_rows, n_classes)."""
        if name == "table":
            return super().score_part(name, inputs)
        scores = self.parts_[name].decision_function(inputs)
        # Least squares against ±1 estimates 2p − 1.
        p = ((np.c_[-scores, scores] if scores.ndim == 1 else scores) + 1) / 2
        return p.clip(self.prior_ / 50, 1)

    def combine_scores(self, scores: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return uncalibrated probabilities, of shape (n_rows, n_classes)."""
        joint = self.prior_
        for p in scores.values():
            joint = joint * p / self.prior_
        return joint / joint.sum(axis=1, keepdims=True)


class BlendPart(BaseEstimator):
    """The saved numbers of one part of a `Blend`."""


class Blend(_PredictionOnly, ImprovedSlicer):
    """Version 0.1's `Slicer.improved()`, as far as it predicts: the mean of three models' scores.

    They are the paper's network, a wider one, and a kernel LSSVM on HOG, which counts twice.
    """

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the mean score of each row: one column for each class, or 1-D for two."""
        scores = self._compute_scores(X, np.asarray(self.paper_.transform(X)))
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Reconstruct inputs from codes of shape (n_rows, n_components)."""
        axes = self.axes_
        scores, rest = np.split(check_array(X), [self.head_.shape[1]], axis=1)
        explained = scores @ axes.explained_[:-1] + axes.explained_[-1]
        return self.paper_.inverse_transform(explained + rest @ axes.components_.T / axes.scale_)

    @property
    def coef_(self) -> np.ndarray:
        """The head's weights. The first components of a code are its scores."""
        return np.eye(self.head_.shape[1], self.n_components_)

    @property
    def intercept_(self) -> np.ndarray:
        """The head's bias, which is zero."""
        return np.zeros(self.head_.shape[1])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of each component."""
        return np.array([f"improvedslicer{n}" for n in range(self.n_components_)], dtype=object)

    def to_keras(self) -> Any:
        """Raise an `InputError`: a blend is not a single network."""
        raise InputError("This model from version 0.1 is more than a network. Train a new one.")

    def _encode(self, X: Any) -> np.ndarray:
        codes, axes = np.asarray(self.paper_.transform(X)), self.axes_
        scores = self._compute_scores(X, codes)
        rest = codes - scores @ axes.explained_[:-1] - axes.explained_[-1]
        return np.c_[scores, axes.scale_ * rest @ axes.components_].astype("float32")

    def _compute_scores(self, X: Any, codes: np.ndarray) -> np.ndarray:
        from ..training import predict_in_batches

        paper = codes @ self.head_[:-1] + self.head_[-1]
        if not self.others_:  # a table
            return paper
        wide = predict_in_batches(self.wide_, self.paper_._preprocess_inputs(X))
        return (paper + wide + 2 * _compute_hog_scores(self.others_["hog"], check_images(X))) / 4

    @cached_property
    def wide_(self) -> Any:
        """The wider network's encoder and head."""
        from ..backend import keras
        from ..training import seed_scope

        layers, shape = keras.layers, self.paper_._network_shape()
        with seed_scope(0):
            steps = [keras.Input(shape), layers.AveragePooling2D(max(1, min(shape[:2]) // 128))]
            steps += [layers.LayerNormalization((1, 2, 3), 1e-5, center=False, scale=False)]
            steps += [layers.Conv2D(16, 5, 2, "same", use_bias=False)]
            for filters in (32, 32, 64):
                steps += [layers.BatchNormalization(), layers.ReLU()]
                steps += [layers.Conv2D(filters, 3, padding="same", use_bias=False)]
                steps += [layers.MaxPooling2D(padding="same")]
            steps += [layers.BatchNormalization(), layers.ReLU(), layers.Flatten()]
            steps += [layers.Dense(self.n_components_), layers.Dense(self.head_.shape[1])]
            network = keras.Sequential(steps)
        saved = self.others_["wide"].weights_  # μ, ζ, encoder, decoder (2), head (2)
        network.set_weights(saved[2:-4] + saved[-2:])
        return network

    def __sklearn_is_fitted__(self) -> bool:
        return "axes_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "wide_"}


def _compute_hog_scores(classifier: Any, X: np.ndarray) -> np.ndarray:
    from skimage.feature import hog
    from skimage.transform import resize

    side, scale, scores = 8 * classifier.cells, 255 if X.dtype == "uint8" else 1, []
    for rows in gen_batches(len(X), 1024):
        greys = (image.reshape(*image.shape[:2], -1).mean(axis=2) / scale for image in X[rows])
        squares = (g if g.shape == (side, side) else resize(g, (side, side)) for g in greys)
        edges = np.array([hog(square, 8, (8, 8), (2, 2)) for square in squares], float)
        kernel = rbf_kernel(edges, classifier.rows_.astype(float), gamma=1 / classifier.width_)
        scores.append(kernel @ classifier.dual_coef_ + classifier.intercept_)
    return np.concatenate(scores)
