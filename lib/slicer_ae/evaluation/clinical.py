"""What a clinical paper reports, computed from a table of held-out predictions and nothing else.

That table has a row per record and repeat: `group`, `label`, `predicted`, a `p_CLASS` for each
class, `p_CLASS (NAME)` for each baseline, `subgroup: NAME` for each subgroup, and
`forecast_COLUMN` and `observed_COLUMN` for each follow-up column.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..estimators.calibration import cross_fit_scores, fit_platt_scaling, to_log_odds
from ..estimators.preprocessing import ColumnEncoder
from .clinical_intervals import (
    Estimate,
    estimate_auc,
    estimate_auc_difference,
    estimate_bounded_mean,
    estimate_calibration,
    estimate_proportion,
)
from .store import Fold

RECALIBRATED, TRAINING_PREVALENCE = "Recalibrated here", "Training prevalence"
BASELINE_NAMES = ("Prevalence", TRAINING_PREVALENCE, "Columns", "Coarse pixels", "Border pixels")


def collect_out_of_fold(
    folds: Sequence[Fold], records: pd.DataFrame, follow_up: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Join the test rows' predictions to `records`.

    Parameters
    ----------
    folds : sequence of Fold
        The first fold's estimator is the model, and the others are baselines.
    records, follow_up : DataFrame
        The description, and any follow-up, of each row that was split.

    Returns
    -------
    DataFrame
    """
    tables: dict[int, pd.DataFrame] = {}
    observed = None if follow_up is None else encode_follow_up(follow_up)
    for fold in folds:
        p = pd.DataFrame(fold["predict_proba"], columns=np.unique(fold.y)).add_prefix("p_")
        if fold.name != folds[0].name:
            tables[fold.number] = tables[fold.number].join(p.add_suffix(f" ({fold.name})"))
            continue
        rows = records.iloc[fold.split.test].reset_index(drop=True)
        rows = rows.assign(repeat=fold.split.repeat, fold=fold.number, label=fold.y_true)
        rows = rows.assign(predicted=fold["predict"]).join(p).assign(unfamiliar=fold["unfamiliar"])
        if observed is not None and "predict_follow_up" in fold.arrays:
            forecasts = pd.DataFrame(fold["predict_follow_up"], columns=fold["follow_up_names"])
            actual = observed.iloc[fold.split.test].reset_index(drop=True).filter(list(forecasts))
            rows = rows.join([forecasts.add_prefix("forecast_"), actual.add_prefix("observed_")])
        tables[fold.number] = rows
    return pd.concat(tables.values(), ignore_index=True)


def encode_follow_up(follow_up: pd.DataFrame) -> pd.DataFrame:
    """Return `follow_up` as it is forecast: numbers, with 0 or 1 for yes/no and for each level."""
    encoder = ColumnEncoder(impute=False).fit(follow_up)
    return encoder.inverse_transform(encoder.transform(follow_up)).set_axis(follow_up.index)


def compute_auc(rows: pd.DataFrame, positive: str, column: str | None = None) -> Estimate:
    """Estimate the AUC of `column`, by default the model's, for `positive` against the rest."""
    y_true, groups = _get_outcomes(rows, positive)
    return estimate_auc(y_true, _get_ranking(rows, column or f"p_{positive}"), groups)


def compute_brier_score(rows: pd.DataFrame, positive: str, column: str | None = None) -> Estimate:
    """Estimate the Brier score of `column`, by default the model's."""
    y_true, groups = _get_outcomes(rows, positive)
    return estimate_bounded_mean((rows[column or f"p_{positive}"].to_numpy() - y_true) ** 2, groups)


def compute_classification_measures(rows: pd.DataFrame, positive: str) -> dict[str, Estimate]:
    """Estimate the sensitivity, the specificity and the predictive values, by name."""
    y_true, groups = _get_outcomes(rows, positive)
    y_pred, repeat_count = rows["predicted"].eq(positive).to_numpy(), rows["repeat"].nunique()
    denominators = {"Sensitivity": y_true, "Specificity": ~y_true, "PPV": y_pred, "NPV": ~y_pred}
    return {
        name: estimate_proportion((y_true == y_pred)[mask], groups[mask], repeat_count)
        for name, mask in denominators.items()
    }


def compute_measures(rows: pd.DataFrame, positive: str) -> pd.DataFrame:
    """Estimate discrimination, classification and calibration, for one class against the rest.

    Parameters
    ----------
    rows : DataFrame
        Held-out predictions.
    positive : str
        The class.

    Returns
    -------
    DataFrame
        Each measure's `estimate`, its 95% limits `low` and `high`, and the `class`. An estimate
        is NaN if it is not estimable.
    """
    (y_true, groups), p = _get_outcomes(rows, positive), rows[f"p_{positive}"].to_numpy(float)
    intercept, slope = estimate_calibration(y_true, p, groups)
    measures = {
        "AUC": compute_auc(rows, positive),
        **compute_classification_measures(rows, positive),
        "Brier score": compute_brier_score(rows, positive),
        "Calibration intercept": intercept,
        "Calibration slope": slope,
        "Mean probability": Estimate(p.mean()),
        "Prevalence": Estimate(y_true.mean()),
    }
    if "unfamiliar" in rows:
        measures["Unfamiliar"] = Estimate(rows["unfamiliar"].mean())
    table = pd.DataFrame(list(measures.values()), pd.Index(list(measures), name="measure"))
    return table.assign(**{"class": positive})


def compute_confusion_matrix(rows: pd.DataFrame, positive: str) -> np.ndarray:
    """Return [[TP, FN], [FP, TN]], averaged over the repeats."""
    cells = 2 * rows["label"].ne(positive) + rows["predicted"].ne(positive)
    return np.bincount(cells, minlength=4).reshape(2, 2) / rows["repeat"].nunique()


def compare_baselines(rows: pd.DataFrame, positive: str) -> dict[str, dict[str, Estimate]]:
    """Return each baseline's `auc` and `brier`, and the model's AUC minus its (`difference`)."""
    y_true, groups = _get_outcomes(rows, positive)
    scores = _get_ranking(rows, f"p_{positive}")
    columns = {name: f"p_{positive} ({name})" for name in BASELINE_NAMES}
    return {
        name: {
            "auc": compute_auc(rows, positive, column),
            "brier": compute_brier_score(rows, positive, column),
            "difference": estimate_auc_difference(
                y_true, scores, _get_ranking(rows, column), groups
            ),
        }
        for name, column in columns.items()
        if column in rows
    }


def compare_subgroups(rows: pd.DataFrame, positive: str, column: str) -> dict[str, dict[str, Any]]:
    """Measure performance within each level of `column`.

    Parameters
    ----------
    rows : DataFrame
    positive, column : str

    Returns
    -------
    dict
        For each level: the counts of `records` and `events`, the `AUC`, the classification
        measures, and `association`, the AUC with which the probability identifies that level
        among non-events.
    """
    negatives, results = rows[rows["label"] != positive], {}
    negative_groups, scores = pd.factorize(negatives["group"])[0], negatives[f"p_{positive}"]
    for level, part in rows.groupby(column, observed=True):
        labels, is_member = part["label"][part["repeat"] == 0], negatives[column].eq(level)
        results[level] = {
            "records": len(labels),
            "events": int(labels.eq(positive).sum()),
            "AUC": compute_auc(part, positive),
            **compute_classification_measures(part, positive),
            "association": estimate_auc(is_member.to_numpy(), scores.to_numpy(), negative_groups),
        }
    return results


def summarize_forecast_errors(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each follow-up column's `records`, `mae`, `rmse` and the observed values' `std`."""
    errors = {}
    for column in (column for column in rows if column.startswith("observed_")):
        name = column.removeprefix("observed_")
        if len(error := (rows[f"forecast_{name}"] - rows[column]).dropna()):
            errors[name] = {
                "records": rows["repeat"][error.index].eq(0).sum(),
                "mae": error.abs().mean(),
                "rmse": np.sqrt(np.mean(error**2)),
                "std": rows[column][error.index].std(ddof=0),
            }
    return pd.DataFrame.from_dict(errors, "index")


def compute_net_benefit(rows: pd.DataFrame, positive: str) -> pd.DataFrame:
    """Return Vickers and Elkin's decision curve: the net benefit at each threshold."""
    y_true, p = rows["label"].eq(positive).to_numpy(), rows[f"p_{positive}"].to_numpy()
    curves = {}
    for threshold in np.arange(1, 96) / 100:
        gain = np.where(y_true, 1, -threshold / (1 - threshold))
        curves[threshold] = [np.mean(gain * (p >= threshold)), gain.mean(), 0]
    return pd.DataFrame(curves, ["The model", "Treat all", "Treat none"]).T


def recalibrate_probabilities(rows: pd.DataFrame, positive: str, seed: int = 0) -> np.ndarray:
    """Refit the intercept and slope to the labels of `rows`, cross-fitted by group.

    Parameters
    ----------
    rows : DataFrame
    positive : str
    seed : int, default=0
        Seeds the folds.

    Returns
    -------
    ndarray of shape (n_rows,)
        The probability of `positive`, or NaN if a class has too few groups. A negative slope would
        reverse the ranking, so it is replaced by 0, which predicts the prevalence.
    """
    y_true, groups = _get_outcomes(rows, positive)
    if y_true.all() or not y_true.any():
        return np.full(len(rows), np.nan)
    log_odds, targets = to_log_odds(rows[[f"p_{positive}"] * 2].to_numpy()), y_true.astype(int)

    def fit_predict(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        scaling = fit_platt_scaling(log_odds[train], targets[train], 2)
        if scaling.coef_[0, 0] < 0:
            return np.full(len(test), targets[train].mean())
        return scaling.predict_proba(log_odds[test])[:, 1]

    return cross_fit_scores(fit_predict, targets, groups, 5, seed)[:, 0]


def _get_outcomes(rows: pd.DataFrame, positive: str) -> tuple[np.ndarray, np.ndarray]:
    return rows["label"].eq(positive).to_numpy(), pd.factorize(rows["group"])[0]


def _get_ranking(rows: pd.DataFrame, column: str) -> np.ndarray:
    """Return the scores to rank by. Scores that are constant within each fold are all tied.

    A training prevalence is lower in folds with more test events, so its pooled AUC is below 0.5.
    """
    is_constant = "fold" in rows and rows.groupby("fold")[column].nunique().max() == 1
    has_pairs = is_constant and rows["fold"].duplicated().any()
    return np.zeros(len(rows)) if has_pairs else rows[column].to_numpy(float)
