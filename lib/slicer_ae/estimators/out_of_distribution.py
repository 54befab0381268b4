"""A record's distance from the training data, and its quantiles among held-out patients."""

from typing import Any

import numpy as np
from sklearn.metrics import euclidean_distances

from .validation import encode_groups

NEIGHBOR_COUNT = 5
# A predictor flags 5% of held-out patients: with two parts, each takes half of that.
QUANTILES = (0.95, 0.975)


def compute_neighbor_distance(
    rows: np.ndarray, landmarks: np.ndarray, hidden: Any = False
) -> np.ndarray:
    """Compute each row's mean distance to its nearest landmarks.

    Parameters
    ----------
    rows : ndarray of shape (n_rows, n_features)
    landmarks : ndarray of shape (n_landmarks, n_features)
    hidden : bool or ndarray of shape (n_rows, n_landmarks), default=False
        The pairs to ignore.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    distances = np.where(hidden, np.inf, euclidean_distances(rows, landmarks))
    nearest = np.sort(distances, axis=1)[:, :NEIGHBOR_COUNT]
    return np.ma.masked_invalid(nearest).mean(axis=1).filled(0)


def compute_distance_quantiles(landmarks: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Compute `QUANTILES` of the landmarks' distances to the landmarks of other groups.

    Parameters
    ----------
    landmarks : ndarray of shape (n_landmarks, n_features)
    groups : ndarray of shape (n_landmarks,)

    Returns
    -------
    ndarray of shape (2,)
    """
    return np.quantile(
        compute_neighbor_distance(landmarks, landmarks, groups[:, None] == groups), QUANTILES
    )


def summarize_distribution(matrix: np.ndarray, groups: Any) -> dict[str, np.ndarray]:
    """Summarize training rows for `compute_standardized_distance`.

    Parameters
    ----------
    matrix : ndarray of shape (n_rows, n_features)
    groups : array-like of shape (n_rows,) or None

    Returns
    -------
    dict
        Each column's `mean` and `std`, and the `quantiles` of held-out groups' distances.
    """
    folds = encode_groups(groups, len(matrix)) % 10
    held_out = [
        compute_standardized_distance(
            matrix[folds == n], _compute_moments(matrix[folds != n] if folds.any() else matrix)
        )
        for n in np.unique(folds)
    ]
    return _compute_moments(matrix) | {
        "quantiles": np.quantile(np.concatenate(held_out), QUANTILES)
    }


def compute_standardized_distance(matrix: np.ndarray, summary: dict[str, np.ndarray]) -> np.ndarray:
    """Compute each row's Euclidean distance from the mean, in standard deviations.

    Parameters
    ----------
    matrix : ndarray of shape (n_rows, n_features)
    summary : dict
        The result of `summarize_distribution`.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    return np.linalg.norm(standardize_features(matrix, summary), axis=1)


def standardize_features(matrix: np.ndarray, summary: dict[str, np.ndarray]) -> np.ndarray:
    """Return the z-scores of `matrix`, by a result of `summarize_distribution`."""
    return (matrix - summary["mean"]) / summary["std"]


def _compute_moments(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Clamp std to 0.15 × range, so that rare binary features do not dominate the distance."""
    value_range = np.ptp(matrix, axis=0)
    std = np.maximum(matrix.std(axis=0), 0.15 * np.where(value_range > 0, value_range, 1))
    return {"mean": matrix.mean(axis=0), "std": std}
