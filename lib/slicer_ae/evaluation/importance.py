"""Permutation importance of a `Predictor`'s inputs, on each fold's held-out rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ..estimators.explanations import predict_with_replacements
from ..estimators.predictor import Predictor
from .fold import Arrays, Data, clone_with_seed, collect_outputs, select_fit_arguments
from .splits import Split
from .store import Fold

MAX_ROWS, PERMUTATION_COUNT = 500, 3


class WithImportance(BaseEstimator):
    """Adds follow-up forecasts and, in the first repeat, permutation importance to a fold.

    Parameters
    ----------
    model : Predictor
    """

    def __init__(self, model: Predictor) -> None:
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
            The outputs of `model`, with "importance" and "importance_names".
        """
        # All rows share one coding, so a level that only the test rows have is a new category.
        model = clone_with_seed(self.model, split.seed).set_params(keep=["*"])
        arguments, options = select_fit_arguments(model, data, split)
        outputs = collect_outputs(model.fit(*arguments, **options), data, split)
        if (forecasts := model.forecast_follow_up(data.X.iloc[split.test])).size:
            outputs["predict_follow_up"] = forecasts.to_numpy()
            outputs["follow_up_names"] = np.array(list(forecasts))
        if split.repeat == 0:
            rng = np.random.default_rng(split.seed)
            rows = rng.permutation(split.test)[:MAX_ROWS]
            importance = compute_permutation_importance(model, data.X.iloc[rows], data.y[rows], rng)
            outputs["importance"] = importance.to_numpy()
            outputs["importance_names"] = np.array(list(importance.index))
        return outputs


def compute_permutation_importance(
    model: Predictor, X: pd.DataFrame, y: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Compute the increase in the Brier score when each input is permuted among the rows.

    Parameters
    ----------
    model : Predictor
    X : DataFrame
        Rows that `model` was not trained on.
    y : ndarray of shape (n_rows,)
    rng : Generator

    Returns
    -------
    DataFrame
        A row for each input column and for any image, and a column for each class.
    """
    X, targets = model.prepare_rows(X), np.asarray(y)[:, None] == model.classes_
    scores, encoder = model.score_parts(X), model.get_encoder()
    orders = [rng.permutation(len(X)) for _ in range(PERMUTATION_COUNT)]
    names, predictions = list(encoder.names_) if encoder else [], list[np.ndarray]()
    if names:
        replacements = [(name, X[name].array[order]) for name in names for order in orders]
        predictions += predict_with_replacements(model, X, replacements)
    if "image" in scores:
        names.append("image")
        predictions += [
            model.combine_scores(scores | {"image": scores["image"][order]}) for order in orders
        ]
    errors = np.reshape([(p - targets) ** 2 for p in predictions], (len(names), -1, len(targets.T)))
    unpermuted = np.mean((model.combine_scores(scores) - targets) ** 2, axis=0)
    return pd.DataFrame(errors.mean(axis=1) - unpermuted, names, model.classes_)


def collect_importance(folds: Iterable[Fold]) -> pd.DataFrame:
    """Return the `brier_increase` of each `fold`, `predictor` and `class`."""
    tables = {
        fold.number: pd.DataFrame(fold["importance"], fold["importance_names"], np.unique(fold.y))
        for fold in folds
        if "importance" in fold.arrays
    }
    stacked = pd.concat(tables).stack().rename_axis(["fold", "predictor", "class"])
    return stacked.reset_index(name="brier_increase")
