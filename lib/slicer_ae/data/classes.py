"""What labels mean. `find_positive_classes` alone decides which classes are positive."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from ..errors import InputError, format_list
from .cells import (
    FLAGS,
    NEGATIVE_WORDS,
    mask_missing_codes,
    normalize_value,
    normalize_values,
    unify_spellings,
)
from .options import (
    Ambiguity,
    AmbiguousInputError,
    ReadOptions,
    format_option,
    match_names,
    split_list,
)

BLANK = "blank"  # an empty cell, in `positive`, `negative` and `where`
OTHER = "other"  # the name of a negative class that pools several
FINDING_SEPARATOR = "|"


def clean_labels(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """Return text with one spelling for each class, and NaN for missing values and codes."""
    text = column.convert_dtypes().astype("str").str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    text = text.where(normalize_values(text).notna())
    for name in {column.name, "label"}:  # `missing` may use either name
        text = mask_missing_codes(text.to_frame(name), missing)[name]
    counts = text.value_counts(sort=False)
    spellings = unify_spellings(list(counts.index), list(counts))
    return text.map(dict(zip(counts.index, spellings, strict=True))).astype("str")


def split_findings(label: str) -> list[str]:
    """Split `A|B` or `['A', 'B']` into findings. Any other label is one finding."""
    findings = []
    for part in label.split(FINDING_SEPARATOR):
        is_list = part.strip().startswith("[") and part.strip().endswith("]")
        items = re.findall(r"""'[^']*'|"[^"]*"|[^\s,\[\]'"][^,\]]*""", part) if is_list else []
        findings += [item.strip(" '\"") for item in items] or [part.strip()]
    return findings


def _match_findings(classes: Iterable[str], patterns: Sequence[str]) -> set[str]:
    """Return the findings that the patterns name. `1` also names `yes`, and no glob names blank."""
    findings = {finding for name in classes for finding in split_findings(name)}
    names = sorted(findings - {BLANK})
    matches = findings & {BLANK} & set(map(str.casefold, patterns))
    for pattern in patterns:
        flag = FLAGS.get(normalize_value(pattern), -1)
        matches.update(
            match_names(names, [pattern])
            or [name for name in names if FLAGS.get(normalize_value(name)) == flag]
        )
    return matches


def match_classes(classes: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the classes that a pattern names, either whole or by one of their findings."""
    findings = _match_findings(classes := list(classes), patterns)
    return [c for c in classes if c in patterns or findings.intersection(split_findings(c))]


def has_multiple_findings(classes: Iterable[str]) -> bool:
    """Return whether any label is a list of findings."""
    return any(split_findings(name) != [name] for name in classes)


def _find_positive_findings(classes: list[str], options: ReadOptions) -> set[str]:
    negative = _match_findings(classes, [item for item in options.negative if item != "*"])
    if (positive := options.positive) is not None:
        named = _match_findings(classes, [positive]) or _match_findings(
            classes, split_list(positive)
        )
        return named - negative
    findings = _match_findings(classes, ["*"])
    candidates = {
        name for name in findings - negative if normalize_value(name) not in NEGATIVE_WORDS
    }
    return candidates if len(candidates) == 1 and (negative or len(findings) == 2) else set()


def find_positive_classes(labels: Any, options: ReadOptions, source: object) -> list[str]:
    """Decide which classes are positive.

    Parameters
    ----------
    labels : array-like
        The labels, which may be missing or contain several findings.
    options : ReadOptions
        `positive` names the classes or findings. Without it, one of two classes must be plainly
        negative. `negative` must name the others if there are several, unless they list findings.
    source : object
        What messages call the data.

    Returns
    -------
    list of str
        The distinct labels that are positive.

    Raises
    ------
    AmbiguousInputError
        If the options leave any class undecided.
    """
    classes = sorted(map(str, pd.Series(labels).dropna().unique()))
    if len(classes) < 2:
        content = f"a single class, {classes[0]}" if classes else "no labels"
        raise InputError(
            f"{source} has {content}. Two classes are needed, as directories or in a label column."
        )
    findings = _find_positive_findings(classes, options)
    positive = [c for c in classes if c == options.positive or findings & set(split_findings(c))]
    others = [name for name in classes if name not in positive]
    if not positive or not others:
        raise AmbiguousInputError(_describe_missing_positive(classes, options, source))
    negative = options.negative or (["*"] if has_multiple_findings(classes) else [])
    undecided = sorted(set(others) - set(match_classes(others, negative)))
    # A wildcard must not make `Pneumonia; Effusion` a negative example of pneumonia.
    explicit = set(match_classes(others, [item for item in negative if item != "*"]))
    words = set(map(normalize_value, findings))
    compound = [
        name
        for name in others
        if name not in explicit and words & set(re.split(r" ?[;,+/&] ?", normalize_value(name)))
    ]
    if len(others) == 1 or not (undecided or compound):
        return positive
    choices = {}
    if compound:
        option = f"{format_option('positive', *sorted(findings), *compound)} -p negative '*'"
        choices[option] = f"{format_list(compound, 3)} is positive, and the rest negative"
    unnamed = compound + undecided if len(undecided) < 7 else [*compound, "*"]
    choices[format_option("negative", *dict.fromkeys(unnamed))] = "they are negative"
    if unclear := [name for name in undecided if normalize_value(name) not in NEGATIVE_WORDS][:50]:
        rules = [f"label={name}" for name in unclear]
        choices[format_option("missing", *rules)] = "they have no label"
    problem = (
        f"{source} has the classes {format_list(dict.fromkeys(compound + undecided))}, which "
        f"neither positive ({format_list(sorted(findings))}) nor negative names."
    )
    raise AmbiguousInputError(Ambiguity(problem, choices))


def select_reported_classes(labels: Any, options: ReadOptions) -> list[str]:
    """Return the classes that `options.positive` names, else the evident one, else all."""
    classes = sorted(map(str, pd.Series(labels).dropna().unique()))
    if options.positive in classes:
        return [str(options.positive)]
    findings = _find_positive_findings(classes, options)
    named = [name for name in classes if findings.intersection(split_findings(name))]
    if options.positive is not None and not named:
        raise AmbiguousInputError(_describe_missing_positive(classes, options, "The data"))
    return named or classes


def _describe_missing_positive(
    classes: list[str], options: ReadOptions, source: object
) -> Ambiguity:
    findings = sorted(_match_findings(classes, ["*"]))
    declared = normalize_value(options.positive)
    candidates = (
        [name for name in findings if options.positive and declared in normalize_value(name)]
        or [name for name in findings if normalize_value(name) not in NEGATIVE_WORDS]
        or findings
    )
    mismatch = "" if options.positive is None else f", not {options.positive}"
    problem = f"{source} has the classes {format_list(findings)}{mismatch}. Say which is positive:"
    return Ambiguity(
        problem, {format_option("positive", c): "against the rest" for c in candidates[:4]}
    )


def pool_classes(labels: pd.Series, options: ReadOptions, source: object) -> pd.Series:
    """Reduce labels to a positive and a negative class, which keep their names where they can."""
    is_positive = labels.isin(find_positive_classes(labels, options, source))
    findings = _find_positive_findings(list(labels.dropna().unique()), options)
    others = _match_findings(labels[~is_positive].dropna().unique(), ["*"])
    names = {
        True: min(findings) if len(findings) == 1 else options.positive,
        False: min(others) if len(others) == 1 else OTHER,
    }
    return is_positive.map(names).astype("str").where(labels.notna())


def combine_outcomes(flags: pd.DataFrame) -> pd.Series:
    """Return `yes` if any flag is 1, `no` if all are 0, and otherwise NaN: unknown is not `no`."""
    is_known = flags.eq(1).any(axis=1) | flags.notna().all(axis=1)
    return flags.max(axis=1).where(is_known).map({1: "yes", 0: "no"}).astype("str")
