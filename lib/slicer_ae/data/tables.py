"""A table's cells, interpreted as numbers, `yes` and `no`, or text."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, format_list
from .cells import MISSING, mask_missing_codes, to_snake_case, unify_spellings
from .grid import read_grid
from .options import ReadOptions, find_column

# A number by its decimal mark. The other mark, or a space, may separate the thousands.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other}\s]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
_CODE = re.compile(r"0\d+|\d{16,}|\d+E\d+")
# What SAS, Stata and a failed formula leave in a cell.
_ERROR_VALUE = re.compile(r"\.[a-z]?|#(VALUE!|DIV/0!|REF!|NAME\?|NUM!|NULL!)", re.IGNORECASE)
# A unit never follows a full stop, so 101.png is a file's name.
QUANTITY = re.compile(r"([+-]?\d[\d.,]*) ?((?<!\.)(?:%|°?[^\W\d_]+(?:/[^\W\d_]+\d?)?))?")
INEQUALITY = re.compile(r"^[<>≤≥]=? *(?=-?\d)")


class Table(NamedTuple):
    """A table that has been read.

    Attributes
    ----------
    frame : DataFrame
    path : Path
    units : dict
        The unit of each column that was typed with one.
    encoding : str or None
        The encoding that a text file was read with.
    """

    frame: pd.DataFrame
    path: Path
    units: dict[str, str]
    encoding: str | None


def load_table(
    path: str | Path,
    *,
    sheet: str | None = None,
    missing: Sequence[Any] = (),
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table as numbers, `yes` and `no`, and text, with NaN for a missing value.

    Parameters
    ----------
    path : str or Path
        CSV (which may be compressed), Excel, OpenDocument, Stata or Parquet.
    sheet : str, optional
        The sheet of a workbook that has several.
    missing : sequence, optional
        Codes for a missing value, such as `999` or `age=999`.
    encoding : str, optional
        The encoding of a CSV file that is not UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    DataFrame
        Digits with leading zeros remain text.

    Raises
    ------
    InputError
        If the file is unreadable or ambiguous.
    """
    return read_table(path, ReadOptions(sheet=sheet, missing=missing, encoding=encoding)).frame


def read_table(
    path: str | Path,
    options: ReadOptions,
    verbatim: Iterable[str | None] = (),
    categorical: Iterable[str] = (),
) -> Table:
    """Read a table, with some columns exempt from interpretation.

    Parameters
    ----------
    path : str or Path
        As for `load_table`.
    options : ReadOptions
        Its `sheet`, `encoding`, `missing` and `keep` apply.
    verbatim : iterable of str
        Columns of ids, file names or labels, which remain exactly as typed.
    categorical : iterable of str
        Columns that are categories even if their values look like numbers.

    Returns
    -------
    Table
    """
    kinds = {to_snake_case(name): "categorical" for name in categorical}
    kinds |= {to_snake_case(name): "verbatim" for name in verbatim if name}

    @cache
    def get_kind(name: str) -> str | None:
        return kinds.get(to_snake_case(name)) if kinds else None

    grid, cells = read_grid(Path(path).expanduser(), options, lambda name: bool(get_kind(name)))
    _reject_units_row({name: cells[name] for name in cells if not get_kind(name)}, path)
    limits = [item.removesuffix("=limit") for item in options.keep if item.endswith("=limit")]
    censored = {find_column(cells, name) for name in limits}
    columns: dict[str, Any] = dict(cells)
    units, numeric, decimal_marks = dict[str, str](), {}, set(grid.decimal_marks)
    for name, column in cells.items():
        if column.dtype != object or get_kind(name) == "verbatim":
            columns[name] = pd.array(column, "str") if get_kind(name) else _downcast(column)
            continue
        codes, texts = _factorize_present(column, name, options.missing)
        texts = [INEQUALITY.sub("", text) for text in texts] if name in censored else texts
        unit, candidates = (None, {}) if get_kind(name) else _parse_numbers(texts)
        if not candidates:
            counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:].tolist()
            levels = np.array([*unify_spellings(texts, counts), None], object)
            columns[name] = pd.array(levels[codes], "str")
            continue
        units |= {name: unit} if unit else {}
        decimal_marks |= set(candidates) if len(candidates) == 1 else set()
        numeric[name] = codes, texts, candidates
    for name, (codes, texts, candidates) in numeric.items():
        location = f"{path}: in {name}"
        numbers = _choose_numbers(candidates, texts, decimal_marks, grid.separator, location)
        columns[name] = _downcast(np.array([*numbers, np.nan])[codes])
    frame = pd.DataFrame(columns)
    if options.missing:
        interpreted = frame[[name for name in frame if get_kind(name) != "verbatim"]]
        frame = pd.DataFrame(columns | dict(mask_missing_codes(interpreted, options.missing)))
    return Table(frame, Path(path), units, grid.encoding)


def _is_missing(text: str) -> bool:
    return text.casefold() in MISSING or (text[0] in ".#" and bool(_ERROR_VALUE.fullmatch(text)))


def _factorize_present(
    column: np.ndarray, name: str, missing: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """Return each row's index among the distinct cells, or −1 if it is missing, and those cells."""
    codes, texts = pd.factorize(column)
    is_missing = np.array(list(map(_is_missing, texts)), bool)
    if missing and not all(map(str.isdigit, texts)):
        is_missing |= (
            mask_missing_codes(pd.DataFrame({name: texts}), missing)[name].isna().to_numpy()
        )
    if is_missing.any():
        codes, texts = pd.factorize(np.append(np.where(is_missing, None, texts), [None])[codes])
    return codes, texts.tolist()


def _parse_numbers(texts: list[str]) -> tuple[str | None, dict[str, list[float]]]:
    """Return the cells' common unit, and their values under each decimal mark that fits all."""
    unit = None
    if all(map(QUANTITY.fullmatch, texts)):
        parts = [match.groups("") for match in map(QUANTITY.fullmatch, texts) if match]
        suffixes = {suffix.casefold() for _, suffix in parts}
        # Among a few numbers without a suffix, `1a` is a stage.
        if len(suffixes - {""}) == 1 and ("" not in suffixes or len(texts) > 10):
            unit, texts = max(suffixes), [number for number, _ in parts]
    if not unit and any(map(_CODE.fullmatch, texts)):
        return None, {}
    return unit, {
        mark: [float("".join(text.replace(other, "").split()).replace(",", ".")) for text in texts]
        for mark, other in (".,", ",.")
        if all(map(_NUMBER[mark].fullmatch, texts))
    }


def _choose_numbers(
    candidates: dict[str, list[float]],
    texts: list[str],
    established_marks: set[str],
    separator: str,
    location: str,
) -> list[float]:
    """Where `1,234` has two values, the file's other numbers must decide between them."""
    first, last = candidates[min(candidates)], candidates[max(candidates)]
    if first == last:
        return first
    example = next(text for text, a, b in zip(texts, first, last, strict=True) if a != b)
    conventional = {"."} if separator != ";" and "," not in example else set()
    marks = established_marks or conventional
    if separator in {",", ""}:  # here, another column's `1,2` may be a list and not a number
        marks = marks | conventional
    if len(marks) != 1:
        raise InputError(
            f"{location}, {example} could be a decimal or a number of thousands. "
            "Save it with commas between columns, decimal points and no thousands separator."
        )
    return candidates[min(marks)]


def _downcast(numbers: np.ndarray) -> np.ndarray:
    """Convert floats to integers if that loses nothing."""
    if numbers.dtype.kind != "f" or not numbers[0].is_integer():
        return numbers
    is_integer = (numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53)
    return numbers.astype(int) if is_integer.all() else numbers


def _reject_units_row(columns: dict[str, np.ndarray], path: object) -> None:
    """Reject words above numbers, in a first row that shares no value with the other rows."""
    units = []
    for column in columns.values():
        if pd.isna(first := column[0]):
            continue
        if column.dtype != object or re.match(r"[-+<>.,]*\d", first) or first in column[1:]:
            return
        others = [text for text in pd.unique(column[1:]) if text and not _is_missing(text)]
        if len(others) > 1 and not _is_missing(first) and _parse_numbers(others)[1]:
            units.append(first)
    if units:
        raise InputError(
            f"{path}: the row below the header has {format_list(units)} above columns of numbers. "
            "If it holds units or a second header, delete it."
        )
