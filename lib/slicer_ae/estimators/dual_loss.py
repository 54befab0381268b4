"""The dual-loss autoencoder, which maps baseline data to itself, the follow-up and a class."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from ..errors import InputError, format_list
from .base import Count, Flag, Fraction, Network, Rate, Weight
from .calibration import cross_fit_log_odds, fit_slope, to_log_odds, to_probabilities
from .ignored_parameters import warn_ignored_parameters
from .preprocessing import ColumnEncoder
from .validation import (
    Classifier,
    convert_frame,
    encode_labels,
    encode_one_hot,
    find_classes,
    reject_subclass,
    split_validation,
)

SMOTE_BLOCK_SIZE = 10_000
# Lower bounds on a column's standard deviation, as fractions of its range, so that a rare binary
# feature does not get an extreme standardised value.
BASELINE_FLOOR, FOLLOW_UP_FLOOR = 0.15, 0.05


@dataclass(eq=False, repr=False)
class DualLossAutoencoder(Classifier, Network):
    """An autoencoder that minimises α·cross-entropy + β·squared error.

    Encoding, imputation, scaling and SMOTE are all fitted in `fit`. Columns are standardised, and
    the follow-up is then scaled up until it has the baseline's weight in the squared error. The
    defaults are the paper's Table 1.

    Parameters
    ----------
    alpha : float, default=1
        The weight of the classification loss.
    beta : float, default=0.7
        The weight of the reconstruction loss, over the baseline and the follow-up.
    latent_size : int, default=16
        The length of the code.
    hidden_size : int, default=128
        The width of the encoder's and the decoder's hidden layer.
    dropout : float, default=0.5
        The dropout rate in the encoder.
    learning_rate : float, default=0.001
        Adam's learning rate.
    weight_decay : float, default=0
        Adam's decoupled weight decay.
    batch_size : int, default=32
        The number of rows per step.
    max_epochs : int, default=200
        The upper limit on epochs.
    patience : int, default=10
        Early stopping: training ends this many epochs after the lowest loss on a validation tenth
        of the real rows, and restores that epoch's weights.
    smote : bool, default=True
        Whether to oversample the minority classes of the training rows.
    random_state : int, RandomState or None, default=None
        Seeds the validation split, SMOTE, the initial weights and the batches.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    columns_, follow_up_ : ColumnEncoder
        The fitted preprocessing of the baseline and of the follow-up.
    prior_shift_ : ndarray
        The logit offset from the oversampled class frequencies to the real ones.
    forecast_shift_, forecast_slope_ : ndarray and float
        The bias correction and the shrinkage factor of the follow-up forecasts.
    model_ : keras.Model
        The trained network, with its `encoder`, `decoder` and `head`.
    history_, best_epoch_ : dict and int
        The losses of each epoch, and the epoch whose weights were kept, counted from 1.
    """

    _: KW_ONLY
    alpha: Weight = 1
    beta: Weight = 0.7
    latent_size: Count = 16
    hidden_size: Count = 128
    dropout: Fraction = 0.5
    learning_rate: Rate = 0.001
    weight_decay: Weight = 0
    batch_size: Count = 32
    max_epochs: Count = 200
    patience: Count = 10
    smote: Flag = True
    random_state: Any = None

    __metadata_request__fit = {"follow_up": True, "groups": True}

    @classmethod
    def improved(cls, **settings: Any) -> "ImprovedDualLoss":
        """Create an `ImprovedDualLoss`, which uses dropout and decay instead of early stopping.

        Parameters
        ----------
        **settings
            The parameters of `ImprovedDualLoss`.

        Returns
        -------
        ImprovedDualLoss
            An unfitted estimator.
        """
        reject_subclass(cls, DualLossAutoencoder, ImprovedDualLoss)
        return ImprovedDualLoss(**settings)

    def build_encoder(self, shape: tuple[int]) -> Any:
        """Build the untrained encoder. A subclass may override it.

        Parameters
        ----------
        shape : (int,)
            The number of encoded baseline columns.

        Returns
        -------
        keras.Model
            Maps encoded rows to codes.
        """
        from ..models import dense_network

        return dense_network(*shape, self.latent_size, self.hidden_size, self.dropout)

    def build_decoder(self, shape: tuple[int]) -> Any:
        """Build the untrained decoder. A subclass may override it.

        Parameters
        ----------
        shape : (int,)
            The number of encoded baseline and follow-up columns together.

        Returns
        -------
        keras.Model
            Maps codes to the baseline columns, followed by the follow-up columns.
        """
        from ..models import dense_network

        return _zero_last_kernel(dense_network(self.latent_size, *shape, self.hidden_size))

    def build_model(self, *parts: Any, **settings: Any) -> Any:
        """Build the model whose `compute_loss` is minimised. A subclass may override it.

        Parameters
        ----------
        *parts : keras.Model
            The encoder and the decoder.
        **settings
            `alpha`, `beta` and `prior_shift`.

        Returns
        -------
        DualLossModel
            The two networks, with a classification head.
        """
        from ..models import DualLossModel

        model = DualLossModel(*parts, **settings)
        _zero_last_kernel(model.head)
        return model

    def fit(self, X: Any, y: Any, follow_up: Any = None, groups: Any = None) -> Self:
        """Fit the preprocessing, and train the network.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The baseline. It may hold numbers, yes/no values, categories and missing values.
        y : array-like of shape (n_samples,)
            Class labels, with none missing.
        follow_up : DataFrame or array-like of length n_samples, optional
            The decoder's additional targets, in X's row order. Missing values add no loss.
        groups : array-like of shape (n_samples,), optional
            Patient ids. No internal split separates the rows of one patient.

        Returns
        -------
        self
        """
        seed = self._start_fit()
        X = self._check_table(X, reset=True)
        if follow_up is None:
            follow_up = pd.DataFrame(index=range(len(X)))
        follow_up = pd.DataFrame(convert_frame(follow_up))
        self.classes_ = find_classes(X, y)
        check_consistent_length(X, follow_up, groups)
        class_indices = encode_labels(y, self.classes_)
        if unlabelled_count := (class_indices < 0).sum():
            raise InputError(f"{unlabelled_count} rows have no label in y. Remove them.")
        if leaked := [name for name in follow_up if isinstance(name, str) and name in X]:
            raise InputError(
                f"X and follow_up both have {format_list(leaked)}. Remove follow-up columns from X."
            )

        train, val = self._split_validation(class_indices, groups, seed)
        self.columns_ = fit_standard_encoder(X.iloc[train], BASELINE_FLOOR)
        self.follow_up_ = fit_standard_encoder(follow_up.iloc[train], FOLLOW_UP_FLOOR, impute=False)
        n_baseline, n_follow_up = len(self.columns_.fill_), len(self.follow_up_.fill_)
        self.follow_up_.scale_ /= math.sqrt(max(1, n_baseline / max(1, n_follow_up)))
        baseline, targets = self.columns_.transform(X), self.follow_up_.transform(follow_up)
        X_train, targets_train, y_train = baseline[train], targets[train], class_indices[train]
        if self.smote:
            X_train, targets_train, y_train = oversample(X_train, targets_train, y_train, seed)
        shift = np.log(np.bincount(class_indices[train]) / np.bincount(y_train))
        self.prior_shift_ = shift if len(shift) > 2 else np.diff(shift)

        n_classes = len(self.classes_)
        validation = baseline[val], (encode_one_hot(class_indices[val], n_classes), targets[val])
        data = X_train, (encode_one_hot(y_train, n_classes), targets_train)
        options = self._get_training_options(len(X_train))
        self._train(data, validation if len(val) else None, seed, **options)
        self._calibrate_forecasts(self._decode_follow_up(baseline), targets, train, val)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities at the real prevalence, not at SMOTE's balanced one.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The baseline. A DataFrame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        codes = self._encode(X).astype(float)
        kernel, bias = self.model_.head.get_weights()
        logits = codes @ kernel + bias + self.prior_shift_
        return softmax(logits if len(self.classes_) > 2 else np.c_[0 * logits, logits], axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The baseline. A DataFrame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_follow_up(self, X: Any) -> pd.DataFrame:
        """Forecast the follow-up with the decoder.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The baseline. A DataFrame's columns are matched by name, and its index is kept.

        Returns
        -------
        DataFrame
            The follow-up columns in their original units, with yes/no columns in [0, 1].
        """
        check_is_fitted(self)
        if not self.follow_up_.names_:
            raise InputError("This model was fitted without follow_up, so it has no forecast.")
        outputs = self._decode_follow_up(self._preprocess_inputs(X)) + self.forecast_shift_
        forecast = self.follow_up_.inverse_transform(self.forecast_slope_ * outputs)
        return forecast.set_axis(X.index) if isinstance(X, pd.DataFrame) else forecast

    def _split_validation(
        self, y: np.ndarray, groups: Any, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return split_validation(y, groups, seed)

    def _get_training_options(self, row_count: int) -> dict[str, Any]:
        return {"epochs": self.max_epochs, "patience": self.patience}

    def _decode_follow_up(self, baseline: np.ndarray) -> np.ndarray:
        """Return the decoder's follow-up outputs for encoded rows, before calibration."""
        from ..optimized.trainer import encode

        outputs = encode(self.model_.decoder, encode(self.model_.encoder, baseline))
        return outputs[:, baseline.shape[1] :].astype(float)

    def _calibrate_forecasts(
        self, outputs: np.ndarray, targets: np.ndarray, train: np.ndarray, val: np.ndarray
    ) -> None:
        """Remove each column's bias on the real training rows, which SMOTE introduces.

        If the validation rows give a calibration slope below 1, the forecasts are also shrunk by
        that factor towards the training mean, which is 0.
        """
        self.forecast_shift_ = pd.DataFrame(targets - outputs).iloc[train].mean().fillna(0).values
        is_observed = ~np.isnan(targets[val])
        y_pred = (outputs[val] + self.forecast_shift_)[is_observed]
        y_true = targets[val][is_observed]
        slope = y_pred @ y_true / (y_pred @ y_pred) if y_pred.any() else 1
        self.forecast_slope_ = float(np.clip(slope, 0, 1))

    def _preprocess_inputs(self, X: Any) -> np.ndarray:
        """Validate `X`, and transform it with `columns_`."""
        return self.columns_.transform(self._check_table(X, reset=False))

    def _assemble_model(self) -> Any:
        """Build the encoder and the decoder, and pass them to `build_model`."""
        n_baseline, n_follow_up = len(self.columns_.fill_), len(self.follow_up_.fill_)
        parts = self.build_encoder((n_baseline,)), self.build_decoder((n_baseline + n_follow_up,))
        shift = self.prior_shift_.tolist()
        return self.build_model(*parts, alpha=self.alpha, beta=self.beta, prior_shift=shift)


@dataclass(eq=False, repr=False)
class ImprovedDualLoss(DualLossAutoencoder):
    """The dual-loss autoencoder, regularised by input dropout and weight decay, not early stopping.

    It trains on every row, and the learning rate follows a cosine decay.

    Parameters
    ----------
    alpha, beta, latent_size, hidden_size, max_epochs, random_state
        As for `DualLossAutoencoder`.
    dropout, learning_rate, batch_size, smote : default=0.3, 0.003, 64 and False
        As for `DualLossAutoencoder`, with other defaults.
    weight_decay : float, default=1
        Adam's weight decay for 1,000 rows. It is scaled by 1,000 / n_samples, at most tenfold.
    patience : int
        Unused. `fit` warns if it is not the default.
    input_dropout : float, default=0.3
        The dropout rate on the encoded baseline.
    steps : int, default=1000
        The approximate number of training steps, within 10 to `max_epochs` epochs.
    calibrate : bool, default=True
        Whether to calibrate the probabilities by cross-fitting, which takes up to ten more fits.
        It changes no ranking, predicted class or forecast.

    Attributes
    ----------
    slope_ : float or None
        The factor applied to the log-odds, or None without calibration. The other attributes are
        those of `DualLossAutoencoder`.
    """

    _: KW_ONLY
    dropout: Fraction = 0.3
    learning_rate: Rate = 0.003
    weight_decay: Weight = 1
    batch_size: Count = 64
    smote: Flag = False
    input_dropout: Fraction = 0.3
    steps: Count = 1000
    calibrate: Flag = True

    def fit(self, X: Any, y: Any, follow_up: Any = None, groups: Any = None) -> Self:
        """Train on all rows, then calibrate the probabilities if `calibrate` is set.

        Parameters
        ----------
        X, y, follow_up, groups
            As for `DualLossAutoencoder.fit`.

        Returns
        -------
        self
        """
        warn_ignored_parameters(self, ["patience"], "it has no early stopping")
        super().fit(X, y, follow_up, groups)
        self.slope_, class_indices = None, encode_labels(y, self.classes_)
        if self.calibrate:
            X, follow_up = self._check_table(X, reset=False), convert_frame(follow_up)
            # The default patience prevents a repeat of the warning from each clone.
            model = clone(self).set_params(calibrate=False, patience=ImprovedDualLoss.patience)
            # Clones with many fewer rows would overfit more, and make this model underconfident.
            folds = 10 if len(X) < 10_000 else 3
            log_odds = cross_fit_log_odds(
                model, X, class_indices, groups, follow_up, self._seed, folds
            )
            self.slope_ = fit_slope(log_odds, class_indices, len(self.classes_))
            self.out_of_fold_log_odds_ = log_odds * (self.slope_ or 1)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities, calibrated if `slope_` was fitted.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The baseline. A DataFrame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        p = super().predict_proba(X)
        return to_probabilities(self.slope_ * to_log_odds(p)) if self.slope_ else p

    def build_encoder(self, shape: tuple[int]) -> Any:
        """Build the paper's encoder, preceded by input dropout.

        Parameters
        ----------
        shape : (int,)
            The number of encoded baseline columns.

        Returns
        -------
        keras.Model
            Maps encoded rows to codes.
        """
        from ..backend import keras

        dropout, encoder = keras.layers.Dropout(self.input_dropout), super().build_encoder(shape)
        return keras.Sequential([keras.Input(shape), dropout, *encoder.layers])

    def build_optimizer(self) -> Any:
        """Build the optimizer.

        Returns
        -------
        keras.optimizers.Adam
            With `weight_decay` scaled by the number of training rows.
        """
        from ..backend import keras

        decay = self.weight_decay * 1000 / max(self.n_samples_, 100)
        return keras.optimizers.Adam(float(self.learning_rate), weight_decay=decay or None)

    def _split_validation(
        self, y: np.ndarray, groups: Any, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return every row for training and none for validation. Store the row count and seed."""
        self.n_samples_, self._seed = len(y), seed
        return np.arange(len(y)), np.arange(0)

    def _get_training_options(self, row_count: int) -> dict[str, Any]:
        """Return the epoch count for about `steps` steps, and a cosine learning rate schedule."""
        steps_per_epoch = math.ceil(row_count / self.batch_size)
        epochs = min(self.max_epochs, max(10, math.ceil(self.steps / steps_per_epoch)))
        rates = self.learning_rate * (1 + np.cos(np.pi * np.arange(epochs) / epochs)) / 2
        return {"epochs": epochs, "schedule": rates.item}


def fit_standard_encoder(table: pd.DataFrame, floor: float, impute: bool = True) -> ColumnEncoder:
    """Fit an encoder that standardises each column, with a lower bound on its scale.

    Parameters
    ----------
    table : DataFrame
        The training rows.
    floor : float
        The minimum standard deviation, as a fraction of the column's range.
    impute : bool, default=True
        Whether to fill in missing values. Otherwise they stay NaN.

    Returns
    -------
    ColumnEncoder
        The fitted encoder.
    """
    encoder = ColumnEncoder("standard", impute).fit(table)
    encoder.scale_ = np.maximum(encoder.scale_, floor * ColumnEncoder("minmax").fit(table).scale_)
    return encoder


def _zero_last_kernel(network: Any) -> Any:
    """Zero-initialise the output layer, so that an early stop predicts the mean, not noise."""
    kernel = network.trainable_weights[-2]
    kernel.assign(np.zeros(kernel.shape))
    return network


def oversample(
    baseline: np.ndarray, follow_up: np.ndarray, y: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Balance the classes with SMOTE, over the baseline and the follow-up jointly.

    A large table is oversampled in random blocks, as one neighbour search takes quadratic time.

    Parameters
    ----------
    baseline : ndarray of shape (n_samples, n_baseline)
        Encoded rows, with no missing values.
    follow_up : ndarray of shape (n_samples, n_follow_up)
        Encoded targets. A synthetic value is NaN if it is NaN in either parent row.
    y : ndarray of shape (n_samples,)
        Class indices.
    seed : int
        Seeds the blocks and SMOTE.

    Returns
    -------
    baseline, follow_up, y : ndarray
        The real rows, followed by the synthetic ones.
    """
    from imblearn.over_sampling import SMOTE

    rng, is_missing = np.random.RandomState(seed), np.isnan(follow_up)
    means = np.nansum(follow_up, 0) / np.maximum((~is_missing).sum(0), 1)
    imputed = np.where(is_missing, means, follow_up)
    boundaries = np.cumsum([baseline.shape[1], follow_up.shape[1]])
    blocks = [(baseline, follow_up, y)]
    for rows in np.array_split(rng.permutation(len(y)), math.ceil(len(y) / SMOTE_BLOCK_SIZE)):
        counts = np.bincount(y[rows])
        if not (minority := [c for c, count in enumerate(counts) if 1 < count < counts.max()]):
            continue
        # The missingness mask is interpolated too, at a scale too small to affect the neighbours.
        joint = np.hstack([baseline[rows], imputed[rows], 1e-9 * is_missing[rows]])
        smote = SMOTE(
            sampling_strategy=dict.fromkeys(minority, int(counts.max())),
            k_neighbors=min(5, int(counts[minority].min()) - 1),
            random_state=rng,
        )
        joint, new_y = (part[len(rows) :] for part in smote.fit_resample(joint, y[rows]))
        new_baseline, new_follow_up, mask = np.split(joint, boundaries, axis=1)
        new_follow_up = np.where(mask > 0, np.nan, new_follow_up)
        blocks.append((new_baseline.astype("float32"), new_follow_up.astype("float32"), new_y))
    baselines, follow_ups, labels = zip(*blocks, strict=True)
    return np.concatenate(baselines), np.concatenate(follow_ups), np.concatenate(labels)
