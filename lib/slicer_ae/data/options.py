"""What the user declares about the files, and the error that asks for a further declaration."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

from ..errors import InputError, suggest_name
from .cells import normalize_value, to_snake_case

NONE = "none"  # as `patient` or `inputs`


@dataclass(frozen=True)
class ReadOptions:
    """The options of `docs/your-data.md`, as the user gave them.

    An option that takes several values also takes them as one comma-separated string.

    Attributes
    ----------
    patient : str or None
        A column, `header`, a path pattern or `none`. It is required before any split.
    inputs : sequence of str
        Column names or globs, or `none`. It is required for a cohort.
    pattern : str or None
        A path pattern whose fields become columns, such as `p{subject_id}/s{study_id}/*`.
    where : sequence of str
        Conditions that a row must meet, such as `view=PA,AP`, `sex!=M` or `age>=65`.
    file, label : str or None
        The columns of file names and of classes.
    positive : str or None
        The positive classes or findings.
    negative : sequence of str
        The negative classes or findings. `blank` is an empty cell.
    follow_up, exclude : sequence of str
        Columns recorded after baseline; columns or files to leave out.
    keep : sequence of str
        Columns, classes or files to accept despite a validation error.
    missing : sequence of str
        Codes for a missing value, such as `999` or `age=999`.
    skip_missing : bool
        Whether to continue without listed files that are absent.
    sheet, encoding : str or None
        A workbook's sheet; a CSV file's encoding.
    ids : {"loose", "exact"} or None
        Whether `P001` and `P1` are one identifier.
    visits : str or None
        `all`, or `first:COLUMN` for each patient's earliest row by that column.
    scale : str or None
        The value of white in high bit depth images: `4095`, `-1024:3071` or `each`.
    """

    patient: str | None = None
    inputs: Sequence[str] = ()
    pattern: str | None = None
    where: Sequence[str] = ()
    file: str | None = None
    label: str | None = None
    positive: str | None = None
    negative: Sequence[str] = ()
    follow_up: Sequence[str] = ()
    exclude: Sequence[str] = ()
    keep: Sequence[str] = ()
    missing: Sequence[str] = ()
    skip_missing: bool = False
    sheet: str | None = None
    encoding: str | None = None
    ids: str | None = None
    visits: str | None = None
    scale: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.default == ():
                items = value if isinstance(value, list | tuple | set) else split_list(value)
                object.__setattr__(self, field.name, tuple(map(str, items)))
            elif field.default is None and value is not None:
                object.__setattr__(self, field.name, str(value))
        for name, (expression, expected) in _SYNTAX.items():
            if (value := getattr(self, name)) is not None and not re.fullmatch(expression, value):
                raise InputError(f"{name} must be {expected}, not {value}.")

    def override(self, changes: Mapping[str, Any]) -> Self:
        """Replace some options.

        Parameters
        ----------
        changes : mapping
            New values by name. None, False and an empty list leave an option unchanged.

        Returns
        -------
        ReadOptions
        """
        return replace(
            self, **{k: v for k, v in changes.items() if v not in (None, [], ()) and v is not False}
        )

    def parse_conditions(self) -> dict[tuple[str, str], list[str]]:
        """Parse `where`.

        Returns
        -------
        dict
            The values of each (column, operator).
        """
        conditions: dict[tuple[str, str], list[str]] = {}
        key = None
        for item in split_list(",".join(self.where)):
            if match := re.fullmatch(r"([^<>=!]+)(!=|<=|>=|=|<|>)(.+)", item):
                key, item = (match[1].strip(), match[2]), match[3].strip()
            if key is None:
                raise InputError(f"where must look like view=PA,AP or age>=65, not {item}.")
            conditions.setdefault(key, []).append(item)
        return conditions


OPTION_NAMES = {field.name for field in fields(ReadOptions)}
_LIST_OPTIONS = {field.name for field in fields(ReadOptions) if field.default == ()} | {"positive"}
_SYNTAX = {
    "ids": ("loose|exact", "loose or exact"),
    "visits": ("all|first(:.+)?", "all or first:COLUMN"),
    "scale": (r"each|(-?\d+\.?\d*:)?-?\d+\.?\d*", "like 4095, -1024:3071 or each"),
}


def split_list(value: object) -> list[str]:
    """Split a comma-separated value. None gives an empty list."""
    items = [] if value is None else str(value).split(",")
    return [item.strip() for item in items if item.strip()]


def _normalize_spelling(name: object) -> tuple[str, list[str]]:
    """Ignore case and punctuation, except the signs that tell `HER2+` from `HER2-`."""
    return to_snake_case(name), re.findall(r"[+<>≤≥]|[-−]$", str(name).strip())


def match_names(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the names that each pattern matches: exactly, as a glob, or in another spelling."""
    candidates, matches = dict.fromkeys(names), []
    for pattern in patterns:
        if pattern in candidates:
            matches.append(pattern)
            continue
        glob, spelling = normalize_value(pattern), _normalize_spelling(pattern)
        is_word = any(map(str.isalpha, pattern))
        matches += [name for name in candidates if fnmatchcase(normalize_value(name), glob)] or [
            name for name in candidates if is_word and _normalize_spelling(name) == spelling
        ]
    return list(dict.fromkeys(matches))


def find_column(columns: Iterable[str], *names: str | None) -> str | None:
    """Return the column that the first matching name denotes, ignoring case and spacing."""
    columns = list(columns)
    for name in filter(None, names):
        if name in columns:
            return name
        spelling = _normalize_spelling(name)
        matches = [column for column in columns if _normalize_spelling(column) == spelling]
        if len(matches) == 1:
            return matches[0]
    return None


def require_column(columns: Iterable[str], name: str, source: object) -> str:
    """Return the result of `find_column`, or raise an `InputError` that suggests a name."""
    if (column := find_column(columns := list(columns), name)) is None:
        hint = suggest_name(name, columns) if columns else "It has no labels file or pattern."
        raise InputError(f"{source} has no column {name}. {hint}")
    return column


def format_option(name: str, *values: object) -> str:
    """Return `-p name a,b`, quoted for a shell. In a list, `?` matches a comma inside a value."""
    items = [str(v).replace(",", "?") if name in _LIST_OPTIONS else str(v) for v in values]
    return f"-p {name} {shlex.quote(','.join(items))}"


class Ambiguity(NamedTuple):
    """A problem that a declaration resolves.

    Attributes
    ----------
    problem : str
        What is undeclared or suspect.
    choices : dict
        Options to paste, each with its meaning.
    """

    problem: str
    choices: dict[str, str]

    def __str__(self) -> str:
        lines = [f"    {option}    # {meaning}" for option, meaning in self.choices.items()]
        return "\n".join([self.problem, *lines])


class AmbiguousInputError(InputError):
    """Reports every unresolved ambiguity at once.

    Parameters
    ----------
    *ambiguities : Ambiguity
    """

    def __init__(self, *ambiguities: Ambiguity) -> None:
        super().__init__(*ambiguities)
        self.ambiguities = ambiguities

    def __str__(self) -> str:
        return "\n".join(map(str, self.ambiguities))
