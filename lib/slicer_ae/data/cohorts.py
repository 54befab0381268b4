"""Patients at baseline and at follow-up: a named cohort, or the user's table."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..datasets.cohorts import COHORT_NAMES, fetch_cohort
from .classes import combine_outcomes
from .manifest import Manifest, build_manifest
from .options import ReadOptions
from .request import FOLLOW_UP, INPUT, make_request
from .steps import run_steps


@dataclass
class Cohort:
    """The patients whose label is known.

    Attributes
    ----------
    X : DataFrame
        The declared inputs, which never include the label, the patient or the follow-up.
    y : ndarray of shape (n_rows,)
        1 for the positive class, and 0 for the negative.
    follow_up : DataFrame
        The follow-up columns, if any.
    groups : ndarray of shape (n_rows,) or None
        The group of each row, which splits keep whole. None means that each row is a group.
    name : str
        The name that captions show.
    unlabelled_count : int
        The number of rows that were left out for having no label.
    manifest : Manifest
        Every row that was read, including the unlabelled ones.
    """

    X: pd.DataFrame = field(repr=False)
    y: np.ndarray = field(repr=False)
    follow_up: pd.DataFrame = field(repr=False)
    groups: np.ndarray | None = field(repr=False)
    name: str
    unlabelled_count: int
    manifest: Manifest = field(repr=False)


def load_cohort(source: str | Path, **options: Any) -> Cohort:
    """Read a cohort with two classes.

    Parameters
    ----------
    source : str or Path
        A named cohort, which has its own options, or a table's file.
    **options
        The options of `docs/your-data.md`. A file needs `patient`, `inputs`, and either `label`
        or `follow_up`.

    Returns
    -------
    Cohort
    """
    manifest = read_cohort_manifest(source, ReadOptions(**options))
    positive, groups = manifest.find_positive_classes(), manifest.groups
    is_labelled = manifest.rows["label"].notna().to_numpy()
    labelled = manifest.select_rows(is_labelled)
    return Cohort(
        labelled.get_columns(INPUT),
        labelled.rows["label"].isin(positive).to_numpy(int),
        labelled.get_columns(FOLLOW_UP),
        None if groups is None else groups[is_labelled],
        Path(str(manifest.source)).name,
        int((~is_labelled).sum()),
        manifest,
    )


def read_cohort_manifest(source: str | Path, options: ReadOptions) -> Manifest:
    """Return the manifest of a named cohort, which ignores `options`, or of a tabular file.

    A missing declaration is recorded in the manifest as an ambiguity, instead of being raised.
    """
    if source not in COHORT_NAMES:
        request = make_request(None, source, options)
        return build_manifest(request, run_steps(request))
    name, baseline, follow_up, outcomes = fetch_cohort(str(source))
    row_numbers, labels = np.arange(1, len(baseline) + 1), combine_outcomes(outcomes).to_numpy()
    rows = pd.DataFrame(
        {"row": row_numbers, "label": labels, "patient": None, "group": row_numbers}
    )
    roles = dict.fromkeys(baseline, INPUT) | dict.fromkeys(follow_up, FOLLOW_UP)
    return Manifest(rows, baseline.join(follow_up).reset_index(drop=True), roles, name)
