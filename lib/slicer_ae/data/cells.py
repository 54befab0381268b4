"""The meaning of a cell, however it was typed: missing, yes or no, a number, or text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

IMAGE = "<image>"  # the column that holds each row's pixels
MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"}
YES_NO = {"yes": 1, "y": 1, "true": 1, "checked": 1, "no": 0, "n": 0, "false": 0, "unchecked": 0}
FLAGS = YES_NO | {"1": 1, "0": 0}
NEGATIVE_WORDS = {"n", "0", "no", "negative", "normal", "healthy", "control", "false", "other"}


def normalize_value(value: Any) -> str:
    """Return one form for every way of typing a value: ` Mild` is `mild`, and `2.0` is `2`."""
    text = unicodedata.normalize("NFC", " ".join(str(value).split()))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text.casefold())


def normalize_values(column: pd.Series) -> pd.Series:
    """Apply `normalize_value` to every cell, with NaN for the missing ones."""
    codes, values = _factorize_normalized(column)
    return pd.Series(np.array(values, object)[codes], column.index, object, column.name)


def normalize_ids(ids: pd.Series, loose: bool = False) -> pd.Series:
    """Return identifiers in the form in which they are compared.

    Parameters
    ----------
    ids : Series
        `007`, `7` and `7.0` become equal, as do `ab1` and `AB1`: spreadsheets interchange these.
    loose : bool, default=False
        Whether `P001`, `P1` and `p-1` also become equal.

    Returns
    -------
    Series of str
    """

    def normalize_id(value: Any) -> str:
        text = normalize_value(value)
        if loose:
            return "-".join(run.lstrip("0") for run in re.findall(r"\d+|[^\W\d_]+", text))
        return text.lstrip("0") or "0" if text.isdigit() else text

    return ids.map({value: normalize_id(value) for value in ids.dropna().unique()}).astype("str")


def parse_flags(column: pd.Series) -> pd.Series | None:
    """Return 1, 0 and NaN if every cell is yes, no, 1, 0 or missing, and otherwise None."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
    else:
        (codes, texts), flags = _factorize_normalized(column), FLAGS | {np.nan: np.nan}
        values = np.array([flags.get(text, -1) for text in texts], float)[codes]
    is_flag = (values == 0) | (values == 1) | np.isnan(values)
    return pd.Series(values, column.index, name=column.name) if is_flag.all() else None


def _factorize_normalized(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's index among the normalized values. The last is NaN, for the index −1."""
    codes, values = pd.factorize(column.to_numpy(object))
    texts = map(normalize_value, [*values, ""])
    return codes, [np.nan if text in MISSING else text for text in texts]


def unify_spellings(cells: Sequence[str], counts: Sequence[int]) -> list[str]:
    """Map each distinct cell to `yes` or `no`, or else to its most frequent spelling."""
    normalized = [normalize_value(cell) for cell in cells]
    if FLAGS.keys() >= set(normalized) and set(normalized) - {"n", "0", "1"}:
        return [("no", "yes")[FLAGS[text]] for text in normalized]
    rarest_first = sorted(range(len(cells)), key=lambda index: (counts[index], -index))
    most_frequent = {normalized[index]: cells[index] for index in rarest_first}
    return [most_frequent[text] for text in normalized]


def mask_missing_codes(table: pd.DataFrame, missing: Sequence[str]) -> pd.DataFrame:
    """Replace codes with NaN: `999` in every column, and `age=999` in that column alone."""
    if not missing:
        return table
    rules: list[tuple[str | None, str]] = [(None, rule) for rule in missing]
    rules += [(to_snake_case(rule.partition("=")[0]), rule.partition("=")[2]) for rule in missing]
    columns = dict(table.items())
    for name, column in columns.items():
        scopes = (None, to_snake_case(name))
        codes = {normalize_value(code) for scope, code in rules if scope in scopes}
        if column.dtype.kind in "iuf":
            numbers = [float(code) for code in codes if re.fullmatch(r"-?\d*\.?\d+", code)]
            is_code = np.isin(column.to_numpy(), numbers)
        else:
            is_code = normalize_values(column).isin(codes).to_numpy()
        columns[name] = column.mask(is_code) if is_code.any() else column
    return pd.DataFrame(columns)


def to_snake_case(name: object) -> str:
    """Convert both `PatientID` and `Patient id` to `patient_id`."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name))
    return re.sub(r"[\W_]+", "_", separated).strip("_").casefold()
