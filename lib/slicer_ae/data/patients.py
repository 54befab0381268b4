"""Reading steps about patients. `assign_patients` alone decides who the patient is."""

import pandas as pd

from ..errors import format_list, suggest_name
from .cells import normalize_ids, normalize_values
from .listing import FILE
from .options import (
    NONE,
    Ambiguity,
    AmbiguousInputError,
    find_column,
    format_option,
    require_column,
)
from .request import FOLLOW_UP, INPUT, LABEL, PATIENT, ROW, ReadRequest, is_internal_column

_NO_PATIENT = {format_option("patient", NONE): "each row is a different person, or nobody knows"}
_DATE_FORMATS = (
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%b-%Y",
    "%d-%B-%Y",
    "%d%b%Y",
    "%b-%d-%Y",
    "%B-%d-%Y",
    "%m-%Y",
    "%b-%Y",
)
_MONTH_AND_YEAR = r"([1-9]|1[0-2])\.(19|20)\d\d"
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p")


def assign_patients(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Add each row's patient, from the column, field or DICOM header that `patient` declares."""
    declared, column = request.options.patient, request.patient_column
    if column is not None:
        ids = frame[column].astype("str").where(normalize_values(frame[column]).notna())
        if not ids.hasnans or request.for_prediction:
            return frame.assign(**{PATIENT: ids})
        rows = format_list(frame[FILE if FILE in frame else ROW][ids.isna()], 5)
        problem = f"{declared} gives no patient for the rows {rows}. Give each an id, or:"
        choices = {format_option("where", f"{column}=*"): "leave those rows out"}
        choices = {} if is_internal_column(column) else choices
    elif request.for_prediction or (declared or "").casefold() == NONE:
        return frame
    elif declared is not None:
        hint = (
            suggest_name(declared, request.columns) if request.columns else "It has no labels file."
        )
        problem, choices = f"there is no column or DICOM header {declared}. {hint}", {}
    else:
        problem = (
            "patient is not set, so one person could be on both sides of a split. "
            "slicer-ae check lists the columns and sample paths."
        )
        choices = {"-p patient COLUMN": "a column of ids, or header for the DICOM PatientID"}
        if FILE in frame:
            choices["-p patient '{patient}_*'"] = "a pattern that finds the id in each path"
    raise AmbiguousInputError(Ambiguity(f"{request.source}: {problem}", choices | _NO_PATIENT))


def normalize_patients(frame: pd.DataFrame, request: ReadRequest) -> pd.Series:
    """Return the patients' ids in the form in which they are compared."""
    return normalize_ids(frame[PATIENT], request.options.ids == "loose")


def validate_id_spellings(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Require `ids` if there are ids such as `P001` and `P1`, which may be one person or two."""
    if PATIENT not in frame or request.options.ids:
        return frame
    distinct = frame[PATIENT][~normalize_patients(frame, request).duplicated()]
    loose = normalize_ids(distinct, loose=True)
    if not len(repeated := loose[loose.duplicated()]):
        return frame
    problem = (
        f"{request.source} has ids that differ only in zeros or punctuation, such as "
        f"{format_list(distinct[loose == repeated.iloc[0]])}."
    )
    choices = {"-p ids loose": "they are one person", "-p ids exact": "they are different people"}
    raise AmbiguousInputError(Ambiguity(problem, choices))


def select_visits(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """For `visits first:COLUMN`, keep each patient's earliest row, with the latest outcome."""
    if PATIENT not in frame or not request.table or request.options.visits == "all":
        return frame
    keys = frame[FILE] if FILE in frame else normalize_patients(frame, request)
    if keys.is_unique or keys.hasnans:
        return frame
    choices = {
        "-p visits first:COLUMN": "the earliest row by that column, with the latest outcome",
        "-p visits first:row": "the same, if each patient's rows are in chronological order",
        "-p visits all": "use every row as it is",
    }
    if request.options.visits is None:
        is_filled, is_repeat = frame[request.list_columns(INPUT)].notna(), keys.duplicated()
        is_sparse = (is_filled[is_repeat].mean() < 0.05) & (is_filled[~is_repeat].mean() > 0.5)
        is_sparse |= (is_filled[~is_repeat].mean() < 0.05) & (is_filled[is_repeat].mean() > 0.5)
        if (
            request.for_prediction
            or is_repeat.sum() < max(2, len(frame) / 10)
            or not is_sparse.any()
        ):
            return frame
        columns = format_list(is_sparse.index[is_sparse], 4)
        problem = f"{request.source} has several rows for a patient, with {columns} in only one."
        raise AmbiguousInputError(Ambiguity(problem, choices))
    if not (name := request.options.visits.partition(":")[2]):
        problem = f"visits is first, but no column says which row of {request.source} is earliest."
        raise AmbiguousInputError(Ambiguity(problem, choices))
    is_file_order = name == "row" and not find_column(request.columns, name)
    column = ROW if is_file_order else require_column(request.columns, name, request.source)
    ordered = frame.loc[_rank_visits(frame[column], keys, request).sort_values(kind="stable").index]
    outcomes = frame.columns.intersection([LABEL, *request.list_columns(FOLLOW_UP)])
    ordered = ordered.assign(**ordered[outcomes].groupby(keys).transform("last"))
    return ordered[~keys[ordered.index].duplicated()].sort_index()


def _rank_visits(column: pd.Series, keys: pd.Series, request: ReadRequest) -> pd.Series:
    """Rank each patient's rows by numbers, or by dates if every valid format gives one order."""
    candidates, texts = [column], None
    if column.dtype.kind not in "iuf":
        texts = column.str.replace(r"^(\w+)[/. ](\w+)[/., ]+(\d+)", r"\1-\2-\3", regex=True)
        texts = texts.str.replace(r"^(\w+)[/. ](\d{4})$", r"\1-\2", regex=True)
    elif (padded := column.map("{:.4f}".format)).str.fullmatch(_MONTH_AND_YEAR).all():
        texts = padded.str.replace(".", "-")  # a reader takes 11.2019 for a number
    if texts is not None:
        formats = ["ISO8601", *(date + time for date in _DATE_FORMATS for time in _TIME_FORMATS)]
        candidates = [pd.to_datetime(texts, "coerce", utc=True, format=f) for f in formats]
    ranks = [values.groupby(keys).rank() for values in candidates if not values.hasnans]
    if not ranks or not all(ranks[0].equals(other) for other in ranks):
        problem = (
            f"{request.source}: {column.name} cannot order the visits. Every row needs a number, "
            "or an unambiguous date such as 2024-02-01."
        )
        raise AmbiguousInputError(Ambiguity(problem, {}))
    return ranks[0]
