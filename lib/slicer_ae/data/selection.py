"""Reading steps that select rows: by `exclude`, by `where`, and by whether a file exists."""

from operator import ge, gt, le, lt

import pandas as pd

from ..errors import InputError, format_list, suggest_name
from .cells import normalize_values
from .classes import BLANK, match_classes
from .listing import FILE, IS_ABSENT, find_excluded_files
from .options import Ambiguity, AmbiguousInputError, find_column, require_column
from .patterns import extract_fields, list_patterns
from .request import ReadRequest

_ORDERINGS = {"<": lt, "<=": le, ">": gt, ">=": ge}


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
                f"{frame[FILE].iloc[0]}. docs/your-data.md describes patterns."
            )
        fields = fields.combine_first(matches)
    return frame.assign(**fields.astype("str").rename(columns=request.field_columns))


def filter_images(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Apply the conditions of `where` that can be evaluated before the join."""
    selected = frame
    for (name, operator), items in request.options.parse_conditions().items():
        if (column := _find_image_column(name, request)) is not None:
            selected = _apply_condition(selected, frame[column], operator, items, request)
    return selected


def filter_rows(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Apply the other conditions. One that a model saved is skipped if its column is absent."""
    saved_conditions = request.schema.options.parse_conditions() if request.schema else {}
    selected = frame
    for (name, operator), items in request.options.parse_conditions().items():
        is_skipped = (name, operator) in saved_conditions and not find_column(request.columns, name)
        if not (is_skipped or _find_image_column(name, request)):
            column = find_column(request.table_columns, name)
            column = column or require_column(request.columns, name, request.source)
            selected = _apply_condition(selected, frame[column], operator, items, request)
    return selected


def _find_image_column(name: str, request: ReadRequest) -> str | None:
    if name == "file" and request.listing:
        return FILE
    column = find_column(request.image_columns, name)
    is_cohorts = find_column(request.table_columns, name)
    return None if is_cohorts and column not in request.field_columns.values() else column


def _apply_condition(
    frame: pd.DataFrame, column: pd.Series, operator: str, items: list[str], request: ReadRequest
) -> pd.DataFrame:
    """Keep the rows of `frame` that meet one condition. `column` has the rows before any other."""
    values = column.astype("str").where(normalize_values(column).notna(), BLANK)
    distinct, name = values.unique(), str(column.name).strip("<>")
    if operator in _ORDERINGS:
        numbers = pd.to_numeric(values.mask(values == BLANK), errors="coerce")
        limits = pd.to_numeric(pd.Series(items), errors="coerce")
        if len(limits) > 1 or limits.hasnans or numbers[values != BLANK].hasnans:
            raise InputError(
                f"where {name}{operator}{','.join(items)} needs one number and a column of "
                f"numbers. {name} has {format_list(distinct, 8)}."
            )
        is_kept, unmatched = _ORDERINGS[operator](numbers, limits[0]), []
    else:
        # A file may be named without its directories.
        matches = {
            item: match_classes(distinct, [item, f"*/{item}"] if column.name == FILE else [item])
            for item in items
        }
        is_kept = values.isin(set().union(*matches.values())) == (operator == "=")
        unmatched = [item for item in items if not matches[item] and item.casefold() != BLANK]
    if not (is_kept := is_kept[frame.index]).any():
        raise InputError(
            f"where leaves no row of {request.source}: {name} has {format_list(distinct, 8)}, and "
            f"no remaining row has {name}{operator}{','.join(items)}."
        )
    if unmatched and not request.schema:  # new files need not have every value of a saved condition
        raise InputError(
            f"where names {unmatched[0]}, but no {name} in {request.source} matches it. "
            f"{suggest_name(unmatched[0], distinct)}"
        )
    return frame[is_kept]


def drop_absent_files(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Drop the listed files that do not exist, if `skip_missing` allows it."""
    if IS_ABSENT not in frame or not len(absent := frame[FILE][frame[IS_ABSENT]].unique()):
        return frame
    if request.options.skip_missing and not frame[IS_ABSENT].all():
        return frame[~frame[IS_ABSENT]]
    problem = f"{request.source} names {len(absent)} missing file(s): {format_list(absent, 20)}."
    choices = {} if frame[IS_ABSENT].all() else {"-p skip_missing True": "continue without them"}
    raise AmbiguousInputError(Ambiguity(problem, choices))
