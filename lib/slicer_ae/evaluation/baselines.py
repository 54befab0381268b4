"""Baselines for the improved estimators. Each tunes only on its training rows."""

from time import process_time
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler

from ..estimators.dual_loss import BASELINE_FLOOR, fit_standard_encoder
from ..estimators.preprocessing import ColumnEncoder
from ..estimators.validation import encode_groups
from .fold import Arrays, Data, clone_with_seed, run_fold
from .splits import Split


def make_cohort_baselines() -> dict[str, Any]:
    """Return a tuned logistic regression, random forest and gradient boosting, by name."""
    forest = RandomForestClassifier(50)
    boosting = HistGradientBoostingClassifier(
        learning_rate=0.05, min_samples_leaf=10, max_features=0.3, early_stopping=False
    )
    return {
        "Logistic regression": make_tuned_logistic(),
        "Random forest": Tuned(forest, {"min_samples_leaf": [1, 3, 10]}, {"n_estimators": 300}),
        "Gradient boosting": Tuned(boosting, {"max_depth": [1, 3], "max_iter": [50, 150]}),
    }


def make_tuned_logistic() -> "Tuned":
    """Return a logistic regression whose penalty is tuned."""
    return Tuned(LogisticRegression(max_iter=1000), {"C": np.logspace(-4, 1, 11).tolist()})


class Tuned(BaseEstimator):
    """A classifier for tables, tuned by its Brier score on three inner folds, split by patient.

    Parameters
    ----------
    model : classifier
        It receives the columns as the dual-loss autoencoder encodes them.
    grid : dict
        The values to try for each parameter.
    final : dict, optional
        Parameters that are too slow for the search, and apply only to the last fit.
    """

    def __init__(
        self, model: Any, grid: dict[str, Any], final: dict[str, Any] | None = None
    ) -> None:
        self.model = model
        self.grid = grid
        self.final = final

    def run_fold(self, data: Data, split: Split) -> Arrays:
        """Run one fold.

        Parameters
        ----------
        data : Data
            All rows.
        split : Split
            The rows to train and test on.

        Returns
        -------
        dict of arrays
            "predict" and "predict_proba" for the test rows.
        """
        return self.fit_predict(_encode_inputs(data, split), data, split)

    def fit_predict(self, X: np.ndarray, data: Data, split: Split) -> Arrays:
        """Do what `run_fold` does, on the feature matrix `X` instead of `data.X`."""
        groups = encode_groups(data.groups, len(X))[split.train]
        inner = StratifiedGroupKFold(3, shuffle=True, random_state=split.seed)
        model = clone_with_seed(self.model, split.seed)
        search = GridSearchCV(model, self.grid, scoring="neg_brier_score", cv=inner, refit=False)
        rows = X[split.train], data.y[split.train]
        model.set_params(**search.fit(*rows, groups=groups).best_params_ | (self.final or {}))
        p = model.fit(*rows).predict_proba(X[split.test])
        return {"predict_proba": p, "predict": model.classes_[p.argmax(axis=1)]}


class RidgeForecasts(BaseEstimator):
    """A ridge regression for each follow-up column, on its known rows, with its own penalty."""

    def run_fold(self, data: Data, split: Split) -> Arrays:
        """Run one fold.

        Parameters
        ----------
        data : Data
            All rows.
        split : Split
            The rows to train and test on.

        Returns
        -------
        dict of arrays
            The test rows' forecasts, and the follow-up columns' names.
        """
        assert data.follow_up is not None
        encoder = ColumnEncoder(impute=False).fit(data.follow_up.iloc[split.train])
        X, targets = _encode_inputs(data, split), encoder.transform(data.follow_up).astype(float)
        groups = encode_groups(data.groups, len(X))
        outputs = np.zeros((len(split.test), targets.shape[1]))
        for column, target in enumerate(targets.T):
            rows = split.train[~np.isnan(target[split.train])]
            if (patients := len(set(groups[rows]))) < 3:
                continue
            # With a row for each patient, leaving one out has a closed form.
            inner = (
                None if patients == len(rows) else [*GroupKFold(3).split(rows, rows, groups[rows])]
            )
            ridge = RidgeCV(
                np.logspace(-1, 6, 15), scoring=inner and "neg_mean_squared_error", cv=inner
            )
            outputs[:, column] = ridge.fit(X[rows], target[rows]).predict(X[split.test])
        forecast = encoder.inverse_transform(outputs)
        return {"predict_follow_up": forecast.to_numpy(), "follow_up_names": np.array([*forecast])}


def _encode_inputs(data: Data, split: Split) -> np.ndarray:
    return (
        fit_standard_encoder(data.X.iloc[split.train], BASELINE_FLOOR)
        .transform(data.X)
        .astype(float)
    )


class LinearProbe(BaseEstimator):
    """A tuned logistic regression on the 512 pooled outputs of a frozen ResNet-18.

    Parameters
    ----------
    side : int, default=128
        The size in pixels to which images are resized.
    """

    uses_keras = True

    def __init__(self, side: int = 128) -> None:
        self.side = side

    def run_fold(self, data: Data, split: Split) -> Arrays:
        """Run one fold.

        Parameters
        ----------
        data : Data
            All rows.
        split : Split
            The rows to train and test on.

        Returns
        -------
        dict of arrays
            "predict" and "predict_proba" for the test rows.
        """
        from ..backend import keras
        from ..estimators import resnet
        from ..optimized import feature_cache
        from ..training import seed_scope

        X = data.X.reshape(*data.X.shape[:3], -1)
        with seed_scope(0):
            images = keras.Input(X.shape[1:])
            pooled = keras.layers.GlobalAveragePooling2D()(resnet.stages(images, 4, self.side)[-1])
            network = resnet.load_imagenet(keras.Model(images, pooled))
        features = feature_cache.compute_features(network, X, cache_size=2 * len(X)).astype(float)
        scaled = StandardScaler().fit(features[split.train]).transform(features)
        return make_tuned_logistic().fit_predict(scaled, data, split)


class Timed(BaseEstimator):
    """Adds a fold's CPU time to its outputs. Other processes do not affect that time.

    Parameters
    ----------
    model : estimator
        The estimator to time.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def run_fold(self, data: Data, split: Split) -> Arrays:
        """Run one fold.

        Parameters
        ----------
        data : Data
            All rows.
        split : Split
            The rows to train and test on.

        Returns
        -------
        dict of arrays
            The outputs of `model`, and "cpu_seconds".
        """
        start = process_time()
        outputs = run_fold(self.model, data, split)
        return outputs | {"cpu_seconds": np.array(process_time() - start)}
