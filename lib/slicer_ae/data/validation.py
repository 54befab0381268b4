"""Reading steps that validate the declared columns and the kind of images. They change no row."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..errors import InputError, format_list, suggest_name
from .cells import normalize_values, to_snake_case
from .classes import BLANK, match_classes
from .listing import FILE
from .options import (
    NONE,
    Ambiguity,
    AmbiguousInputError,
    ReadOptions,
    find_column,
    format_option,
    match_names,
    split_list,
)
from .request import FOLLOW_UP, INPUT, LABEL, PATIENT, ROW, ReadRequest
from .tables import INEQUALITY, QUANTITY

_HIGH_CODES = {9, 77, 88, 97, 98, 99, 99.9, 777, 888, 997, 998, 999, 999.9, 999.99, 8888, 9998}
_HIGH_CODES |= {7777, 9999, 99999, 999999}
_CODES = {*_HIGH_CODES, *(-code for code in _HIGH_CODES), -1, -7, -8}
DATE = re.compile(
    r"\d{1,4}([-/. ])(\d{1,2}|[a-z]{3,9})\1\d{1,4}(\b|t)|[a-z]{3,9} \d{1,2},? \d{4}"
    r"|\d{1,2}[a-z]{3}\d{2,4}\b|(19|20)\d\d[-/](0[1-9]|1[0-2])$",
    re.IGNORECASE,
)
# For the columns whose name matches a key, the values that do not denote a frontal X-ray.
_OTHER_IMAGE_KINDS = {
    "view(_position)?|projection|frontal_lateral": (
        "l|[lr]l[do]?|[lr][ap]o|lat|.*lateral|.*(decubitus|oblique).*|axial|coronal|sagittal"
    ),
    "modality": "ct|mri?|us|pt|nm|mg|xa|rf",
    "intent": "for processing",
}


def require_inputs(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Require `inputs` for a cohort."""
    if request.table and not request.options.inputs:
        choices = {
            "-p inputs COLUMNS": "names or globs of the columns that were known at baseline",
            "-p inputs '*'": "every column but the label, follow-up, ids and exclude",
        }
        if request.listing:
            choices[format_option("inputs", NONE)] = "take only labels and ids from it"
        problem = f"{request.source}: inputs is not set. slicer-ae check lists the columns."
        raise AmbiguousInputError(Ambiguity(problem, choices))
    if not request.listing and not request.list_columns(INPUT):
        raise InputError(f"inputs leaves no column of {request.source} to predict from.")
    return frame


def validate_option_items(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reject an item of `missing` or `positive` that matches nothing, such as a misspelt one."""
    if request.schema:  # new files need not have everything that a saved option names
        return frame
    for name, separator, _ in (rule.partition("=") for rule in request.options.missing):
        if separator and any(map(str.isalpha, name)):
            known = ["label", *request.columns]
            if to_snake_case(name) not in map(to_snake_case, known):
                raise InputError(f"missing names no column {name}. {suggest_name(name, known)}")
    if LABEL in frame and len(items := split_list(request.options.positive)) > 1:
        classes = list(map(str, frame[LABEL].dropna().unique()))
        unmatched = [item for item in items if not match_classes([*classes, BLANK], [item])]
        # If none matches, the commas may be part of one class's name.
        if 0 < len(unmatched) < len(items) and request.options.positive not in classes:
            hint = suggest_name(unmatched[0], classes)
            raise InputError(f"positive names no class {unmatched[0]}. {hint}")
    return frame


def validate_image_kinds(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reject lateral, CT or unprocessed images among others, unless `where` or `keep` decides."""
    if FILE not in frame:
        return frame
    accepted, ambiguities = request.list_accepted_columns(), []
    for names, other_kinds in _OTHER_IMAGE_KINDS.items():
        for name in (n for n in request.columns if re.fullmatch(names, to_snake_case(n))):
            is_other = normalize_values(frame[name]).astype("str").str.fullmatch(other_kinds)
            if name in accepted or is_other.all() or not is_other.any():
                continue
            first, *others = frame[name][~is_other].fillna("blank").unique()
            choices = {
                format_option("where", f"{name}={first}", *others): "leave those images out",
                format_option("keep", name): "use every image",
            }
            kinds = format_list(frame[name][is_other].unique())
            problem = f"{request.source}: {name} is {kinds} for {is_other.sum()} of the images."
            ambiguities.append(Ambiguity(problem, choices))
    if ambiguities:
        raise AmbiguousInputError(*ambiguities)
    return frame


def validate_follow_up(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reject follow-up columns that hold missing-value codes, dates or free text."""
    return _validate_columns(frame, request, FOLLOW_UP)


def validate_inputs(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reject inputs that hold missing-value codes, dates, free text, ids or the label."""
    return _validate_columns(frame, request, INPUT)


def _validate_columns(frame: pd.DataFrame, request: ReadRequest, role: str) -> pd.DataFrame:
    rows = frame.drop_duplicates(ROW) if ROW in frame and FILE in frame else frame
    table = rows[request.list_columns(role)]
    class_indices = pd.factorize(rows[LABEL])[0] if LABEL in rows else np.full(len(rows), -1)
    accepted = set(match_names(table, request.options.keep))
    has_visits = PATIENT in rows and not rows[PATIENT].is_unique
    is_first = ~rows[PATIENT].duplicated().to_numpy() if has_visits else None
    ambiguities, codes_by_column = [], {}
    for name, column in table.items():
        if name in accepted:
            continue
        is_text = column.dtype.kind not in "biuf"
        problem, choices = find_text_problem(column) if is_text else (None, {})
        if not problem and role == INPUT:
            if is_identifier(column) or (has_visits and is_identifier(column[is_first])):
                problem = "looks like an id or a row number, which may follow the outcome."
            elif leaks_label(column, class_indices):
                problem = "predicts the label almost perfectly. Was it known at baseline?"
            if problem:
                choices = {
                    format_option("exclude", name): "leave it out",
                    format_option("keep", name): "use it as it is",
                }
        if problem:
            choices.setdefault(format_option("exclude", name), "leave it out")
            ambiguities.append(Ambiguity(f"{request.source}: {name} {problem}", choices))
        elif not is_text and (codes := _find_missing_codes(column.to_numpy(float))):
            codes_by_column[name] = codes
    if codes_by_column:
        ambiguities.append(
            _describe_missing_codes(
                rows[request.list_columns(INPUT, FOLLOW_UP)], codes_by_column, request.source
            )
        )
    if ambiguities:
        raise AmbiguousInputError(*ambiguities)
    return frame


def is_identifier(column: pd.Series) -> bool:
    """Detect integers as long as record numbers, or unique ones that are sorted or dense."""
    if column.dtype.kind not in "iuf":
        return False
    values = column.to_numpy(float)
    if len(values := values[np.isfinite(values)]) < 20 or (values != np.rint(values)).any():
        return False
    ordered = np.sort(values)
    if ordered[len(values) // 2] >= 100_000 and (values % 10 == 0).mean() < 0.3:
        return True
    if not (gaps := np.diff(ordered)).all():
        return False
    is_sorted = (values == ordered).all() or (values == ordered[::-1]).all()
    return bool(is_sorted or len(values) / np.median(gaps) >= 20)


def reject_missing_codes(
    table: pd.DataFrame, statistics: Mapping[str, tuple[float, float]], options: ReadOptions
) -> None:
    """Reject codes such as 999 in new rows, given each column's training median and deviation."""
    codes_by_column, accepted = {}, match_names(table, options.keep)
    for name, (median, deviation) in statistics.items():
        column = find_column(table, name)
        if column and column not in accepted and table[column].dtype.kind in "iuf":
            # Typical training values stand in for the other rows, of which there may be none.
            typical = median + deviation * np.array([-1, 0.1, 1, 2])
            typical = typical.clip(0 if median > 0 else None)
            if codes := _find_missing_codes(np.r_[table[column].to_numpy(float), typical]):
                codes_by_column[column] = codes
    if codes_by_column:
        raise AmbiguousInputError(_describe_missing_codes(table, codes_by_column, "The new table"))


def _find_missing_codes(values: np.ndarray) -> list[float]:
    """Return conventional codes, such as 999 or −9, that lie far from all the other values."""
    values = values[~np.isnan(values)]
    if not len(values) or not {values.min(), values.max()} & _CODES:
        return []
    distinct = np.unique(values)
    is_code = np.isin(distinct, list(_CODES))
    if len(others := distinct[~is_code]) < 2:
        return []
    codes = []
    for code in distinct[is_code]:
        gap = max(code - others[-1], others[0] - code)
        is_only_negative = code < 0 <= others[0] and (
            len(others) > 2 or (values == code).mean() < 0.15
        )
        if is_only_negative or gap > np.ptp(others) * (2.5 if abs(code) < 10 else 1):
            codes.append(float(code))
    return codes


def _describe_missing_codes(
    table: pd.DataFrame, codes_by_column: dict[str, list[float]], source: object
) -> Ambiguity:
    """Offer a code for the whole table, unless it is a true value in another column."""
    numbers, rules, cases = table.select_dtypes("number"), [], []
    is_true_value = {
        code: any(
            code not in codes_by_column.get(n, ()) for n in numbers.columns[numbers.eq(code).any()]
        )
        for code in set().union(*codes_by_column.values())
    }
    for name, codes in codes_by_column.items():
        scope = f"{name.replace(',', ' ')}="
        rules += [f"{scope * is_true_value[code]}{code:g}" for code in codes]
        cases.append(f"{format_list(f'{code:g}' for code in codes)} in {name}")
    choices = {
        format_option("missing", *dict.fromkeys(rules)): "it is a code for a missing value",
        format_option("keep", *codes_by_column): "it is a true value",
    }
    return Ambiguity(f"{source} has {format_list(cases, 6)}, far from the other values.", choices)


def leaks_label(column: pd.Series, class_indices: np.ndarray) -> bool:
    """Return whether a column's few levels, a threshold or its missingness gives the class."""
    values, y = column.to_numpy()[class_indices >= 0], class_indices[class_indices >= 0]
    is_present = pd.notna(values)
    if not is_present.all() and _determines_class(is_present.astype(int), y):
        return True
    values, y = values[is_present], y[is_present]
    levels, distinct = pd.factorize(values)
    if len(distinct) <= len(y) / 5 and _determines_class(levels, y):
        return True
    if column.dtype.kind not in "iuf" or _count_majority_errors(y) < 10:
        return False
    ranges = np.array(sorted((values[y == k].min(), values[y == k].max()) for k in np.unique(y)))
    return bool((ranges[1:, 0] > ranges[:-1, 1]).all())


def _count_majority_errors(y: np.ndarray) -> int:
    return len(y) - int(np.bincount(y).max(initial=0))


def _determines_class(levels: np.ndarray, y: np.ndarray) -> bool:
    """Return whether each level's majority class removes 95% of the overall majority's errors."""
    if (baseline_errors := _count_majority_errors(y)) < 5:
        return False
    counts = np.zeros((levels.max() + 1, y.max() + 1), int)
    np.add.at(counts, (levels, y), 1)
    return len(y) - counts.max(axis=1).sum() <= baseline_errors / 20


def find_text_problem(column: pd.Series) -> tuple[str | None, dict[str, str]]:
    """Return why a text column is not a usable category, if so, and options that repair it."""
    cells = [str(cell) for cell in column.dropna().unique()]
    if dates := [cell for cell in cells if DATE.match(cell)]:
        return f"holds dates, such as {dates[0]}.", {}
    matches = {c: m for c in cells if (m := QUANTITY.fullmatch(c)) and not re.fullmatch(r"0\d+", c)}
    words = [cell for cell in cells if cell not in matches]
    if len({match[1] for match in matches.values()}) > max(6, len(words) / 4):
        examples = {(match[2] or "").casefold(): cell for cell, match in matches.items()}
        if len(examples.keys() - {""}) > 1 or not words:
            forms = format_list(dict.fromkeys([cells[0], *examples.values()]), 5)
            return f"has numbers in different forms: {forms}. Make them consistent, or:", {}
        choices = {}
        if len(words) <= 20 and "," not in "".join(words):
            rules = [f"{column.name}={word}" for word in words]
            choices[format_option("missing", *rules)] = "those cells are missing"
        if any(map(INEQUALITY.match, words)):
            choices[format_option("keep", f"{column.name}=limit")] = "read <5 as 5, and >89 as 89"
        return f"mixes numbers with {format_list(words, 5)}. Correct those cells, or:", choices
    if len(cells) > max(20, column.count() / 2):
        return f"is neither numbers nor a few categories: it holds {format_list(cells[:3])}.", {}
    return None, {}
