"""Finds categorical values that a model was not trained on, such as `Male` in place of `M`."""

import shlex
from collections.abc import Sequence

import pandas as pd

from ..data.cells import FLAGS, YES_NO, normalize_values, parse_flags
from ..data.options import match_names
from ..errors import InputError, format_list
from .preprocessing import INFREQUENT, ColumnEncoder

# An unseen level with at least this count and this fraction of a column is not a rare category.
FREQUENT_COUNT, FREQUENT_FRACTION = 5, 0.1


def validate_levels(
    table: pd.DataFrame, encoder: ColumnEncoder, keep: Sequence[str]
) -> dict[str, int]:
    """Count the rare unseen levels of categorical and yes/no columns, and reject frequent ones.

    Parameters
    ----------
    table : DataFrame
    encoder : ColumnEncoder
        Fitted on the training rows.
    keep : sequence of str
        The names or globs of columns whose unseen levels are always accepted.

    Returns
    -------
    dict
        The number of rows with an unseen level, for each column that has any.

    Raises
    ------
    InputError
        If an unseen level is frequent, or if a column has only unseen levels and training had no
        infrequent ones.
    """
    accepted, row_counts, problems = set(match_names(encoder.names_, keep)), {}, {}
    for name, kind, levels in zip(encoder.names_, encoder.kinds_, encoder.levels_, strict=True):
        if kind == "number" or name not in table:
            continue
        if not levels and parse_flags(table[name]) is not None:
            continue
        flags = {YES_NO.get(level) for level in levels}
        known = [*levels, *(word for word in YES_NO if YES_NO[word] in flags)] if levels else FLAGS
        counts = normalize_values(table[name]).value_counts()
        if (unseen := counts[~counts.index.isin(list(known))]).empty:
            continue
        row_counts[name] = int(unseen.sum())
        is_frequent = unseen.max() >= max(FREQUENT_COUNT, FREQUENT_FRACTION * counts.sum())
        is_disjoint = len(unseen) == len(counts) and INFREQUENT not in levels
        if (is_frequent or is_disjoint) and name not in accepted:
            problems[name] = (
                f"{name} has the levels {format_list(unseen.index, 6)} in {unseen.sum()} of "
                f"{len(table)} rows, but the model was trained on "
                f"{format_list(levels or ['yes (1)', 'no (0)'], 8)}."
            )
    if problems:
        remedy = (
            "Recode them to the training levels or, if they are new categories, add: "
            f"-p keep {shlex.quote(','.join(problems))}"
        )
        raise InputError("\n".join([*problems.values(), remedy]))
    return row_counts
