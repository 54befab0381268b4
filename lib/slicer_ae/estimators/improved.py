"""Notebook 09's recipe: Slicer's losses, solved in closed form on pretrained features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import eigh
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.utils import check_consistent_length, gen_batches
from sklearn.utils.validation import check_is_fitted

from ..errors import InputError
from ..utils.memory import require_memory
from .calibration import cross_fit_scores, fit_slope
from .ignored_parameters import warn_ignored_parameters
from .kernel import KernelLSSVM
from .out_of_distribution import compute_distance_quantiles, compute_neighbor_distance
from .paper import PaperSlicer, Shape
from .validation import check_images, encode_groups, encode_one_hot, is_images

_AUGMENTATION_PARAMETERS = ("flip", "rotation")
_TRAINING_PARAMETERS = ("epochs", "batch_size", "learning_rate", *_AUGMENTATION_PARAMETERS)


@dataclass(eq=False, repr=False)
class ImprovedSlicer(PaperSlicer):
    """A Slicer with a pretrained encoder, whose code starts with the class scores.

    Images pass through three frozen stages of ResNet-18, Gaussian pooling on a 4×4 grid, and an
    RBF kernel. Eq. 2 is then kernel ridge regression, and the decoder is linear, so nothing is
    trained by gradient descent. A table has no pretrained network, and gets the paper's.

    Parameters
    ----------
    n_components : int, default=128
        The length of the code, which must hold one score per class (one for two classes).
    mu, zeta : float, default=0.01 and 0.1
        The weights in Eq. 2. On images only the ridge penalty `mu / zeta` matters.
    epochs, batch_size, learning_rate
        As for `Slicer`, on a table. On images, `fit` warns if they are not the defaults.
    flip, rotation
        Unused. `fit` warns if they are not the defaults.
    random_state : int, RandomState or None, default=None
        Seeds the choice of landmarks and the calibration folds, or a table's training.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    model_ : keras.Model
        The fitted networks. On images, `model_.encoder.layers` are the backbone and the head.
    slope_ : float or None
        The calibration slope from scores to log-odds, or None if it could not be estimated.
    n_landmarks_ : int
        On images, the number of training images whose features the kernel keeps: at most 2,000.
    pooling_std_ : float or None
        On images, the pooling windows' standard deviation, as a fraction of the image's side. It
        is None for box pooling, which models saved by version 0.1 use.
    usual_distance_ : ndarray of shape (2,)
        On images, the 95% and 97.5% quantiles of `distance` for held-out patients.
    """

    # Chosen by cross-validation on three X-ray sets: see notebook 09.
    POOLING_STD: ClassVar[float | None] = 0.15
    KERNEL_BANDWIDTH: ClassVar[float] = 0.7

    pooling_std_ = None

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Fit the encoder, the decoder and the calibration slope.

        Parameters
        ----------
        X : array-like of shape (n_samples, height, width[, channels]), or a table
            Images as uint8 or as floats in [0, 1], or rows of a DataFrame or 2-D array.
        y : array-like of shape (n_samples,)
            Class labels. None or NaN marks an unlabelled row.
        groups : array-like of shape (n_samples,), optional
            Patient ids. No internal split separates the rows of one patient.
        X_val, y_val : array-like, optional
            Validation data that selects the epoch for a table. Images have no epochs to select
            from, so it is accepted, as cross-validation passes it to every Slicer, and not used.

        Returns
        -------
        self

        Warns
        -----
        UserWarning
            Names each constructor parameter that is not at its default and has no effect on `X`.
        """
        if not is_images(X):
            warn_ignored_parameters(self, _AUGMENTATION_PARAMETERS, "a table is not augmented")
            super().fit(X, y, groups, X_val, y_val)
            self._move_scores_first(self._encode(X).astype(float))
            return self
        if type(self).compute_class_errors is not PaperSlicer.compute_class_errors:
            raise InputError(
                f"{type(self).__name__} overrides compute_class_errors, but on images it solves "
                "the LSSVM in closed form. Subclass Slicer to train another loss."
            )
        seed, X = self._start_fit(), check_images(X)
        check_consistent_length(X, groups)
        class_indices = self._learn_labels(X, y)
        if not (self.mu and self.zeta):
            raise InputError(
                f"mu={self.mu} and zeta={self.zeta} must both be above 0, because mu / zeta is "
                "the kernel's ridge penalty."
            )
        warn_ignored_parameters(
            self, _TRAINING_PARAMETERS, "it fits images in closed form, with no augmentation"
        )
        require_memory(1.5e9 + 130e3 * len(X), "Fitting", "Use fewer images.")
        self.columns_, self.input_shape_, self.n_features_in_ = None, X.shape[1:], X[0].size
        self.n_samples_, self.n_components_ = len(X), self.n_components
        self._fit_images(self._convert(X), class_indices, encode_groups(groups, len(X)), seed)
        return self

    def extract_features(self, X: Any) -> np.ndarray:
        """Compute the pooled features of the frozen backbone, which no training data affects.

        Parameters
        ----------
        X : array-like of shape (n_samples, height, width[, channels])
            Images of the shape given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples, 4, 4, 448)
            For each grid cell, the 64, 128 and 256 channels of the three stages, unscaled.
        """
        from .improved_networks import GRID_SIZE

        check_is_fitted(self)
        if self.columns_:
            raise InputError("extract_features needs a model fitted on images, not on a table.")
        features = np.vstack(list(self._iterate_feature_batches(X)))
        return features.reshape(len(features), GRID_SIZE, GRID_SIZE, -1)

    def distance(self, X: Any) -> np.ndarray:
        """Compute an out-of-distribution score for each image.

        Parameters
        ----------
        X : array-like of shape (n_samples, height, width[, channels])
            Images of the shape given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The mean distance, in standardised features, to the five nearest landmarks.
        """
        mean, variance, doubled_landmarks, *_ = self.model_.encoder.layers[1].get_weights()
        batches = ((z - mean) / np.sqrt(variance) for z in self._iterate_feature_batches(X))
        landmarks = doubled_landmarks.T / 2
        return np.concatenate([compute_neighbor_distance(z, landmarks) for z in batches])

    def build_encoder(self, shape: Shape) -> Any:
        """Build the encoder, without its fitted weights.

        Parameters
        ----------
        shape : tuple of int
            The shape of one image, or of one encoded row of a table.

        Returns
        -------
        keras.Model
            The backbone followed by the kernel head, or the paper's encoder for a table.
        """
        if self.columns_:
            return super().build_encoder(shape)
        from ..backend import keras
        from .improved_networks import build_backbone, build_kernel_head

        backbone = build_backbone(shape, self.pooling_std_)
        head = build_kernel_head(self.n_landmarks_, self.n_components_)
        return keras.Sequential([keras.Input(shape), backbone, head], name="encoder")

    def build_decoder(self, shape: Shape) -> Any:
        """Build the decoder, without its fitted weights.

        Parameters
        ----------
        shape : tuple of int
            The shape of one image, or of one encoded row of a table.

        Returns
        -------
        keras.Model
            A linear decoder, or the paper's decoder for a table.
        """
        if self.columns_:
            return super().build_decoder(shape)
        from .improved_networks import build_linear_decoder

        return build_linear_decoder(shape, self.n_components_)

    def _fit_images(
        self, X: np.ndarray, class_indices: np.ndarray, groups: np.ndarray, seed: int
    ) -> None:
        """Build the networks, and solve for the weights of the head and the decoder."""
        from ..optimized import feature_cache
        from ..training import seed_scope
        from .improved_networks import compute_decoder_targets, compute_feature_scaling
        from .resnet import load_imagenet

        svm = KernelLSSVM(self.mu / self.zeta, self.KERNEL_BANDWIDTH, random_state=seed)
        self.n_landmarks_, self.pooling_std_ = min(len(X), svm.max_landmarks), self.POOLING_STD
        with seed_scope(0):
            model = self._assemble_model()
        backbone, head = model.encoder.layers
        z = feature_cache.compute_features(load_imagenet(backbone), X, cache_size=3 * len(X))
        mean, scale = compute_feature_scaling(z)
        z -= mean
        z /= scale
        features = svm.fit_kernel_features(z, np.where(class_indices < 0, np.nan, class_indices))
        axes, offset = compute_score_first_axes(
            features, svm.coef_.T, svm.intercept_, self.n_components
        )
        gamma = svm.feature_map_.gamma
        landmarks = svm.feature_map_.components_ * np.sqrt(gamma)
        weights = [mean, scale**2 / gamma, 2 * landmarks.T, -np.square(landmarks).sum(axis=1)]
        head.set_weights([*weights, svm.feature_map_.normalization_.T @ axes, offset])

        # With one component per image, the decoder would memorise the training images.
        codes = features @ axes + offset
        codes[:, max(len(svm.coef_), len(X) // 4) :] = 0
        regression = LinearRegression().fit(codes, compute_decoder_targets(X))
        model.decoder.set_weights([regression.coef_.T, regression.intercept_])
        self._store_model(model)
        self.usual_distance_ = compute_distance_quantiles(landmarks, groups[svm.landmark_indices_])
        self._cross_fit_slope(features, class_indices, groups, seed)

    def _cross_fit_slope(
        self, features: np.ndarray, class_indices: np.ndarray, groups: Any, seed: int
    ) -> None:
        """Calibrate by refitting only the ridge regression, as `features` use no labels."""
        signs = 2.0 * encode_one_hot(class_indices, len(self.classes_)) - 1
        ridge = Ridge(self.mu / self.zeta)

        def fit_predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            return ridge.fit(features[train], signs[train]).predict(features[test])

        out_of_fold = cross_fit_scores(fit_predict, class_indices, groups, 5, seed)
        self.slope_ = fit_slope(out_of_fold, class_indices, len(self.classes_))
        self.out_of_fold_log_odds_ = out_of_fold * (self.slope_ or 2)

    def _move_scores_first(self, codes: np.ndarray) -> None:
        """Reparametrise the dense layers around a table's code, so that the scores come first."""
        axes, offset = compute_score_first_axes(
            codes, self.coef_.T, self.intercept_, self.n_components
        )
        inverse = LinearRegression().fit(codes @ axes + offset, codes)
        output_layer, input_layer = self.model_.encoder.layers[-1], self.model_.decoder.layers[0]
        kernel, bias = output_layer.get_weights()
        output_layer.set_weights([kernel @ axes, bias @ axes + offset])
        kernel, bias = input_layer.get_weights()
        input_layer.set_weights([inverse.coef_.T @ kernel, inverse.intercept_ @ kernel + bias])
        self._store_model(self.model_)

    def _store_model(self, model: Any) -> None:
        """Set the LSSVM head to select the code's leading scores, and store the weights."""
        score_count = model.head.units
        model.head.set_weights([np.eye(self.n_components, score_count), np.zeros(score_count)])
        self.model_, self.weights_ = model, model.get_weights()

    def _learn_labels(self, X: Any, y: Any) -> np.ndarray:
        class_indices = super()._learn_labels(X, y)
        if len(self.classes_) > max(2, self.n_components):
            raise InputError(
                f"n_components={self.n_components} must be at least {len(self.classes_)}, for one "
                "score per class."
            )
        return class_indices

    def _network_shape(self) -> Shape:
        return self.input_shape_ if self.columns_ else (*self.input_shape_, 1)[:3]

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if self.columns_:
            return super()._encode(X)
        from ..training import predict_in_batches

        head = self.model_.encoder.layers[1]
        return np.vstack([predict_in_batches(head, z) for z in self._iterate_feature_batches(X)])

    def _iterate_feature_batches(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the backbone's outputs for 1,024 images at a time, which bounds the memory."""
        from ..optimized import feature_cache

        backbone, X = self.model_.encoder.layers[0], self._preprocess_inputs(X)
        for batch in gen_batches(len(X), 1024):
            yield feature_cache.compute_features(backbone, X[batch], max(1024, 3 * self.n_samples_))

    def __sklearn_is_fitted__(self) -> bool:
        return "weights_" in vars(self)


def compute_score_first_axes(
    features: np.ndarray, w: np.ndarray, b: np.ndarray, n_components: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the affine map from features to a code that starts with the class scores.

    A decision tree then separates the classes in one split. The other components are the principal
    components of the features' residuals after regression on the scores. Their total variance is a
    quarter of the scores', and any beyond the residuals' rank are 0.

    Parameters
    ----------
    features : ndarray of shape (n_samples, n_features)
        The training rows.
    w, b : ndarray of shapes (n_features, n_scores) and (n_scores,)
        The scores are `features @ w + b`.
    n_components : int
        The length of the code.

    Returns
    -------
    axes, offset : ndarray of shapes (n_features, n_components) and (n_components,)
        The codes are `features @ axes + offset`.
    """
    (n_features, n_scores), mean = w.shape, features.mean(axis=0)
    n_residual = n_components - n_scores
    covariance = features.T @ features / len(features) - np.outer(mean, mean)
    score_covariance = w.T @ covariance @ w
    coefficients = np.linalg.pinv(score_covariance, 1e-8) @ w.T @ covariance
    residual_covariance = covariance - covariance @ w @ coefficients
    largest = max(0, n_features - n_components), n_features - 1
    variances, vectors = eigh(residual_covariance, subset_by_index=largest)
    variances, vectors = variances[::-1][:n_residual], vectors[:, ::-1][:, :n_residual]
    is_nonzero = variances > 1e-8 * max(np.trace(covariance), 1e-3)
    residual_axes = (vectors - w @ (coefficients @ vectors))[:, is_nonzero]
    residual_axes *= np.sqrt(np.trace(score_covariance) / (variances[is_nonzero].sum() or 1)) / 2
    residual_axes = np.pad(residual_axes, [(0, 0), (0, n_residual - is_nonzero.sum())])
    return np.c_[w, residual_axes], np.r_[b, -mean @ residual_axes]
