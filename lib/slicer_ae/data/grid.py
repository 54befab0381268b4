"""A table's file, as people save them, read into the cells below its header."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from ..errors import InputError, format_list
from .cells import MISSING
from .options import Ambiguity, AmbiguousInputError, ReadOptions, format_option, match_names

MAX_BYTES = 500_000_000
TABLE_NAME = re.compile(r"(.*?)\.([ct]sv(\.(gz|zip|bz2|xz))?|xls[xm]?|ods|dta|parquet)", re.I)
_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}
_BINARY_READERS: dict[str, Any] = {".dta": pd.read_stata, ".parquet": pd.read_parquet}
_DEFAULT_ENCODINGS = ["utf-8", "cp1252"]  # after UTF-16, which has a byte-order mark
_HEAD_LENGTH = 60  # the number of rows that are searched for the header
_NA_VALUES = sorted({"NaN", "N/A", *MISSING, *map(str.upper, MISSING)})
_NO_DECIMAL_MARK = "\x01"  # with it, pandas parses only integers
_NO_DATA = "it needs a row of column names, with data below it"


@dataclass
class Grid:
    """A table's cells, before formatted numbers and categories are interpreted.

    Attributes
    ----------
    header_rows : list of list of str
        The file's rows up to and including the header.
    cells : list of ndarray
        Each column below the header: text, or numbers that have only one interpretation.
    separator : str
        The CSV separator. It is empty for a workbook.
    decimal_marks : set of str
        The decimal marks that the numeric columns establish.
    encoding : str or None
        The encoding of a text file.
    """

    header_rows: list[list[str]]
    cells: list[np.ndarray]
    separator: str = ""
    decimal_marks: set[str] = field(default_factory=set)
    encoding: str | None = None


def read_grid(
    path: Path, options: ReadOptions, is_text: Callable[[str], bool]
) -> tuple[Grid, dict[str, np.ndarray]]:
    """Read a table's file.

    Parameters
    ----------
    path : Path
        CSV (which may be compressed), Excel, OpenDocument, Stata or Parquet.
    options : ReadOptions
        Its `sheet` and `encoding` apply.
    is_text : callable
        Given a column's name, whether that column must not be parsed as numbers.

    Returns
    -------
    grid : Grid
    columns : dict
        The data rows of each named column. Text is trimmed, with None for an empty cell.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        _require_size(_get_uncompressed_size(path))
        if (suffix := path.suffix.lower()) in _WORKBOOK_SUFFIXES:
            grid = _read_workbook(path, options.sheet)
        elif suffix in _BINARY_READERS:
            grid = _parse_csv(_BINARY_READERS[suffix](path).to_csv(index=False), is_text, ",")
        else:
            text, encoding = _read_text(path, options.encoding)
            grid = _parse_csv(text, is_text)
            grid.encoding = encoding
        return grid, _drop_non_data_rows(_name_columns(grid))
    except InputError:
        raise
    except Exception as error:  # each parser raises its own exception types
        raise InputError(f"Cannot read {path} as a table: {str(error).strip()}") from error


def _require_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 10**6} MB")


def _get_uncompressed_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _read_workbook(path: Path, sheet_name: str | None) -> Grid:
    """Read one sheet, and repeat the value of a merged cell in each of its rows."""
    with pd.ExcelFile(path, engine="calamine") as file:
        sheets = {
            name: file.book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
            for name in file.sheet_names
        }
    tables = [name for name, sheet in sheets.items() if min(sheet.height, sheet.width) > 1]
    names = match_names(sheets, [sheet_name] if sheet_name else []) or tables or list(sheets)
    if len(names) > 1:
        choices = {format_option("sheet", name): f"{sheets[name].height} rows" for name in names}
        problem = f"sheet is not set, and {path} has the sheets {format_list(names)}."
        raise AmbiguousInputError(Ambiguity(problem, choices))
    if (sheet := sheets[names[0]]).start is None:
        raise ValueError(_NO_DATA)
    # pandas would convert every empty cell above a stray value in the sheet's last row.
    rows = {
        index: [str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in row]
        for index, row in enumerate(sheet.iter_rows())
        if index < _HEAD_LENGTH or row.count("") < len(row)
    }
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        if top in rows and 0 <= (column := left - sheet.start[1]) < sheet.width:
            for index in rows.keys() & range(top + 1, bottom + 1):
                rows[index][column] = rows[top][column]
    cells = list(rows.values())
    start = _find_header_index(cells[:_HEAD_LENGTH]) + 1
    return Grid(cells[:start], list(np.array(cells[start:], object).reshape(-1, sheet.width).T))


def _read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    from bs4 import UnicodeDammit

    with get_handle(path, "rb", compression="infer", is_text=False) as handles:
        content = handles.handle.read(MAX_BYTES + 1)
    _require_size(len(content))
    if encoding or not content:
        encoding = encoding or "utf-8"
        return content.decode(encoding).removeprefix("\ufeff"), encoding
    decoded = UnicodeDammit(content, user_encodings=_DEFAULT_ENCODINGS)
    encoding = decoded.original_encoding or "utf-8"
    if decoded.contains_replacement_characters or not encoding.startswith(("utf", "cp1252")):
        raise ValueError("it is not UTF-8, UTF-16 or Windows-1252. Add: -p encoding NAME")
    return decoded.unicode_markup or "", encoding


def _parse_csv(text: str, is_text: Callable[[str], bool], separator: str | None = None) -> Grid:
    if not text or text.isspace():
        raise ValueError("it holds no text")
    if "\0" in text:
        raise ValueError("it has NUL bytes, so it is damaged or not text. Save it as UTF-8 CSV")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    separator = separator or _choose_separator(text)
    reader = csv.reader(_iterate_lines(text), delimiter=separator, skipinitialspace=True)
    head, line_counts = zip(
        *((r, reader.line_num) for r in islice(reader, _HEAD_LENGTH)), strict=True
    )
    header_index, width = _find_header_index(list(head)), max(map(len, head))
    body = text[sum(map(len, islice(_iterate_lines(text), line_counts[header_index]))) :]
    decimal_mark, established_marks = _choose_decimal_mark(body, separator)

    def parse_columns(text_indices: list[int], **options: Any) -> dict[int, np.ndarray]:
        # In a label column, `?` must remain distinct from an empty cell.
        na_values = dict.fromkeys(range(width), _NA_VALUES) | dict.fromkeys(text_indices, [""])
        frame = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=separator,
            names=range(width),
            dtype=dict.fromkeys(text_indices, object) or None,
            decimal=decimal_mark,
            na_values=na_values if text_indices else _NA_VALUES,
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
            **options,
        )
        return {index: column.to_numpy() for index, column in frame.items()}

    columns = parse_columns(
        [i for i, name in enumerate(head[header_index]) if is_text(name.strip())]
    )
    if code_indices := _find_code_columns(columns, body, separator):
        columns |= parse_columns(code_indices, usecols=code_indices)
    if '"' in body:
        _require_balanced_quotes(columns, separator)
    return Grid(
        list(head[: header_index + 1]), list(columns.values()), separator, established_marks
    )


def _iterate_lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _choose_separator(text: str) -> str:
    """Choose the one that splits the most rows. A comma may be a decimal mark, so it loses ties."""
    lines = [line[:2000] for line in islice(_iterate_lines(text), _HEAD_LENGTH)]
    counts = {s: sum(len(row) > 1 for row in csv.reader(lines, delimiter=s)) for s in "\t;|,"}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ","


def _choose_decimal_mark(body: str, separator: str) -> tuple[str, set[str]]:
    """Return the mark that pandas may use, and the marks that cannot be thousands separators."""
    sample, boundary = f"\n{body[:50_000]}\n", f"[{separator}\n]"
    established = {
        mark
        for mark in ".,".replace(separator, "")
        if re.search(rf"{boundary}-?(0[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}})){boundary}", sample)
    }
    if len(established) == 1:
        return min(established), established
    has_comma = re.search(r'" *-?\d+,\d' if separator == "," else r",(?<=\d,)\d", body)
    return _NO_DECIMAL_MARK if has_comma or separator == ";" else ".", established


def _find_code_columns(columns: dict[int, np.ndarray], body: str, separator: str) -> list[int]:
    """Return the integer columns if parsing may have altered a code such as `007` or `10E1`."""
    integers = {
        index: column
        for index, column in columns.items()
        if column.dtype.kind in "iuf" and len(column) and not abs(np.modf(column[0])[0]) > 0
    }
    boundary = f'[{separator}\n" ]'
    expressions = (rf"0(?<={boundary}0)\d+{boundary}", rf"E(?<=\dE)\d+{boundary}")
    text = f"\n{body}\n" if integers else ""
    has_codes = any(re.search(expression, text) for expression in expressions)
    return [i for i, column in integers.items() if has_codes or (np.abs(column) >= 1e15).any()]


def _require_balanced_quotes(columns: dict[int, np.ndarray], separator: str) -> None:
    field_start = re.compile(rf"{re.escape(separator)}\S")
    for column in columns.values():
        for cell in pd.unique(column) if column.dtype == object else ():
            line_breaks = str(cell).count("\n")
            if line_breaks and line_breaks * (len(columns) - 1) <= len(field_start.findall(cell)):
                raise ValueError(f"a stray quotation mark before {cell[:20]!r} joins several rows")


def _find_header_index(head: list[list[str]]) -> int:
    """Return the first row that fills over half of the columns in use. Titles fill fewer."""
    filled = [{index for index, cell in enumerate(row) if cell.strip()} for row in head]
    column_count = len(set().union(*filled))
    for index, indices in enumerate(filled):
        if len(indices) > column_count / 2:
            return index
    raise ValueError(_NO_DATA)


def _trim_column(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "iuf":
        return column
    codes, cells = pd.factorize(column)
    return np.array([*(_trim_cell(str(cell)) or None for cell in cells), None])[codes]


def _trim_cell(cell: str) -> str:
    """Also remove the apostrophe that keeps a spreadsheet from evaluating text as a formula."""
    cell = cell.strip().replace("−", "-")
    if not cell.isascii():
        is_full_width_number = re.fullmatch(r"[-－]?[\d．.,]+", cell)
        cell = unicodedata.normalize("NFKC" if is_full_width_number else "NFC", cell)
    return cell[1:] if cell[:2] in {"'=", "'+", "'-", "'@"} else cell


def _name_columns(grid: Grid) -> dict[str, np.ndarray]:
    """Drop the unnamed columns that hold row numbers or occasional notes, and reject any other."""
    *upper_rows, header = grid.header_rows
    names, row_number = list(map(_trim_cell, header)), len(grid.header_rows)
    columns = {}
    for index, column in enumerate(map(_trim_column, grid.cells)):
        if name := "".join(names[index : index + 1]):
            if name in columns:
                raise ValueError(f"it has two columns called {name}")
            columns[name] = column
        elif len(cells := column[pd.notna(column)]):
            if upper_rows and (upper_name := "".join(upper_rows[-1][index : index + 1]).strip()):
                raise ValueError(
                    f"its header takes two rows, {row_number - 1} and {row_number}, and only the "
                    f"upper one names {upper_name}. Put all the names in one row"
                )
            are_notes = (
                index < len(names) and not any(names[index:]) and 2 * len(cells) < len(column)
            )
            are_row_numbers = not columns and len(set(cells)) == len(cells)
            if not (are_notes or (are_row_numbers and all(str(c).isdigit() for c in cells))):
                raise ValueError(
                    f"column {index + 1} has data but no name in row {row_number}, the header. "
                    "Name it, or look for a stray separator, a wide title or a header of two rows"
                )
    return columns


def _is_footnote(cells: list[object]) -> bool:
    """Detect a sentence or a rule, alone in the first column. An id or a file name is neither."""
    is_prose = re.fullmatch(r"\W+|(?!.*\.\w{3,4}$)(\S+ +){2,}.*|\S+: .*", str(cells[0]))
    return bool(is_prose and pd.isna(cells[1:]).all())


def _drop_non_data_rows(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Drop empty rows, repeated headers, footnotes and a final row of totals."""
    is_data = np.logical_or.reduce([pd.notna(column) for column in columns.values()])
    if all(column.dtype == object for column in columns.values()):
        is_data &= ~np.logical_and.reduce([column == name for name, column in columns.items()])
    if not len(rows := np.flatnonzero(is_data)):
        raise ValueError(_NO_DATA)
    while min(len(rows), len(columns)) > 2 and _is_footnote(
        [c[rows[-1]] for c in columns.values()]
    ):
        rows = rows[:-1]
    first = next(column for column in columns.values() if pd.notna(column[rows[-1]]))
    is_total = re.fullmatch(r"(grand )?totals?:?|sum:?", str(first[rows[-1]]), re.IGNORECASE)
    if is_total and len(rows) > 2 and (first == first[rows[-1]]).sum() == 1:
        rows = rows[:-1]
    return columns if len(rows) == len(is_data) else {n: c[rows] for n, c in columns.items()}
