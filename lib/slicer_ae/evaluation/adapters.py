"""Lets ordinary scikit-learn transformers take the images and tables that Slicer takes."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import get_tags

from ..estimators.base import Network
from ..estimators.preprocessing import ColumnEncoder
from ..estimators.validation import is_images
from .classifiers import needs_encoding


class ImageFlattener(TransformerMixin, BaseEstimator):
    """Turns each image into a row of floats, with uint8 pixels divided by 255."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Return this transformer, which learns nothing from `X` or `y`."""
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return `X` with the shape (n_samples, n_pixels)."""
        return X.reshape(len(X), -1) / np.float32(255 if X.dtype == "uint8" else 1)


def adapt_transformer(transformer: Any, X: Any) -> Any:
    """Return `transformer`, behind a step that makes a matrix of `X` if it needs one."""
    first_step = transformer
    while isinstance(first_step, Pipeline):
        first_step = first_step.steps[0][1]
    if not isinstance(first_step, BaseEstimator) or isinstance(first_step, Network):
        return transformer
    if is_images(X) and not get_tags(first_step).input_tags.three_d_array:
        return make_pipeline(ImageFlattener(), transformer)
    takes_frames = isinstance(transformer, Pipeline | ColumnTransformer | ColumnEncoder)
    if needs_encoding(X) and not takes_frames:
        return make_pipeline(ColumnEncoder("standard"), transformer)
    return transformer
