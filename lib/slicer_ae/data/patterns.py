"""Path patterns such as `p{subject_id}/s{study_id}/*`, whose fields become columns."""

import re

import pandas as pd

from ..errors import InputError
from .options import ReadOptions

FIELD = re.compile(r"\{([^{}]+)\}")
_WILDCARDS = {"**": ".*", "*": "[^/]*?", "?": "[^/]", "#": r"\d+"}


def list_patterns(options: ReadOptions) -> list[str]:
    """Return the `pattern` option, and the `patient` option if that is a pattern."""
    patterns = [options.pattern] if options.pattern else []
    return patterns + [p for p in [options.patient] if p and FIELD.search(p)]


def list_fields(options: ReadOptions) -> list[str]:
    """Return the names of the fields in `list_patterns(options)`."""
    return list(dict.fromkeys(FIELD.findall(" ".join(list_patterns(options)))))


def extract_fields(files: pd.Series, pattern: str) -> pd.DataFrame:
    """Match a pattern against the end of each path.

    Parameters
    ----------
    files : Series of str
        The paths. The pattern need not include their extension.
    pattern : str
        `{name}` is a field, `*` any text within one path component, `**` any text, `?` one
        character and `#` a number. `|` separates alternatives.

    Returns
    -------
    DataFrame
        A text column for each field, with NaN where the pattern does not match.
    """
    fields = pd.DataFrame(index=files.index)
    for alternative in pattern.replace("\\", "/").split("|"):
        names = FIELD.findall(alternative)
        if not names or len(set(names)) < len(names):
            raise InputError(f"The pattern {pattern} needs distinct fields, such as {{patient}}_*.")
        matches = files.str.extract(_translate_pattern(alternative), flags=re.IGNORECASE)
        fields = fields.combine_first(matches.set_axis(names, axis=1))
    return fields.astype("str")


def _translate_pattern(pattern: str) -> str:
    tokens = re.findall(r"\{[^{}]+\}|\*\*|.", pattern + "*" * pattern.endswith("/"))
    body = "".join(
        "([^/]+?)" if FIELD.match(token) else _WILDCARDS.get(token, re.escape(token))
        for token in tokens
    )
    return rf"(?:^|/){body}(?:\.[a-z]\w*)?$"


def is_file_pattern(pattern: str) -> bool:
    """Return whether an item of `exclude` denotes files, and not columns."""
    suffix = r"\.(png|jpe?g|jfif|tiff?|bmp|webp|dcm|dicom|ima|\*)$"
    return bool(re.search(rf"^\./|/$|/\*|\*/|{suffix}", pattern, re.IGNORECASE))
