"""Notebook 12's classifier, for rows that hold an image, clinical columns, or both."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ..data.cells import IMAGE, mask_missing_codes
from ..data.options import ReadOptions, find_column
from ..data.schema import InputSchema, get_schema
from ..errors import InputError, format_list
from . import out_of_distribution
from .base import Saveable
from .calibration import cross_fit_log_odds, fit_platt_scaling, to_log_odds, to_probabilities
from .preprocessing import ColumnEncoder, find_frequent_levels, pool_infrequent_levels
from .unseen_levels import validate_levels
from .validation import Classifier, encode_groups, encode_labels, find_classes, take_rows


class Predictor(Classifier, Saveable):
    """A Slicer for the images and a dual-loss model for the other columns.

    The two are fitted separately. A logistic regression on their log-odds, cross-fitted by patient,
    then combines and calibrates them. A category that fewer than five patients share is pooled as
    infrequent, so that a model file never names it.

    Parameters
    ----------
    images, table : estimator or None
        The model of each modality. Either may be None.
    positive : class label, optional
        The class that `threshold` applies to, and that reports and explanations describe.
    threshold : float, optional
        The probability of `positive` at or above which it is predicted. By default, the predicted
        class is the one whose probability most exceeds its prevalence in training.
    keep : sequence of str, default=()
        Columns that may hold frequent levels that training lacked. Others raise an `InputError`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    reading_ : InputSchema
        How the training files were read. `data.rows.gather_new` reads other files by it.
    development_ : dict or None
        Notebook 12's summary statistics of the training data, and its cross-validated measures.
    """

    reading_ = InputSchema()
    frequent_levels_: dict[str, list[str]] = {}
    development_: dict[str, Any] | None = None
    format_: int | None = None  # set for a model that an earlier release saved

    def __init__(
        self,
        images: Any = None,
        table: Any = None,
        positive: Any = None,
        threshold: float | None = None,
        keep: Sequence[str] = (),
    ) -> None:
        self.images = images
        self.table = table
        self.positive = positive
        self.threshold = threshold
        self.keep = keep

    def fit(self, X: pd.DataFrame, y: Any, groups: Any = None, follow_up: Any = None) -> Self:
        """Fit each part, and then the calibration.

        Parameters
        ----------
        X : DataFrame
            Rows from `data.rows.gather`.
        y : array-like of shape (n_rows,)
            Rows whose label is None or NaN are ignored.
        groups : array-like of shape (n_rows,), optional
            Each row's patient.
        follow_up : DataFrame, optional
            Later columns, which the table's model learns to forecast.

        Returns
        -------
        self
        """
        self.classes_, self.format_ = find_classes(X, y), None
        class_indices = encode_labels(y, self.classes_)
        self.development_ = None
        self._validate_threshold()
        if (class_indices < 0).any():
            labelled = np.flatnonzero(class_indices >= 0)
            groups, follow_up = (
                None if values is None else take_rows(values, labelled)
                for values in (groups, follow_up)
            )
            return self.fit(
                X.iloc[labelled], self.classes_[class_indices[labelled]], groups, follow_up
            )
        self.prior_ = np.bincount(class_indices) / len(X)
        self.reading_, self.parts_, self.summaries_, log_odds = (
            get_schema(X) or InputSchema(),
            {},
            {},
            [],
        )
        patients = encode_groups(groups, len(X))
        self.frequent_levels_ = find_frequent_levels(select_modality(X, "table"), patients)
        X = pool_infrequent_levels(X, self.frequent_levels_)
        if isinstance(follow_up, pd.DataFrame):
            follow_up = pool_infrequent_levels(follow_up, find_frequent_levels(follow_up, patients))
        # The table comes first, as an invalid column is found quickly.
        for name, learner in {"table": self.table, "image": self.images}.items():
            if learner is None:
                continue
            rows = select_modality(X, name)
            takes_follow_up = name == "table" and has_fit_parameter(learner, "follow_up")
            part_follow_up = follow_up if takes_follow_up else None
            fit_params = {"groups": groups} | (
                {} if part_follow_up is None else {"follow_up": part_follow_up}
            )
            part = self.parts_[name] = clone(learner).fit(rows, y, **fit_params)
            if (held_out := getattr(part, "out_of_fold_log_odds_", None)) is None:
                held_out = cross_fit_log_odds(
                    learner, rows, class_indices, groups, part_follow_up, seed=0
                )
            log_odds.append(held_out)
            if not hasattr(part, "usual_distance_"):
                self.summaries_[name] = out_of_distribution.summarize_distribution(
                    extract_features(part, rows), groups
                )
        usable = np.isfinite(scores := np.hstack(log_odds)).all(axis=1)
        if len(set(class_indices[usable])) < len(self.classes_):
            raise InputError("To calibrate, every class needs at least two patients.")
        head = fit_platt_scaling(scores[usable], class_indices[usable], len(self.classes_))
        self.head_ = np.vstack([head.coef_.T, head.intercept_])
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Encode rows.

        Parameters
        ----------
        X : DataFrame
            Rows from `gather_new`, or a frame with the training columns.

        Returns
        -------
        DataFrame
            The codes of both parts, as `table_N` and `image_N`.
        """
        X = self.prepare_rows(X)
        return _concatenate_codes(self.parts_, X)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """Predict calibrated probabilities.

        Parameters
        ----------
        X : DataFrame
            Rows from `gather_new`, or a frame with the training columns.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        if "*" not in self.keep:
            self.count_unseen_levels(X)
        return self.combine_scores(self.score_parts(self.prepare_rows(X)))

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Predict by `threshold` or else the class that most exceeds its training prevalence.

        Parameters
        ----------
        X : DataFrame
            Rows from `gather_new`, or a frame with the training columns.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._choose_classes(self.predict_proba(X))

    def unfamiliar(self, X: pd.DataFrame) -> np.ndarray:
        """Flag the rows that lie farther from the training data than 95% of held-out patients.

        Parameters
        ----------
        X : DataFrame
            Rows from `gather_new`, or a frame with the training columns.

        Returns
        -------
        ndarray of bool of shape (n_rows,)
        """
        return np.any(list(self.flag_parts(self.prepare_rows(X)).values()), axis=0)

    def predictions(self, X: pd.DataFrame) -> pd.DataFrame:
        """Make the table that `slicer-ae predict` writes.

        Parameters
        ----------
        X : DataFrame
            Rows from `gather_new`, or a frame with the training columns.

        Returns
        -------
        DataFrame
            `predicted`, a `p_CLASS` for each class, `unfamiliar` and any `forecast_COLUMN`.
        """
        p = self.predict_proba(X)
        table = pd.DataFrame(p, X.index, [f"p_{name}" for name in self.classes_])
        table.insert(0, "predicted", self._choose_classes(p))
        if hasattr(self, "summaries_"):
            table["unfamiliar"] = self.unfamiliar(X)
        return pd.concat([table, self.forecast_follow_up(X).add_prefix("forecast_")], axis=1)

    def forecast_follow_up(self, X: pd.DataFrame) -> pd.DataFrame:
        """Forecast the follow-up columns.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        DataFrame
            It has no columns if the model was trained without follow-up.
        """
        part: Any = self.parts_.get("table")
        if not (hasattr(part, "follow_up_") and part.follow_up_.names_):
            return pd.DataFrame(index=X.index)
        return part.predict_follow_up(select_modality(self.prepare_rows(X), "table"))

    def count_unseen_levels(self, X: pd.DataFrame) -> dict[str, int]:
        """Count the rows with a level that training lacked, or pooled as infrequent.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        dict
            The count for each column that has any.

        Raises
        ------
        InputError
            If a column that is not in `keep` appears to be coded differently.
        """
        X, encoder = self._align_columns(X), self.get_encoder()
        return validate_levels(X, encoder, self.keep) if encoder else {}

    def get_encoder(self) -> ColumnEncoder | None:
        """Return the fitted encoder of the input columns, or None without a table part."""
        part = self.parts_.get("table")
        return None if part is None else getattr(part, "paper_", part).columns_

    def prepare_rows(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with the training column names, and missing codes and rare levels replaced."""
        return pool_infrequent_levels(self._align_columns(X), self.frequent_levels_)

    def score_part(self, name: str, inputs: Any) -> np.ndarray:
        """Return the class scores of the part `name`, for prepared columns or stacked images."""
        return self.parts_[name].predict_proba(inputs)

    def score_parts(self, X: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return each part's class scores for `X`, a result of `prepare_rows`."""
        return {name: self.score_part(name, select_modality(X, name)) for name in self.parts_}

    def combine_scores(self, scores: Mapping[str, np.ndarray]) -> np.ndarray:
        """Convert `scores`, a result of `score_parts`, to calibrated probabilities."""
        log_odds = np.hstack([to_log_odds(scores[name]) for name in self.parts_])
        logits = log_odds @ self.head_[:-1] + self.head_[-1]
        return softmax(logits, axis=1) if len(self.classes_) > 2 else to_probabilities(logits)

    def flag_parts(self, X: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return each part's out-of-distribution flags for `X`, a result of `prepare_rows`."""
        flags = {}
        for name, part in self.parts_.items():
            rows = select_modality(X, name)
            if summary := self.summaries_.get(name):
                distance = out_of_distribution.compute_standardized_distance(
                    extract_features(part, rows), summary
                )
            else:
                distance, summary = part.distance(rows), {"quantiles": part.usual_distance_}
            flags[name] = distance > summary["quantiles"][len(self.parts_) - 1]
        return flags

    def _validate_threshold(self) -> None:
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise InputError(f"threshold={self.threshold} must be above 0 and below 1.")
        is_needed = self.threshold is not None or self.positive is not None
        if is_needed and self.positive not in list(self.classes_):
            raise InputError(
                f"positive={self.positive!r} must be one of the classes "
                f"{format_list(self.classes_)}: it is the class that threshold applies to."
            )

    def _choose_classes(self, p: np.ndarray) -> np.ndarray:
        ratios = p / self.prior_
        if self.threshold is not None:
            self._validate_threshold()
            index = list(self.classes_).index(self.positive)
            ratios[:, index] = np.where(p[:, index] >= self.threshold, np.inf, -np.inf)
        return self.classes_[ratios.argmax(axis=1)]

    def _align_columns(self, X: pd.DataFrame) -> pd.DataFrame:
        check_is_fitted(self)
        if schema := get_schema(X):
            self.reading_.require_compatible(schema)
        names = encoder.names_ if (encoder := self.get_encoder()) else []
        if absent := [name for name in names if name not in X]:
            others = [name for name in X if name not in {*names, IMAGE}]
            X = X.rename(columns={find_column(others, name): name for name in absent})
        if missing := self.reading_.options.missing:
            X = X.assign(**mask_missing_codes(select_modality(X, "table"), missing))
        return X


class SingleModelPredictor(Predictor):
    """A Slicer or a dual-loss model that was saved by itself, and predicts just as it did."""

    def combine_scores(self, scores: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the only part's own probabilities, of shape (n_rows, n_classes)."""
        (probabilities,) = scores.values()
        return probabilities


def as_predictor(model: Any) -> Predictor:
    """Give any saved classifier the interface of a `Predictor`.

    Parameters
    ----------
    model : estimator
        A fitted `Predictor`, Slicer or dual-loss model.

    Returns
    -------
    Predictor
    """
    if isinstance(model, Predictor):
        return model
    if not hasattr(model, "classes_"):
        raise InputError(f"This {type(model).__name__} gives codes, and predicts no class.")
    network, predictor = getattr(model, "paper_", model), SingleModelPredictor()
    takes_images = network.columns_ is None
    if len(network.input_shape_) > 2 if takes_images else not hasattr(network, "feature_names_in_"):
        raise InputError("Files give grey images or named columns, and this model takes neither.")
    predictor.parts_, predictor.classes_ = (
        {"image" if takes_images else "table": model},
        model.classes_,
    )
    predictor.prior_, predictor.format_ = (
        np.ones(len(model.classes_)),
        getattr(model, "format_", None),
    )
    scale = "each" if predictor.format_ == 1 else None
    predictor.reading_ = InputSchema(
        ReadOptions(inputs=["none"] if takes_images else network.columns_.names_, scale=scale),
        image_shape=tuple(network.input_shape_) if takes_images else None,
        scale=scale,
    )
    return predictor


def compute_unsupervised_codes(
    X: pd.DataFrame, groups: Any, images: Any, table: Any
) -> pd.DataFrame:
    """Fit autoencoders without labels, and encode their training rows.

    Parameters
    ----------
    X : DataFrame
        Rows from `data.rows.gather`.
    groups : array-like of shape (n_rows,) or None
    images, table : estimator or None
        The autoencoder of each modality.

    Returns
    -------
    DataFrame
    """
    learners = {"table": table, "image": images}
    parts = {
        name: clone(learner).fit(select_modality(X, name), groups=groups)
        for name, learner in learners.items()
        if learner is not None
    }
    return _concatenate_codes(parts, X)


def _concatenate_codes(parts: Mapping[str, Any], X: pd.DataFrame) -> pd.DataFrame:
    codes = {name: np.asarray(p.transform(select_modality(X, name))) for name, p in parts.items()}
    return pd.concat(
        [pd.DataFrame(z, X.index).add_prefix(f"{name}_") for name, z in codes.items()], axis=1
    )


def extract_features(part: Any, rows: Any) -> np.ndarray:
    """Return a table's encoded cells and missingness indicators, or else the images' codes."""
    if not isinstance(rows, pd.DataFrame):
        return np.asarray(part.transform(rows), float)
    rows = rows[getattr(part, "feature_names_in_", rows.columns)]
    return np.hstack([part.columns_.transform(rows), rows.isna()])


def select_modality(X: pd.DataFrame, part: str) -> Any:
    """Return the stacked images if `part` is "image", or the other columns if it is "table"."""
    if part == "table":
        return pd.DataFrame(X).drop(columns=IMAGE, errors="ignore")
    if IMAGE not in X:
        raise InputError("This predictor was fitted on images, so it needs an image for each row.")
    return np.stack(X[IMAGE].tolist())
