"""Reading steps that select rows: by `exclude`, by `where`, and by whether a file exists."""

import pandas as pd

from ..errors import InputError, format_list
from .cells import normalize_values
from .classes import BLANK, match_classes
from .listing import FILE, IS_ABSENT, find_excluded_files
from .options import Ambiguity, AmbiguousInputError, find_column, require_column
from .patterns import extract_fields, list_patterns
from .request import ReadRequest


def exclude_files(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Drop the images that `exclude` names."""
    if FILE not in frame:
        return frame
    return frame[~frame[FILE].isin(find_excluded_files(frame[FILE], request.options.exclude))]


def add_path_fields(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Add a column for each field of the path patterns."""
    fields = pd.DataFrame(index=frame.index)
    for pattern in list_patterns(request.options) if FILE in frame else []:
        matches = extract_fields(frame[FILE], pattern)
        if matches.isna().all(axis=None) and not request.schema:
            raise InputError(
                f"The pattern {pattern} matches no path in {request.source}, such as "
                f"{frame[FILE].iloc[0]}. slicer-ae check suggests patterns."
            )
        fields = fields.combine_first(matches)
    return frame.assign(**fields.astype("str").rename(columns=request.field_columns))


def filter_images(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Apply the conditions of `where` that can be evaluated before the join."""
    for name, allowed in request.options.parse_conditions().items():
        if (column := _find_image_column(name, request)) is not None:
            frame = _apply_condition(frame, column, allowed, request)
    return frame


def filter_rows(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Apply the other conditions. One that a model saved is skipped if its column is absent."""
    saved_conditions = request.schema.options.parse_conditions() if request.schema else {}
    for name, allowed in request.options.parse_conditions().items():
        is_skipped = name in saved_conditions and not find_column(request.columns, name)
        if not (is_skipped or _find_image_column(name, request)):
            column = find_column(request.table_columns, name)
            column = column or require_column(request.columns, name, request.source)
            frame = _apply_condition(frame, column, allowed, request)
    return frame


def _find_image_column(name: str, request: ReadRequest) -> str | None:
    if name == "file" and request.listing:
        return FILE
    column = find_column(request.image_columns, name)
    is_cohorts = find_column(request.table_columns, name)
    return None if is_cohorts and column not in request.field_columns.values() else column


def _apply_condition(
    frame: pd.DataFrame, column: str, allowed: list[str], request: ReadRequest
) -> pd.DataFrame:
    values = frame[column].astype("str").where(normalize_values(frame[column]).notna(), BLANK)
    if column == FILE:  # a file may be named without its directories
        allowed = [*allowed, *(f"*/{pattern}" for pattern in allowed)]
    if not (is_allowed := values.isin(match_classes(values.unique(), allowed))).any():
        raise InputError(
            f"where leaves no row of {request.source}: {column} has "
            f"{format_list(values.unique(), 8)}, and not {format_list(allowed)}."
        )
    return frame[is_allowed]


def drop_absent_files(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Drop the listed files that do not exist, if `skip_missing` allows it."""
    if IS_ABSENT not in frame or not len(absent := frame[FILE][frame[IS_ABSENT]].unique()):
        return frame
    if request.options.skip_missing and not frame[IS_ABSENT].all():
        return frame[~frame[IS_ABSENT]]
    problem = f"{request.source} names {len(absent)} missing file(s): {format_list(absent, 20)}."
    choices = {} if frame[IS_ABSENT].all() else {"-p skip_missing True": "continue without them"}
    raise AmbiguousInputError(Ambiguity(problem, choices))
