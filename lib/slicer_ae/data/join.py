"""Reading steps that join the cohort to the images, and leave one row for each image."""

import pandas as pd

from ..errors import InputError, format_list
from .cells import normalize_ids
from .classes import FINDING_SEPARATOR
from .listing import FILE, offer_file_exclusion
from .options import Ambiguity, AmbiguousInputError, format_option
from .request import FOLLOW_UP, INPUT, LABEL, PATIENT, ROW, ReadRequest

_KEY = "<key>"


def join_cohort(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Pair each image with every row of the cohort that has its file name or its join keys."""
    if not (request.table and request.listing):
        return frame
    table, keys = request.table.frame, request.join_keys

    def compute_keys(loose: bool) -> tuple[pd.Series, pd.Series]:
        if request.table_files is not None:
            return frame[FILE], request.table_files
        return _combine_keys(frame[list(keys.values())], loose), _combine_keys(
            table[list(keys)], loose
        )

    if request.table_files is None and not keys:
        problem = (
            f"Nothing says how {request.source} is joined to the images. Its columns are "
            f"{format_list(table, 8)}, and slicer-ae check suggests one of these options:"
        )
        choices = {
            "-p pattern '{COLUMN}_*'": "each path contains the value of that column",
            "-p file COLUMN": "that column lists the files",
        }
        raise AmbiguousInputError(Ambiguity(problem, choices))
    image_keys, table_keys = compute_keys(request.options.ids == "loose")
    if len(unmatched := frame[FILE][~image_keys.isin(table_keys.dropna())].unique()):
        problem = (
            f"{request.source} has no {format_list(keys) or 'row'} for the images "
            f"{format_list(unmatched, 5)}. Add their rows, or:"
        )
        choices = offer_file_exclusion(unmatched)
        if len(unmatched) == frame[FILE].nunique():
            choices = {"-p pattern PATTERN": "if the paths have another layout"}
        loose_image_keys, loose_table_keys = compute_keys(True)
        if loose_image_keys.isin(loose_table_keys.dropna()).all():
            choices = {"-p ids loose": "ignore zeros and punctuation in ids"} | choices
        raise AmbiguousInputError(Ambiguity(problem, choices))
    images = frame.drop(columns=table.columns, errors="ignore").assign(**{_KEY: image_keys})
    rows = pd.concat([table, pd.DataFrame({_KEY: table_keys, ROW: table.index + 1})], axis=1)
    return images.merge(rows[table_keys.notna()], "left", on=_KEY)


def _combine_keys(columns: pd.DataFrame, loose: bool) -> pd.Series:
    first, *others = (normalize_ids(column, loose) for _, column in columns.items())
    return first.str.cat(others, sep="\n") if others else first


def merge_image_rows(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Merge the rows of an image that has one for each box or reader. It gets all their labels."""
    if FILE not in frame or frame[FILE].is_unique:
        return frame
    if LABEL in frame:
        labels = frame[[FILE, LABEL]].dropna().drop_duplicates().sort_values(LABEL)
        merged = labels.groupby(FILE)[LABEL].agg(FINDING_SEPARATOR.join)
        frame = frame.assign(**{LABEL: frame[FILE].map(merged).astype("str")})
    return frame.drop_duplicates(FILE)


def require_consistent_rows(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reject several rows for one image if merging them would discard an input or a visit."""
    if FILE not in frame or frame[FILE].is_unique:
        return frame
    # A key that identifies a patient, or several images, gives rows that are visits.
    has_visits = bool(request.join_keys) and (
        list(request.join_keys) == [request.patient_column]
        or frame.groupby(_KEY)[FILE].nunique().max() > 1
    )
    columns = [*request.list_columns(INPUT, FOLLOW_UP), PATIENT, *[LABEL] * has_visits]
    if request.for_prediction and request.schema:
        columns = list(request.schema.options.inputs)
    varies = frame.groupby(FILE)[frame.columns.intersection(columns)].nunique() > 1
    if not varies.any(axis=None):
        return frame
    names = [name.strip("<>") for name in varies.columns[varies.any()]]
    files = format_list(varies.index[varies.any(axis=1)], 3)
    problem = (
        f"{request.source} has several rows for {files}, which differ in {format_list(names, 5)}."
    )
    if "patient" in names:
        raise InputError(f"{problem} Correct the ids.")
    choices = {"-p visits first:COLUMN": "use the earliest row by that column"}
    if not has_visits:
        choices = {format_option("exclude", *names): "do not use those columns"}
    raise AmbiguousInputError(Ambiguity(f"{problem} Keep one each, or:", choices))
