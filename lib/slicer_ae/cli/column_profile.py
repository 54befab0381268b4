"""The table of candidate inputs that `check` prints: how well each column predicts by itself."""

import re

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ..data.cells import to_snake_case
from ..data.request import LABEL, PATIENT, ROW
from ..data.validation import find_text_problem, is_identifier, leaks_label
from ..notebook.summary import infer_column_type

_PERSON = "patient|subject|u?subj|participant|person|pat|pt"
_NUMBER = "id|no|nr|nbr|num|number|code|key|name"
# `pt` alone is a clotting time, and `hospital` alone is a category.
PERSON_NAME = re.compile(
    rf"(?!pt$)({_PERSON}|case|record)_?({_NUMBER})?|({_NUMBER})_?({_PERSON})|mrn|pid|eid|seqn"
    r"|(medical_record|nhs|chart)_?(id|no|nr|num|number)|hospital_?(no|nr|num|number)"
)
ID_NAME = re.compile(rf"{PERSON_NAME.pattern}|(.*_)?(id|mrn|pid|uid)|id_.*")
_OUTCOME_NAME = re.compile(
    r"(.*_)?(label|target|outcome|death|surviv\w*|discharge|follow_?up)(_.*)?"
)
SUSPECT_AUC = 0.8


def profile_columns(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Describe candidate inputs. The AUCs use every row, so they select nothing for a model.

    Parameters
    ----------
    frame : DataFrame
        The result of the reading steps.
    columns : list of str
        The candidates.

    Returns
    -------
    DataFrame
        `column`, `type`, `missing`, `distinct`, `auc`, and a `note` that is empty for a usable
        column. Columns that may leak the label come first, and then the strongest.
    """
    frame = frame.drop_duplicates(ROW) if ROW in frame else frame
    y = pd.factorize(frame[LABEL])[0] if LABEL in frame else np.full(len(frame), -1)
    patients = frame[PATIENT] if PATIENT in frame else pd.Series(frame.index, frame.index)
    records = []
    for name, column in frame[columns].items():
        distinct_count, auc = column.nunique(), compute_column_auc(column, y)
        is_text, snake_case = column.dtype.kind not in "biuf", to_snake_case(name)
        is_personal = distinct_count > 10 and (
            ID_NAME.fullmatch(snake_case)
            or (is_text and patients.groupby(column).nunique().median() < 2)
        )
        note = ""
        if is_text and (problem := find_text_problem(column)[0]):
            note = re.split("[,:]|[.] ", problem)[0]
        elif is_personal or is_identifier(column):
            note = "may be an id"
        elif auc >= SUSPECT_AUC or leaks_label(column, y) or _has_pure_level(column, y):
            note = "may leak the label"
        elif _OUTCOME_NAME.fullmatch(snake_case):
            note = "is named like an outcome"
        elif distinct_count == 0:
            note = "is empty"
        records.append(
            (name, infer_column_type(column), column.isna().mean(), distinct_count, auc, note)
        )
    profile = pd.DataFrame(
        records, columns=["column", "type", "missing", "distinct", "auc", "note"]
    )
    priority = profile["auc"].astype(float).fillna(0) + profile["note"].eq("may leak the label")
    return profile.loc[priority.sort_values(ascending=False, kind="stable").index]


def compute_column_auc(column: pd.Series, y: np.ndarray) -> float:
    """Return the best one-against-rest AUC of a column's values or of its missingness.

    Parameters
    ----------
    column : Series
        Numbers count in either direction. A category scores by its class rate in other rows.
    y : ndarray of shape (n_rows,)
        Class indices, with −1 for an unlabelled row.

    Returns
    -------
    float
        NaN without two classes.
    """
    values, y = column.to_numpy()[y >= 0], y[y >= 0]
    if len(counts := np.bincount(y)) < 2:
        return np.nan
    is_present, aucs = pd.notna(values), [0.5]
    for index in np.argsort(counts)[-1 if len(counts) == 2 else -10 :]:
        is_positive = y == index
        if not is_present.all():
            aucs.append(0.5 + abs(_compute_auc(is_present, is_positive) - 0.5))
        if column.dtype.kind in "biuf" or column.nunique() <= 2:
            scores = values if column.dtype.kind in "biuf" else pd.factorize(values)[0]
            aucs.append(0.5 + abs(_compute_auc(scores[is_present], is_positive[is_present]) - 0.5))
        else:
            aucs.append(_compute_auc(_encode_out_of_fold(values, is_positive), is_positive))
    return max(aucs)


def _compute_auc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """The Mann–Whitney form, as `roc_auc_score` is too slow for thousands of columns."""
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    if not positives or not negatives:
        return 0.5
    rank_sum = rankdata(scores)[is_positive].sum()
    return float((rank_sum - positives * (positives + 1) / 2) / (positives * negatives))


def _encode_out_of_fold(values: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    levels, scores = pd.factorize(values)[0] + 1, np.zeros(len(values))
    folds = np.random.default_rng(0).permutation(len(values)) % 5
    for is_test in folds == np.arange(5)[:, None]:
        residuals = (is_positive - is_positive[~is_test].mean()) * ~is_test
        means = np.bincount(levels, residuals) / (np.bincount(levels, ~is_test) + 1)
        scores[is_test] = means[levels[is_test]]
    return scores


def _has_pure_level(column: pd.Series, y: np.ndarray) -> bool:
    """Detect a value that occurs in only one class, too often for chance: a cause of death."""
    levels, y = pd.factorize(column.to_numpy()[y >= 0])[0], y[y >= 0]
    if not len(y) or not 0 <= levels.max() < 10:
        return False
    counts = np.zeros((levels.max() + 2, y.max() + 1), int)
    np.add.at(counts, (levels, y), 1)
    is_pure = (counts == counts.sum(axis=1, keepdims=True)) & (counts >= 5)
    return bool((is_pure & ((counts.sum(axis=0) / len(y)) ** counts < 0.005)).any())
