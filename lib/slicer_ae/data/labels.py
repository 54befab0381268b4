"""Reading steps that label each row: from a column, a class directory or the follow-up."""

import re

import pandas as pd

from ..errors import InputError, format_list
from .cells import FLAGS, NEGATIVE_WORDS, normalize_value, normalize_values, parse_flags
from .classes import (
    BLANK,
    clean_labels,
    combine_outcomes,
    has_multiple_findings,
    match_classes,
    pool_classes,
)
from .duplicates import merge_groups
from .listing import FILE, LABEL_COLUMNS
from .options import (
    Ambiguity,
    AmbiguousInputError,
    find_column,
    format_option,
    match_names,
    split_list,
)
from .request import DIRECTORY_LABELS, FOLLOW_UP, LABEL, PATIENT, ReadRequest

_SPLIT_DIRECTORIES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_SPLIT_LIKE_NAME = re.compile(
    r"(.*[\W_])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|holdout)(set|data|\d+|[\W_].*)?"
)
_PLACEHOLDER_CLASS = re.compile(
    r"unk|unknown|not known|uncertain|unsure|missing|pending|todo|un(label+ed|classified|sorted)"
    r"|[.-]+|#.*[!?]|-?9{2,}|-[789]+|888+|777+"
)


def read_labels(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Add each row's label, from the label column or else from the class directories."""
    options = request.options
    if (column := request.label_column) is not None:
        labels = clean_labels(frame[column], options.missing)
        if BLANK in map(str.casefold, [*options.negative, *split_list(options.positive)]):
            labels = labels.mask(frame[column].isna(), BLANK)
        return frame.assign(**{LABEL: labels})
    if FILE not in frame:
        return frame
    levels = _split_directories(frame[FILE])
    if not options.label and request.table and not _are_classes(levels[0], frame):
        return frame
    if levels[0].hasnans and levels[0].count():
        files = format_list(frame[FILE][levels[0].isna()])
        raise InputError(
            f"{request.source}: {files} should be in a class directory, like the others."
        )
    _require_unambiguous_level(levels, frame[FILE], request)
    return frame.assign(**{LABEL: clean_labels(levels[0], options.missing)})


def _split_directories(files: pd.Series) -> pd.DataFrame:
    """Return a column for each directory level, from the first that distinguishes the images."""
    paths = [
        [d for d in f.split("/")[:-1] if d.casefold() not in _SPLIT_DIRECTORIES] for f in files
    ]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return pd.DataFrame(
        [dict(enumerate(path)) or {0: None} for path in paths], files.index, dtype="str"
    )


def _are_classes(directories: pd.Series, frame: pd.DataFrame) -> bool:
    """Return whether there are several directories, other than one for each patient."""
    if directories.nunique() < 5 or PATIENT not in frame:
        return directories.nunique() > 1
    return not (merge_groups([directories]) == merge_groups([frame[PATIENT]])).all()


def _require_unambiguous_level(
    levels: pd.DataFrame, files: pd.Series, request: ReadRequest
) -> None:
    """Reject a first level that names splits, or that may name sites above the classes."""
    names = {index: set(normalize_values(level).dropna()) for index, level in levels.items()}
    has_splits = any(map(_SPLIT_LIKE_NAME.fullmatch, names[0]))
    has_deeper_classes = not names[0] & NEGATIVE_WORDS and any(
        1 < len(level) <= 4
        and not all(re.search(r"\d", name) for name in level - {"0", "1"} or "-")
        for level in list(names.values())[1:]
    )
    if not (has_splits or has_deeper_classes):
        return
    choices = {}
    for depth in range(1, min(3, files.str.count("/").min()) + 1):
        classes = sorted(files.str.split("/").str[-1 - depth].unique())
        choices[format_option("pattern", "{label}" + "/*" * depth)] = format_list(classes, 5)
    problem = (
        f"{request.source}: the directories {format_list(sorted(levels[0].dropna().unique()), 5)} "
        "may be splits or sites, and not classes. Say which level holds the classes:"
    )
    raise AmbiguousInputError(Ambiguity(problem, choices))


def derive_labels(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Label a cohort that has no label yet by whether any follow-up column is yes."""
    if LABEL in frame or not request.table:
        return frame
    flags = {name: parse_flags(frame[name]) for name in request.list_columns(FOLLOW_UP)}
    others = [name for name, values in flags.items() if values is None]
    if flags and not others:
        return frame.assign(**{LABEL: combine_outcomes(pd.DataFrame(flags))})
    problem = f"{format_list(others)} is not yes/no" if others else "label is not set"
    column = find_column(request.table_columns, *LABEL_COLUMNS, "outcome") or "COLUMN"
    choices = {
        format_option("label", column): "the column of classes",
        "-p follow_up COLUMNS": "yes/no columns, of which any yes is positive",
    }
    raise AmbiguousInputError(
        Ambiguity(f"{request.source}: {problem}. Say what to predict:", choices)
    )


def validate_form_completion(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reject outcomes from an incomplete REDCap form, whose empty checkboxes are exported as 0."""
    outcomes = {request.label_column, *request.list_columns(FOLLOW_UP)}
    accepted = request.list_accepted_columns()
    form_columns: list[str] = []
    for name in request.table_columns:
        if not re.search(r"_complete$|^Complete\?$", name):
            form_columns += [name] if name in outcomes else []
            continue
        is_incomplete = normalize_values(frame[name]).isin(["0", "incomplete"])
        is_unchecked = frame[form_columns].apply(normalize_values).isin(["0", "no", "unchecked"])
        if (count := (is_incomplete & is_unchecked.any(axis=1)).sum()) and name not in accepted:
            values = frame[name][~is_incomplete].convert_dtypes().dropna().unique()
            choices = {
                format_option("where", *(f"{name}={v}" for v in values)): "leave those rows out",
                format_option("keep", name): "their outcomes were recorded",
            }
            problem = f"{request.source}: {name} is incomplete in {count} rows that say no."
            raise AmbiguousInputError(Ambiguity(problem, choices))
        form_columns = []
    return frame


def validate_label_agreement(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reject a label column that contradicts the images' classes, unless it is another outcome."""
    column, options = request.label_column, request.options
    if (
        not column
        or FILE not in frame
        or request.has_manifest
        or match_names([column], options.keep)
    ):
        return frame
    alternatives = {DIRECTORY_LABELS: _split_directories(frame[FILE])[0]}
    if (other := find_column(request.image_columns, *LABEL_COLUMNS)) and other != column:
        alternatives[other] = frame[other]
    for name, classes in alternatives.items():
        pairs = pd.DataFrame({"images": clean_labels(classes, ()), "table": frame[LABEL]}).dropna()
        if not 1 < pairs["images"].nunique() <= 20:
            continue
        actual, expected = pairs["table"].map(normalize_value), pairs["images"].map(normalize_value)
        if not set(expected) <= set(actual):  # the table may use other names for the same classes
            expected = actual.groupby(expected).transform(lambda labels: labels.mode().iloc[0])
            if (
                expected.nunique() != pairs["images"].nunique()
                or (actual != expected).mean() > 0.15
            ):
                continue
        if len(files := frame[FILE][pairs.index[actual != expected]]):
            use_images = f"{format_option('label', name)} {format_option('exclude', column)}"
            choices = {
                format_option("keep", column): "the table is right",
                use_images: "the images are",
            }
            problem = (
                f"{request.source}: {column} differs from the class of {len(files)} image(s): "
                f"{format_list(files, 3)}."
            )
            raise AmbiguousInputError(Ambiguity(problem, choices))
    return frame


def validate_classes(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reject a class such as `unknown` or `999`, or a third beside yes and no, until declared."""
    if LABEL not in frame:
        return frame
    options, classes = request.options, sorted(frame[LABEL].dropna().unique())
    flags = {name: FLAGS.get(normalize_value(name)) for name in classes}
    others = [name for name in classes if flags[name] is None]
    is_binary = set(flags.values()) >= {0, 1} and "2" not in others  # 0, 1 and 2 are grades
    suspects = [n for n in others if is_binary or _PLACEHOLDER_CLASS.fullmatch(normalize_value(n))]
    if len(classes) > 2:  # a code that is not adjacent to the grades
        suspects += [
            n for n, next_to in [("9", "8"), ("-1", "-2")] if n in others and next_to not in others
        ]
    named = [item for item in options.negative if item != "*"] + split_list(options.positive)
    accepted = match_classes(classes, [*options.keep, *named]) if suspects else []
    if not (suspects := [name for name in dict.fromkeys(suspects) if name not in accepted]):
        return frame
    rules = [f"{request.label_column or 'label'}={name}" for name in suspects]
    choices = {
        format_option("missing", *rules): "those rows have no label",
        format_option("keep", *suspects): "it is a class",
    }
    problem = f"{request.source} has the class {format_list(suspects)}, which may mean no label."
    raise AmbiguousInputError(Ambiguity(problem, choices))


def binarize_labels(frame: pd.DataFrame, request: ReadRequest) -> pd.DataFrame:
    """Reduce the labels to two classes if `negative` is set, or if they list several findings."""
    if LABEL not in frame or frame[LABEL].nunique() < 2:
        return frame
    if not (request.options.negative or has_multiple_findings(frame[LABEL].dropna().unique())):
        return frame
    return frame.assign(**{LABEL: pool_classes(frame[LABEL], request.options, request.source)})
