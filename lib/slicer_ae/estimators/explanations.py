"""Explains a `Predictor`'s outputs by perturbing its inputs. It needs only the saved model."""

from collections.abc import Iterator, Sequence
from itertools import batched, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from . import out_of_distribution
from .predictor import Predictor, extract_features, select_modality

OCCLUSION_GRID_SIZE = 8
_MAX_BATCH_CELLS = 2_000_000


def predict_with_replacements(
    model: Predictor, X: pd.DataFrame, replacements: Sequence[tuple[str, Any]]
) -> Iterator[np.ndarray]:
    """Predict `X` once for each replacement of a column's values.

    Parameters
    ----------
    model : Predictor
    X : DataFrame
        The result of `model.prepare_rows`.
    replacements : sequence of (str, scalar or array)
        A column and its new values.

    Yields
    ------
    ndarray of shape (n_rows, n_classes)
    """
    scores, table = model.score_parts(X), select_modality(X, "table").reset_index(drop=True)
    for batch in batched(replacements, max(1, _MAX_BATCH_CELLS // table.size)):
        stacked = pd.concat([table] * len(batch), ignore_index=True)
        for name in {name for name, _ in batch}:
            blocks = [pd.Series(v, table.index) if n == name else table[name] for n, v in batch]
            stacked[name] = pd.concat(blocks, ignore_index=True)
        for block in np.split(model.score_part("table", stacked), len(batch)):
            yield model.combine_scores(scores | {"table": block})


def compute_column_contributions(
    model: Predictor, X: pd.DataFrame, class_index: int
) -> pd.DataFrame:
    """Compute how much each column raises the log-odds, relative to its typical training value.

    Parameters
    ----------
    model : Predictor
        It must have a table part.
    X : DataFrame
    class_index : int
        The class whose log-odds are explained.

    Returns
    -------
    DataFrame
        For each row and input column, the log-odds minus the log-odds with that column set to its
        training median or most frequent level.
    """
    X, encoder = model.prepare_rows(X), model.get_encoder()
    assert encoder is not None
    references = encoder.get_reference_values()
    actual = _to_class_log_odds(model.combine_scores(model.score_parts(X)), class_index)
    perturbed = predict_with_replacements(model, X, list(references.items()))
    changes = [actual - _to_class_log_odds(p, class_index) for p in perturbed]
    return pd.DataFrame(np.transpose(changes), X.index, list(references))


def compute_occlusion_maps(model: Predictor, X: pd.DataFrame, class_index: int) -> np.ndarray:
    """Compute how much each patch of each image raises the log-odds.

    Parameters
    ----------
    model : Predictor
        It must have an image part.
    X : DataFrame
    class_index : int
        The class whose log-odds are explained.

    Returns
    -------
    ndarray of shape (n_rows, 8, 8)
        The log-odds minus the log-odds with that patch set to the image's mean intensity.
    """
    X, size = model.prepare_rows(X), OCCLUSION_GRID_SIZE
    scores, maps = model.score_parts(X), []
    actual = _to_class_log_odds(model.combine_scores(scores), class_index)
    for index, image in enumerate(select_modality(X, "image")):
        patches = product(*(np.array_split(np.arange(side), size) for side in image.shape[:2]))
        occluded = np.repeat(image[None], size**2, axis=0)
        for copy, patch in zip(occluded, patches, strict=True):
            copy[np.ix_(*patch)] = image.mean()
        repeated = {name: values[[index] * size**2] for name, values in scores.items()}
        p = model.combine_scores(repeated | {"image": model.score_part("image", occluded)})
        maps.append(actual[index] - _to_class_log_odds(p, class_index))
    return np.reshape(maps, (len(X), size, size))


def find_unfamiliar_inputs(model: Predictor, X: pd.DataFrame) -> list[list[str]]:
    """Find the inputs that make each row unfamiliar.

    Parameters
    ----------
    model : Predictor
    X : DataFrame

    Returns
    -------
    list of list of str
        For each row, the fewest columns without which its distance would be within the cutoff,
        largest first, then "image" if its image is unfamiliar. It is empty for a familiar row.
    """
    X = model.prepare_rows(X)
    flags, inputs = model.flag_parts(X), [list[str]() for _ in range(len(X))]
    if encoder := model.get_encoder():
        summary = model.summaries_["table"]
        features = extract_features(model.parts_["table"], select_modality(X, "table"))
        widths = [len(levels) or 1 for levels in encoder.levels_]
        sources = [*np.repeat(encoder.names_, widths), *encoder.names_]
        squares = out_of_distribution.standardize_features(features, summary) ** 2
        by_column = pd.DataFrame(squares.T).groupby(np.array(sources)).sum()
        cutoff = summary["quantiles"][len(model.parts_) - 1]
        for index in np.flatnonzero(flags["table"]):
            ascending = by_column[index].sort_values()
            inputs[index] += list(ascending.index[ascending.cumsum() > cutoff**2][::-1])
    for index in np.flatnonzero(flags.get("image", [])):
        inputs[index].append("image")
    return inputs


def _to_class_log_odds(probabilities: np.ndarray, class_index: int) -> np.ndarray:
    return logit(probabilities[:, class_index].astype(float).clip(1e-12, 1 - 1e-12))
