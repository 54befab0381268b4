"""The result of reading: each row's file, label, patient, group and columns."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from .classes import find_positive_classes
from .decoding import DecodedImages
from .dicom import HEADER_STUDY
from .duplicates import find_duplicate_rows, merge_groups
from .listing import FILE, Listing
from .options import Ambiguity, AmbiguousInputError, ReadOptions
from .patients import assign_patients, normalize_patients
from .request import (
    FOLLOW_UP,
    FOLLOW_UP_PREFIX,
    INPUT,
    LABEL,
    MANIFEST_COLUMNS,
    PATIENT,
    ROW,
    UNUSED,
    ReadRequest,
)
from .steps import StepResults
from .tables import Table
from .validation import is_identifier


@dataclass(frozen=True, eq=False)
class Manifest:
    """One row for each image or, without images, for each selected row of the cohort.

    Attributes
    ----------
    rows : DataFrame
        `file` or `row`, then `label`, `patient` and `group`.
    columns : DataFrame
        Every column of the sources, with the same index.
    roles : dict
        The role of each of `columns`.
    source : object
        What messages call the data.
    options : ReadOptions
        The declarations, with any defaults from a named set or an earlier manifest.
    listing : Listing or None
    tables : tuple of Table
        The labels file and the cohort, as they were read.
    scale : str or None
        The scale that was applied to high bit depth images.
    duplicate_count : int
        The number of rows that duplicate an earlier image or row.
    dropped_counts : dict
        The number of rows that were dropped, by reason.
    ambiguities : dict
        What must still be declared, by the name of the step that requires it.
    """

    rows: pd.DataFrame = field(repr=False)
    columns: pd.DataFrame = field(repr=False)
    roles: dict[str, str] = field(repr=False)
    source: object
    options: ReadOptions = ReadOptions()
    listing: Listing | None = field(default=None, repr=False)
    tables: tuple[Table, ...] = field(default=(), repr=False)
    scale: str | None = None
    duplicate_count: int = 0
    dropped_counts: dict[str, int] = field(default_factory=dict)
    ambiguities: dict[str, tuple[Ambiguity, ...]] = field(default_factory=dict)

    @property
    def has_patients(self) -> bool:
        """Whether every row has a patient id."""
        return bool(self.rows["patient"].notna().all())

    @property
    def needs_patient(self) -> bool:
        """Whether `patient` is undeclared or unusable."""
        return assign_patients.__name__ in self.ambiguities

    @property
    def groups(self) -> np.ndarray | None:
        """Each row's group, or None for a table in which every row is independent."""
        self.require_resolved()
        has_groups = self.listing or self.has_patients or not self.rows["group"].is_unique
        return self.rows["group"].to_numpy(object) if has_groups else None

    def require_resolved(self, *steps: str) -> None:
        """Raise an `AmbiguousInputError` if anything remains to be declared.

        Parameters
        ----------
        *steps : str
            The names of the steps whose ambiguities count. The default is every step.
        """
        selected = [self.ambiguities.get(step, ()) for step in steps or self.ambiguities]
        if any(selected):
            raise AmbiguousInputError(*(ambiguity for items in selected for ambiguity in items))

    def find_positive_classes(self) -> list[str]:
        """Decide which classes are positive. An error also reports every other ambiguity.

        Returns
        -------
        list of str
        """
        if self.rows["label"].nunique() < 2:
            self.require_resolved()
        try:
            return find_positive_classes(self.rows["label"], self.options, self.source)
        except AmbiguousInputError as error:
            others = [ambiguity for items in self.ambiguities.values() for ambiguity in items]
            raise AmbiguousInputError(
                *others, *(a for a in error.ambiguities if a not in others)
            ) from None

    def get_columns(self, role: str) -> pd.DataFrame:
        """Select columns by role.

        Parameters
        ----------
        role : str
            Such as `INPUT` or `FOLLOW_UP`.

        Returns
        -------
        DataFrame
        """
        return self.columns[[name for name in self.roles if self.roles[name] == role]]

    def select_rows(self, mask: np.ndarray) -> Self:
        """Select rows.

        Parameters
        ----------
        mask : ndarray of bool of shape (n_rows,)

        Returns
        -------
        Manifest
        """
        rows, columns = (frame[mask].reset_index(drop=True) for frame in (self.rows, self.columns))
        return replace(self, rows=rows, columns=columns)

    def to_frame(self) -> pd.DataFrame:
        """Make a table that can be read back as a labels file or a cohort.

        Returns
        -------
        DataFrame
            Its paths are absolute, so the file can be moved.
        """
        rows = self.rows
        if self.listing and self.listing.directory:
            directory = self.listing.directory.resolve()
            rows = rows.assign(file=[(directory / file).as_posix() for file in rows["file"]])
        if self.needs_patient:  # reading it back must not count as a declaration
            rows = rows.assign(group=None)
        names = {
            name: FOLLOW_UP_PREFIX * (role == FOLLOW_UP) + name + " (column)" * (name in rows)
            for name, role in self.roles.items()
            if role in {INPUT, FOLLOW_UP}  # an undeclared column may hold names or phone numbers
        }
        return rows.join(self.columns[list(names)].rename(columns=names))


def build_manifest(
    request: ReadRequest, results: StepResults, pixels: DecodedImages | None = None
) -> Manifest:
    """Assign groups, and separate the rows' identities from their columns.

    Rows share a group if they share a patient, a DICOM study, a picture or a table row's values.

    Parameters
    ----------
    request : ReadRequest
    results : StepResults
    pixels : DecodedImages, optional
        The images of those rows.

    Returns
    -------
    Manifest
    """
    frame, identity = results.frame, FILE if request.listing else ROW
    rows = frame.reindex(columns=[identity, LABEL, PATIENT]).rename(columns=lambda n: n.strip("<>"))
    duplicate_images = pixels.duplicates if pixels else None
    duplicate_keys: list[Any] = [
        np.arange(len(frame)) if duplicate_images is None else duplicate_images
    ]
    if not request.for_prediction and request.list_columns(INPUT):
        duplicate_keys += _find_duplicate_records(frame, request)
    keys = [
        frame[name] for name in (HEADER_STUDY, *["group"] * request.has_manifest) if name in frame
    ]
    keys += [normalize_patients(frame, request)] if PATIENT in frame else []
    names = rows["patient"].astype("str").fillna(frame[identity].astype("str")).to_numpy()
    rows["group"] = names[merge_groups(duplicate_keys + keys)]
    tables = request.listing and request.listing.table, request.table
    return Manifest(
        rows.astype(dict.fromkeys(MANIFEST_COLUMNS, "str")),
        frame[request.columns],
        request.roles,
        request.source,
        request.options,
        request.listing,
        tuple(table for table in tables if isinstance(table, Table)),
        pixels.scale if pixels else None,
        len(frame) - len(set(merge_groups(duplicate_keys))),
        results.dropped_counts,
        results.ambiguities,
    )


def _find_duplicate_records(frame: pd.DataFrame, request: ReadRequest) -> list[np.ndarray]:
    """Compare the table's rows on the columns in use, and again with the unused ones but ids."""
    row_indices = pd.factorize(frame[ROW])[0] if ROW in frame else np.arange(len(frame))
    records = frame[~pd.Series(row_indices).duplicated()]
    used = [*request.list_columns(INPUT, FOLLOW_UP), *[LABEL] * (LABEL in frame)]
    unused = [name for name in request.list_columns(UNUSED) if not is_identifier(records[name])]
    keys = []
    for columns in [used, used + unused] if unused else [used]:
        first = find_duplicate_rows(records[columns])
        is_duplicated = np.bincount(first)[first] > 1
        keys.append(np.where(is_duplicated, first, np.nan)[row_indices])
    return keys
