"""Which files are the images: a directory's contents, or the files that a labels file names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from ..errors import InputError, format_list
from . import pixels
from .grid import TABLE_NAME
from .options import (
    Ambiguity,
    AmbiguousInputError,
    ReadOptions,
    find_column,
    format_option,
    require_column,
)
from .patterns import is_file_pattern, list_fields
from .tables import Table, read_table

FILE, IS_ABSENT = "<file>", "<is absent>"
FILE_COLUMNS = (
    "file",
    "filename",
    "file_name",
    "path",
    "file_path",
    "filepath",
    "image",
    "image_name",
)
LABEL_COLUMNS = ("label", "class", "diagnosis", "target")


@dataclass(frozen=True, eq=False)
class Listing:
    """Everything that is known about some images, except their pixels.

    Attributes
    ----------
    frame : DataFrame
        A row for each file, or for each row of the labels file. `FILE` is the path from
        `directory`, and the other columns come from the labels file and the DICOM headers.
    source : str or Path
        What messages call these images.
    directory : Path or None
        None for a named set that has no files.
    table : Table or None
        The labels file.
    file_column : str or None
        The column of the labels file that names the images.
    skipped_files : list of str
        The files in `directory` that are not images, or that the labels file does not name.
    """

    frame: pd.DataFrame
    source: str | Path
    directory: Path | None = None
    table: Table | None = None
    file_column: str | None = None
    skipped_files: list[str] = field(default_factory=list)


def list_images(path: Path, options: ReadOptions, categorical: Sequence[str] = ()) -> Listing:
    """List the images, without decoding them.

    Parameters
    ----------
    path : Path
        A directory, a labels file or one image.
    options : ReadOptions
    categorical : sequence of str
        As for `read_table`.

    Returns
    -------
    Listing
    """
    directory = path if path.is_dir() else path.parent
    is_image = path.is_file() and pixels.probe_image(path) is not None
    if not is_image and (table_path := _find_labels_file(path, options) if path.is_dir() else path):
        table = read_table(table_path, options, list_verbatim_columns(options), categorical)
        return _list_from_table(table, options, list_files(path) if path.is_dir() else [])
    files = [path.name] if is_image else list_files(directory)
    headers = {f: h for f in files if (h := pixels.probe_image(directory / f)) is not None}
    if not headers:
        raise InputError(f"{path} holds no PNG, JPEG, TIFF, BMP or DICOM image.")
    frame = pd.DataFrame([{FILE: file} | header for file, header in headers.items()])
    return Listing(frame, path, directory, skipped_files=sorted(set(files) - set(headers)))


def list_verbatim_columns(options: ReadOptions) -> list[str | None]:
    """Return the names of the columns of file names, ids and labels."""
    declared = [options.file, options.label, options.patient, *list_fields(options)]
    return [*declared, "file", "label", "patient"]


def _is_system_file(name: str) -> bool:
    return name.startswith((".", "~$")) or name.casefold() in {"__macosx", "thumbs.db", "dicomdir"}


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths below `directory`, without system files and run outputs."""
    files, visited = [], set()
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        # An output directory contains figures, and a symbolic link may form a cycle.
        if Path(parent).resolve() in visited or ".slicer-ae-run" in names:
            subdirectories.clear()
            continue
        visited.add(Path(parent).resolve())
        subdirectories[:] = sorted(name for name in subdirectories if not _is_system_file(name))
        prefix = Path(parent).relative_to(directory)
        files += [(prefix / name).as_posix() for name in names if not _is_system_file(name)]
    return sorted(files)


def find_excluded_files(files: Iterable[str], exclude: Sequence[str]) -> set[str]:
    """Return the files that `exclude` names by the end of their path, a glob or a directory."""
    names = {_normalize_path(name) for name in exclude if is_file_pattern(name)}
    globs = [f"*/{name}{'*' * name.endswith('/')}" for name in names if re.search(r"[*?]|/$", name)]
    return {
        file
        for file in (files if names else ())
        if names.intersection(_list_path_suffixes(file))
        or any(fnmatchcase(f"/{_normalize_path(file)}", glob) for glob in globs)
    }


def offer_file_exclusion(files: Iterable[str]) -> dict[str, str]:
    """Return the choice of an `Ambiguity` that excludes these files."""
    names = [file if is_file_pattern(file) else f"./{file}" for file in files]
    return {format_option("exclude", *names): "skip those images"}


def find_file_column(table: pd.DataFrame, name: str | None) -> str | None:
    """Return the named column, one with a conventional name, or the only one of image names."""
    if column := find_column(table, name, *FILE_COLUMNS):
        return column
    columns = [
        column
        for column, cell in table.iloc[0].items()
        if isinstance(cell, str) and os.path.splitext(cell)[1].lower() in pixels.SUFFIXES
    ]
    return columns[0] if len(columns) == 1 else None


def match_file_names(names: pd.Series, files: Sequence[str], source: object) -> pd.Series:
    """Find the file that each cell names.

    Parameters
    ----------
    names : Series
        The ends of paths, in any case and with or without the extension, or longer paths.
    files : sequence of str
        The relative paths to choose from.
    source : object
        The table, for messages.

    Returns
    -------
    Series of str
        The item of `files` for each name, or NaN if there is none.
    """
    by_path, by_suffix = {_normalize_path(file): file for file in files}, defaultdict(set)
    for file in files:
        for suffix in _list_path_suffixes(file) + _list_path_suffixes(os.path.splitext(file)[0]):
            by_suffix[suffix].add(file)
    names, matches = names.convert_dtypes().astype("str"), {}
    for name in names.dropna().unique():
        suffixes = _list_path_suffixes(name)
        candidates = [by_path[suffix] for suffix in suffixes if suffix in by_path][:1]
        if len(candidates := candidates or sorted(by_suffix.get(suffixes[0], ()))) > 1:
            raise InputError(
                f"{source}: {name} could be {format_list(candidates, 3)}. Give its directory too, "
                "or skip a directory: -p exclude DIRECTORY/"
            )
        matches[name] = min(candidates, default=None)
    return names.map(matches).astype("str")


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")


def _list_path_suffixes(path: str) -> list[str]:
    parts = _normalize_path(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _find_labels_file(directory: Path, options: ReadOptions) -> Path | None:
    """Return `labels.*`, or the one table with a conventional file column or a declared column."""
    paths = [path for path in sorted(directory.iterdir()) if not _is_system_file(path.name)]
    stems = {path: match[1] for path in paths if (match := TABLE_NAME.fullmatch(path.name))}
    candidates = [path for path, stem in stems.items() if stem.casefold() == "labels"]
    for path in [] if candidates else stems:
        table = read_table(path, options).frame
        names = options.file, options.label, options.patient, *FILE_COLUMNS
        if find_file_column(table, options.file) and find_column(table, *names):
            candidates.append(path)
    if len(candidates) > 1:
        choices = {format_option("images", path): "use this one" for path in candidates}
        problem = f"{directory} has the labels files {format_list(p.name for p in candidates)}."
        raise AmbiguousInputError(Ambiguity(problem, choices))
    return min(candidates, default=None)


def _list_from_table(table: Table, options: ReadOptions, directory_files: list[str]) -> Listing:
    frame, directory = table.frame, table.path.parent
    if (column := find_file_column(frame, options.file)) is None:
        if options.file:
            require_column(frame, options.file, table.path)
        raise InputError(
            f"file is not set, and {table.path} has the columns {format_list(frame)}. "
            "Name the one that lists the images: -p file COLUMN"
        )
    if (is_blank := frame[column].isna()).any():
        rows = format_list(frame.index[is_blank] + 1)
        raise InputError(f"{table.path}: {column} is empty in data rows {rows}.")
    names = frame[column].astype("str").str.replace("\\", "/").str.removeprefix("./")
    files = _locate_files(names, table.path, options.exclude)
    headers = {file: pixels.probe_image(directory / file) for file in files.dropna().unique()}
    header_frame = pd.DataFrame([headers.get(file) or {} for file in files], frame.index)
    frame = frame.join(header_frame.drop(columns=frame.columns, errors="ignore"))
    frame = frame.assign(**{FILE: files.fillna(names), IS_ABSENT: files.isna()})
    skipped_files = sorted(set(directory_files) - {*headers, table.path.name})
    return Listing(frame, table.path, directory, table, column, skipped_files)


def _locate_files(names: pd.Series, table_path: Path, exclude: Sequence[str]) -> pd.Series:
    """Resolve names from the table's directory, or by their end, or from a parent directory."""
    directory = table_path.parent.absolute()
    files = names.where([os.path.isfile(os.path.join(directory, name)) for name in names])
    if files.hasnans:
        present = list_files(directory)
        present = sorted(set(present) - find_excluded_files(present, exclude))
        images = [file for file in present if pixels.probe_image(directory / file) is not None]
        # A longer path may name a sibling directory's file, so parents are searched first.
        prefixes = names[files.isna()].str.extract("^([^/]+)/")[0]
        for parent in directory.parents:
            existing = [p for p in prefixes.dropna().unique() if (parent / p).is_dir()]
            for index, name in names[prefixes.index[prefixes.isin(existing)]].items():
                if pd.isna(files[index]) and (parent / name).is_file():
                    files[index] = Path(os.path.relpath(parent / name, directory)).as_posix()
        files = files.fillna(match_file_names(names[files.isna()], images, table_path))
    return files
