"""Eq. 2 in closed form, in the feature space of an RBF kernel."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics import euclidean_distances
from sklearn.utils import check_array, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted

from .validation import Classifier, encode_labels, encode_one_hot, find_classes, select_classes


class KernelLSSVM(Classifier, BaseEstimator):
    """Suykens and Vandewalle's least-squares SVM, with the RBF kernel exp(−‖x − x′‖² / s).

    Parameters
    ----------
    ridge : float, default=0.1
        The L2 penalty, which is μ/ζ in Eq. 2.
    bandwidth : float, default=1.0
        s, as a multiple of the median squared distance between landmarks (the median heuristic).
    max_landmarks : int, default=2000
        Up to this many training rows the solution is exact. Beyond it, the Nyström approximation
        uses this many random rows as landmarks, and the cost grows linearly.
    random_state : int, RandomState or None, default=None
        Seeds the choice of landmarks.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    feature_map_ : Nystroem
        The fitted kernel feature map.
    landmark_indices_ : ndarray of shape (n_landmarks,)
        The training row of each of `feature_map_.components_`.
    coef_, intercept_ : ndarray of shapes (n_scores, n_landmarks) and (n_scores,)
        The linear model on the kernel features. Two classes have one score.
    """

    def __init__(
        self,
        ridge: float = 0.1,
        bandwidth: float = 1.0,
        max_landmarks: int = 2000,
        random_state: Any = None,
    ) -> None:
        self.ridge = ridge
        self.bandwidth = bandwidth
        self.max_landmarks = max_landmarks
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Training rows, which are flattened.
        y : array-like of shape (n_samples,)
            Class labels. A row labelled None or NaN can only be a landmark.

        Returns
        -------
        self
        """
        self.fit_kernel_features(X, y)
        return self

    def fit_kernel_features(self, X: Any, y: Any) -> np.ndarray:
        """Fit the classifier, and return the training rows' kernel features.

        Parameters
        ----------
        X, y : array-like
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_landmarks)
            `compute_kernel_features(X)`.
        """
        X = _flatten_rows(X)
        self.classes_ = find_classes(X, y)
        class_indices = encode_labels(y, self.classes_)
        permutation = check_random_state(self.random_state).permutation(len(X))
        indices = np.sort(permutation[: self.max_landmarks])
        landmarks = X[indices].astype(float)
        distances = euclidean_distances(landmarks, squared=True)
        nonzero = distances[distances > 1e-9 * distances.max()]  # excludes duplicate rows
        gamma = 1 / (self.bandwidth * (np.median(nonzero) if nonzero.size else 1.0))
        self.feature_map_ = Nystroem(gamma=gamma, n_components=len(landmarks), random_state=0)
        self.landmark_indices_ = indices[self.feature_map_.fit(landmarks).component_indices_]
        features, is_labelled = self.compute_kernel_features(X), class_indices >= 0
        signs = 2.0 * encode_one_hot(class_indices[is_labelled], len(self.classes_)) - 1
        head = Ridge(self.ridge, copy_X=False).fit(features[is_labelled], signs)
        self.coef_, self.intercept_ = np.atleast_2d(head.coef_), np.atleast_1d(head.intercept_)
        return features

    def compute_kernel_features(self, X: Any) -> np.ndarray:
        """Map rows to features whose dot products approximate the kernel.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows like those given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_landmarks)
            The features, in which the scores are linear.
        """
        X = _flatten_rows(X)
        features = np.empty((len(X), self.feature_map_.n_components))
        for batch in gen_batches(len(X), 2048):
            features[batch] = self.feature_map_.transform(X[batch].astype(float))
        return features

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the class scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows like those given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, one score that is positive for `classes_[1]`.
        """
        check_is_fitted(self)
        scores = self.compute_kernel_features(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class with the highest score.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Rows like those given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        return select_classes(self.decision_function(X), self.classes_)


def _flatten_rows(X: Any) -> np.ndarray:
    X = check_array(X, allow_nd=True)
    return X.reshape(len(X), -1)
