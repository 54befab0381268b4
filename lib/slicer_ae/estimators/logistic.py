"""A penalized logistic regression on a table, which a `Predictor` can hold and save."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedGroupKFold
from threadpoolctl import threadpool_limits

from ..errors import InputError, format_list
from .dual_loss import BASELINE_FLOOR, fit_standard_encoder
from .validation import encode_groups, encode_labels, find_classes

INVERSE_PENALTIES = np.logspace(-4, 1, 11).tolist()


class LogisticClassifier(BaseEstimator):
    """An L2-penalized logistic regression, tuned by its Brier score on three folds by patient.

    Parameters
    ----------
    random_state : int or None, default=None
        Seeds the folds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    columns_ : ColumnEncoder
        Imputes and standardizes the columns.
    coef_, intercept_ : ndarray
        As in scikit-learn, for the encoded columns.
    """

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any, groups: Any = None) -> Self:
        """Choose the penalty, and fit the coefficients.

        Parameters
        ----------
        X : DataFrame
        y : array-like of shape (n_rows,)
        groups : array-like of shape (n_rows,), optional
            Each row's patient.

        Returns
        -------
        self
        """
        self.classes_, self.feature_names_in_ = find_classes(X, y), list(X)
        self.columns_ = fit_standard_encoder(X, BASELINE_FLOOR)
        class_indices = encode_labels(y, self.classes_)
        folds = StratifiedGroupKFold(3, shuffle=True, random_state=self.random_state)
        regression = LogisticRegressionCV(
            Cs=INVERSE_PENALTIES,
            l1_ratios=(0,),
            cv=list(folds.split(X, class_indices, encode_groups(groups, len(X)))),
            scoring="neg_brier_score",
            max_iter=1000,
            use_legacy_attributes=False,
        )
        with threadpool_limits(1):  # 34 small fits, which threads only slow down on a busy machine
            regression.fit(self.transform(X), class_indices)
        self.coef_, self.intercept_ = regression.coef_, regression.intercept_
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Impute and standardize the columns.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        if absent := [name for name in self.feature_names_in_ if name not in X]:
            raise InputError(f"X lacks {format_list(absent)}, which the model was fitted on.")
        return self.columns_.transform(X[self.feature_names_in_]).astype(float)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """Predict class probabilities.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        logits = self.transform(X) @ self.coef_.T + self.intercept_
        return softmax(logits if len(self.classes_) > 2 else np.c_[0 * logits, logits], axis=1)
