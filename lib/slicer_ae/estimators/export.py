"""Export of a fitted encoder as stock Keras layers, which load without this package."""

from typing import Any

import numpy as np

from ..backend import keras, ops
from ..errors import InputError, format_list
from ..layers import DownBlock


def export_encoder(encoder: keras.Model, columns: Any, shape: tuple[int, ...]) -> keras.Model:
    """Copy an encoder, with its preprocessing in front and each `DownBlock` inlined.

    Parameters
    ----------
    encoder : keras.Model
        The fitted encoder.
    columns : ColumnEncoder or None
        The fitted preprocessing of a table, or None for images.
    shape : tuple of int
        The shape of one image before padding. It is unused for a table.

    Returns
    -------
    keras.Model
        Maps raw inputs to codes, and shares no weights with `encoder`.

    Raises
    ------
    InputError
        If the table has categorical columns.
    """
    inputs = keras.Input((len(columns.names_),) if columns else shape)
    if columns:
        x = _preprocess_table(inputs, columns)
    else:
        x = _preprocess_images(inputs, encoder.input_shape)
        x = ops.concatenate([x, x[:1, :]])  # oneDNN convolves a batch of one 500 times more slowly
    for layer in encoder.layers if isinstance(encoder, keras.Sequential) else [encoder]:
        x = layer.call(x) if isinstance(layer, DownBlock) else layer(x)
    model = keras.Model(inputs, x if columns else x[:-1, :], name="encoder")
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    return copy


def _preprocess_images(x: Any, padded_shape: tuple[int, ...]) -> Any:
    """Scale images to [0, 1], and pad them to `padded_shape` by repeating the last pixels."""
    height, width = x.shape[1:3]
    x = keras.layers.Reshape((height, width, padded_shape[3]))(x)
    # Keras casts uint8 inputs to float, so only the maximum distinguishes them from [0, 1].
    x = ops.where(ops.max(x, (1, 2, 3), keepdims=True) > 1, x / 255, x)
    for axis, size in enumerate([height, width], start=1):
        if padded_shape[axis] > size:
            x = ops.take(x, np.minimum(np.arange(padded_shape[axis]), size - 1).tolist(), axis=axis)
    return x


def _preprocess_table(x: Any, columns: Any) -> Any:
    """Impute missing values and scale the columns, as the fitted `columns` encoder does."""
    levels_by_name = zip(columns.names_, columns.levels_, strict=True)
    if categorical := [name for name, levels in levels_by_name if levels]:
        raise InputError(
            f"A Keras model takes only numbers, and {format_list(categorical)} held categories. "
            "Fit on pandas.get_dummies of the table, or use save and slicer_ae.load."
        )
    scale, offset, fill = (a.tolist() for a in (columns.scale_, columns.offset_, columns.fill_))
    x = ops.where(ops.isnan(x), keras.layers.Rescaling(0, fill)(ops.zeros_like(x)), x)
    return keras.layers.Normalization(mean=offset, variance=np.square(scale).tolist())(x)
