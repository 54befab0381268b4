"""Slicer, and the basic autoencoder that its paper compares it with."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from ..errors import InputError
from ..utils.memory import estimate_training_memory, require_memory
from .base import Count, Flag, Network, PendingFit, Rate, Weight
from .calibration import fit_slope, to_probabilities
from .preprocessing import ColumnEncoder
from .validation import (
    Classifier,
    check_images,
    encode_labels,
    encode_one_hot,
    find_classes,
    is_images,
    select_classes,
    split_validation,
    take_rows,
    validate_same_scale,
)

Shape = tuple[int, ...]


@dataclass(eq=False, repr=False)
class Autoencoder(Network):
    """Learns a code from which the input can be reconstructed. The defaults are Table 3's.

    Images, of shape (n, height, width[, channels]) as uint8 or in [0, 1], use Figure 3's network
    and cross-entropy. A table is standardized, and uses a dense network and squared error.

    Parameters
    ----------
    n_components : int, default=128
        The length of the code.
    epochs : int, default=50
        The number of passes over the training rows.
    batch_size : int, default=8
        The number of rows in each step.
    learning_rate : float, default=0.001
        Adam's learning rate.
    flip : bool, default=True
        Whether augmentation mirrors images.
    rotation : float, default=5
        The largest angle, in degrees, by which augmentation rotates images.
    random_state : int, RandomState or None
        Decides the initial weights, the validation rows, the batches and the augmentation.

    Attributes
    ----------
    history_ : dict of lists
        Each loss term in each epoch.
    best_epoch_ : int
        The epoch whose weights were kept, counted from 1.
    model_ : keras.Model
        The trained network.
    """

    n_components: Count = 128
    _: KW_ONLY
    epochs: Count = 50
    batch_size: Count = 8
    learning_rate: Rate = 0.001
    flip: Flag = True
    rotation: Weight = 5
    random_state: Any = None

    __metadata_request__fit = {"groups": True, "X_val": True, "y_val": True}

    def build_encoder(self, shape: Shape) -> Any:
        """Create the encoder.

        Parameters
        ----------
        shape : tuple of int
            The shape of one padded image, or of one encoded row.

        Returns
        -------
        keras.Model
            A map from inputs to codes.
        """
        from .. import models

        n = self.n_components
        return models.conv_encoder(shape, n) if shape[1:] else models.dense_network(shape[0], n)

    def build_decoder(self, shape: Shape) -> Any:
        """Create the decoder.

        Parameters
        ----------
        shape : tuple of int
            The shape of one padded image, or of one encoded row.

        Returns
        -------
        keras.Model
            A map from codes to `shape`. For images it returns logits, with no sigmoid.
        """
        from .. import models

        n = self.n_components
        return models.conv_decoder(shape, n) if shape[1:] else models.dense_network(n, shape[0])

    def build_augmentation(self) -> Any:
        """Create the augmentation of images.

        Returns
        -------
        keras.Layer
            A layer that changes its input only in training.
        """
        from ..layers import Augment

        return Augment(self.flip, self.rotation)

    def build_model(self, *parts: Any, **settings: Any) -> Any:
        """Create the model whose `compute_loss` is minimized.

        Parameters
        ----------
        *parts : keras.Layer
            The encoder, the decoder and the augmentation.
        **settings
            The model's keyword arguments, such as `mu` and `zeta`.

        Returns
        -------
        keras.Model
            The model to train.
        """
        from ..models import AutoencoderModel

        return AutoencoderModel(*parts, **settings)

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train the network, and keep the epoch with the lowest validation loss.

        Parameters
        ----------
        X : array-like
            Images, or a table.
        y : array-like, optional
            The class labels. None or NaN marks an unlabelled row. An autoencoder uses them only to
            stratify its validation rows.
        groups : array-like, optional
            The patient of each row. No patient is in both the training and the validation rows.
        X_val, y_val : array-like, optional
            The validation rows. By default, a stratified tenth of `X` is held out.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._run_fit(self.prepare_fit(X, y, groups, X_val, y_val))
        return self

    @property
    def supports_fusing(self) -> bool:
        """Whether `prepare_fit` and the library's trainer do the same as `fit`."""
        return type(self).fit is Autoencoder.fit and type(self).train_model is Network.train_model

    def prepare_fit(
        self, X: Any, y: Any = None, groups: Any = None, X_val: Any = None, y_val: Any = None
    ) -> PendingFit:
        """Do everything in `fit` that precedes training, so that several jobs can be fused.

        Parameters
        ----------
        X, y, groups, X_val, y_val
            As in `fit`.

        Returns
        -------
        PendingFit
            The job to train, and the function that completes the fit.
        """
        seed = self._start_fit()
        X = check_images(X) if is_images(X) else self._check_table(X, reset=True)
        check_consistent_length(X, groups)
        labels = self._learn_labels(X, y)
        has_own_validation = X_val is not None
        if X_val is None:
            train, val = split_validation(labels, groups, seed)
            X, X_val = take_rows(X, train), take_rows(X, val)
            labels, val_labels = labels[train], labels[val]
        else:
            val_labels = self._validation_labels(X_val, y_val)
            X_val = X_val if is_images(X) else self._check_table(X_val, reset=False)
        self._learn_inputs(X)
        data = (self._convert(X), *self._targets(labels))
        validation = (self._convert(X_val), *self._targets(val_labels)) if len(X_val) else None
        if validation and self.columns_ and has_own_validation:
            validate_same_scale(data[0], validation[0])
        fit = self._create_fit(data, validation, seed, epochs=self.epochs)

        def finish(history: Any) -> None:
            fit.finish(history)
            self._calibrate(X_val, val_labels)

        return fit._replace(finish=finish)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Decode codes.

        Parameters
        ----------
        X : array of shape (n_samples, n_components)
            The codes.

        Returns
        -------
        array
            Images as floats in [0, 1], or a table in its original units.
        """
        check_is_fitted(self)
        from ..backend import ops
        from ..training import predict_in_batches

        codes, decoder = check_array(X, dtype="float32"), self.model_.decoder
        if codes.shape[1] != self.n_components_:
            raise InputError(f"A code has {self.n_components_} numbers, not {codes.shape[1]}.")
        if self.columns_ is not None:
            return self.columns_.inverse_transform(predict_in_batches(decoder, codes)).to_numpy()
        height, width = self.input_shape_[:2]
        images = predict_in_batches(
            lambda batch: ops.sigmoid(decoder(batch)), codes, row_size=height * width
        )
        return images[:, :height, :width].reshape(-1, *self.input_shape_)

    def _learn_labels(self, X: Any, y: Any) -> np.ndarray:
        if y is None or type_of_target(
            pd.DataFrame(np.asarray(y)).dropna().infer_objects()
        ) not in {"binary", "multiclass"}:
            return np.zeros(len(X), int)
        check_consistent_length(X, y)
        return pd.factorize(np.asarray(y).ravel(), sort=True)[0]

    def _validation_labels(self, X_val: Any, y_val: Any) -> np.ndarray:
        return np.zeros(len(X_val), int)

    def _targets(self, class_indices: np.ndarray) -> tuple[np.ndarray, ...]:
        return ()

    def _calibrate(self, X_val: Any, class_indices: np.ndarray) -> None:
        pass

    def _learn_inputs(self, X: Any) -> None:
        self.columns_ = None
        if is_images(X):
            require_memory(
                estimate_training_memory(X.shape, self.batch_size),
                "Training",
                "Use smaller images or a smaller batch_size.",
            )
            self.input_shape_, self.n_features_in_ = X.shape[1:], math.prod(X.shape[1:])
        else:
            self.columns_ = ColumnEncoder("standard").fit(X)
            self.input_shape_ = (len(self.columns_.fill_),)

    def _network_shape(self) -> Shape:
        from ..models import padded_shape

        return self.input_shape_ if self.columns_ else padded_shape((*self.input_shape_, 1))

    def _preprocess_inputs(self, X: Any) -> np.ndarray:
        return self._convert(self._check_table(X, reset=False) if self.columns_ else X)

    def _convert(self, X: Any) -> np.ndarray:
        if self.columns_ is not None:
            return self.columns_.transform(X)
        X = check_images(X)
        if X.shape[1:] != tuple(self.input_shape_):
            raise InputError(f"The model takes images of {self.input_shape_}, not {X.shape[1:]}.")
        X = X.reshape(*X.shape[:3], -1)
        extra = np.subtract((len(X), *self._network_shape()), X.shape)
        return np.pad(X, [(0, n) for n in extra], mode="edge") if extra.any() else X

    def _assemble_model(self, **settings: Any) -> Any:
        shape = self._network_shape()
        encoder, decoder = self.build_encoder(shape), self.build_decoder(shape)
        _validate_shapes(encoder, decoder, shape)
        augment = None if self.columns_ else self.build_augmentation()
        return self.build_model(encoder, decoder, augment, **settings)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


@dataclass(eq=False, repr=False)
class PaperSlicer(Classifier, Autoencoder):
    """An autoencoder whose code also minimizes a least-squares SVM's loss (Eq. 3).

    Parameters
    ----------
    n_components : int, default=128
        The length of the code.
    epochs : int, default=50
        The number of passes over the training rows.
    batch_size : int, default=8
        The number of rows in each step.
    learning_rate : float, default=0.001
        Adam's learning rate.
    flip : bool, default=True
        Whether augmentation mirrors images.
    rotation : float, default=5
        The largest angle, in degrees, by which augmentation rotates images.
    random_state : int, RandomState or None
        Decides the initial weights, the validation rows, the batches and the augmentation.
    mu : float, default=0.01
        The weight of the head's squared norm in Eq. 2.
    zeta : float, default=0.1
        The weight of the head's squared error in Eq. 2.

    Attributes
    ----------
    history_ : dict of lists
        Each loss term in each epoch.
    best_epoch_ : int
        The epoch whose weights were kept, counted from 1.
    model_ : keras.Model
        The trained network.
    classes_ : array
        The sorted class labels.
    """

    _: KW_ONLY
    mu: Weight = 0.01
    zeta: Weight = 0.1

    def build_model(self, *parts: Any, **settings: Any) -> Any:
        """Create a `SlicerModel`. The arguments are those of `Autoencoder.build_model`."""
        from ..custom_loss import CustomLossModel
        from ..models import SlicerModel

        if type(self).compute_class_errors is PaperSlicer.compute_class_errors:
            return SlicerModel(*parts, **settings)
        return CustomLossModel(*parts, compute_errors=self.compute_class_errors, **settings)

    def compute_class_errors(self, signs: Any, scores: Any, codes: Any) -> Any:
        """Compute each row's classification error. Override this to train another class loss.

        The class loss is μ/2·wᵀw + ζ·Σ errors, summed over a batch's labelled rows. In a subclass
        that overrides this method, `history_` calls that term "class_loss". Any `keras.Variable`
        that it reads is trained with the network.

        Parameters
        ----------
        signs : tensor of shape (batch, heads)
            +1 for the row's class and −1 for the others. Two classes share one head.
        scores : tensor of shape (batch, heads)
            The head's outputs, wᵀz + b.
        codes : tensor of shape (batch, n_components)
            The encoder's outputs, z.

        Returns
        -------
        tensor of shape (batch,)
            Half the squared error, as in Eq. 2.
        """
        from ..backend import ops

        return ops.sum(ops.square(signs - scores), axis=1) / 2

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the head's scores.

        Parameters
        ----------
        X : array-like
            Images or a table, as in `fit`.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_classes)
            With two classes, a positive score means `classes_[1]`.
        """
        scores = self._encode(X).astype(float) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class with the highest score.

        Parameters
        ----------
        X : array-like
            Images or a table, as in `fit`.

        Returns
        -------
        array of shape (n_samples,)
            A member of `classes_` for each row.
        """
        return select_classes(self.decision_function(X), self.classes_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict probabilities, by a sigmoid of the scores whose slope fits the validation rows.

        Without validation rows the slope is 2, as least squares against ±1 estimates 2p − 1.

        Parameters
        ----------
        X : array-like
            Images or a table, as in `fit`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            The probability of each of `classes_`.
        """
        return to_probabilities(self.decision_function(X) * (self.slope_ or 2))

    @property
    def coef_(self) -> np.ndarray:
        """The head's w, one row per score."""
        return self.model_.head.get_weights()[0].T

    @property
    def intercept_(self) -> np.ndarray:
        """The head's b, one value per score."""
        return self.model_.head.get_weights()[1]

    def _learn_labels(self, X: Any, y: Any) -> np.ndarray:
        self.classes_ = find_classes(X, y)
        return encode_labels(y, self.classes_)

    def _validation_labels(self, X_val: Any, y_val: Any) -> np.ndarray:
        if y_val is None:
            raise InputError("X_val needs its labels too: pass y_val.")
        check_consistent_length(X_val, y_val)
        return encode_labels(y_val, self.classes_)

    def _targets(self, class_indices: np.ndarray) -> tuple[np.ndarray, ...]:
        return 2 * encode_one_hot(class_indices, len(self.classes_)) - 1, (
            class_indices >= 0
        ).astype("float32")

    def _calibrate(self, X_val: Any, class_indices: np.ndarray) -> None:
        self.slope_ = None
        if len(class_indices):
            scores = self.decision_function(X_val).reshape(len(class_indices), -1)
            self.slope_ = fit_slope(scores, class_indices, len(self.classes_))

    def _assemble_model(self, **settings: Any) -> Any:
        heads = len(self.classes_) if len(self.classes_) > 2 else 1
        model = super()._assemble_model(
            mu=self.mu, zeta=self.zeta, batch_size=self.batch_size, heads=heads
        )
        if hasattr(model, "track_loss_variables"):  # after `build_model`, which may create some
            model.track_loss_variables()
        return model


def _validate_shapes(encoder: Any, decoder: Any, shape: Shape) -> None:
    """Reject shapes that the loss would broadcast silently, and a decoder with a sigmoid."""
    from ..backend import keras

    code = encoder(keras.KerasTensor((None, *shape)))
    if len(code.shape) != 2:
        raise InputError(f"The encoder must give a flat code, not {code.shape[1:]}: add Flatten.")
    if (output := decoder(code).shape[1:]) != shape:
        raise InputError(f"The decoder must give {shape}, as the encoder takes, not {output}.")
    last = [getattr(layer, "activation", None) for layer in getattr(decoder, "layers", ())]
    if shape[1:] and list(filter(None, last))[-1:] == [keras.activations.sigmoid]:
        raise InputError("The decoder must give logits: remove its last sigmoid.")
