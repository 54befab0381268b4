"""The files and declarations of one reading, and the role that they give to each column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from ..datasets.download import get_data_directory
from ..datasets.xray_set import XraySet
from ..datasets.xrays import XRAY_SET_NAMES, fetch_xray_set
from ..errors import InputError, format_list
from .dicom import HEADER_PATIENT
from .listing import (
    FILE,
    LABEL_COLUMNS,
    Listing,
    find_file_column,
    list_images,
    list_verbatim_columns,
    match_file_names,
)
from .options import NONE, ReadOptions, find_column, match_names, require_column
from .patterns import FIELD, is_file_pattern, list_fields
from .schema import InputSchema
from .tables import Table, read_table

# The columns that the reading steps add. No user's column is likely to have such a name.
ROW, LABEL, PATIENT = "<row>", "<label>", "<patient>"
INPUT, FOLLOW_UP, UNUSED = "input", "follow-up", "not used"
DIRECTORY_LABELS = "folder"  # as `label`: the class directories, whatever a table says
FOLLOW_UP_PREFIX = "follow-up: "  # in a written manifest, so that it is never read as an input
MANIFEST_COLUMNS = ["label", "patient", "group"]


def is_manifest(frame: pd.DataFrame) -> bool:
    """Return whether a table is a manifest that `check` or notebook 12 wrote."""
    return list(frame.columns[:4]) in (["file", *MANIFEST_COLUMNS], ["row", *MANIFEST_COLUMNS])


def is_internal_column(name: str) -> bool:
    """Return whether a column was added by the reading steps."""
    return name.startswith("<") and name.endswith(">")


@dataclass(frozen=True, eq=False)
class ReadRequest:
    """What every reading step is given beside its frame.

    Attributes
    ----------
    options : ReadOptions
    listing : Listing or None
        The images.
    table : Table or None
        The cohort.
    for_prediction : bool
        Whether the rows need no label, patient or declared inputs.
    schema : InputSchema or None
        The schema of the model that the rows are for.
    xray_set : XraySet or None
        The named set that `listing` describes.
    """

    options: ReadOptions
    listing: Listing | None = None
    table: Table | None = None
    for_prediction: bool = False
    schema: InputSchema | None = None
    xray_set: XraySet | None = None

    @property
    def source(self) -> object:
        """What messages call the data."""
        return self.table.path if self.table else self.listing and self.listing.source

    @cached_property
    def table_columns(self) -> list[str]:
        """The cohort's columns."""
        return list(self.table.frame) if self.table else []

    @cached_property
    def field_columns(self) -> dict[str, str]:
        """The column that each field of the patterns becomes: the cohort's, if it has one."""
        fields = list_fields(self.options) if self.listing else []
        return {field: find_column(self.table_columns, field) or field for field in fields}

    @cached_property
    def image_columns(self) -> list[str]:
        """The columns from a labels file, DICOM headers and the fields of the paths."""
        names = [*(self.listing.frame if self.listing else ()), *self.field_columns.values()]
        return [name for name in dict.fromkeys(names) if not is_internal_column(name)]

    @cached_property
    def columns(self) -> list[str]:
        """Every column that an option can name."""
        return list(dict.fromkeys([*self.table_columns, *self.image_columns]))

    @cached_property
    def has_manifest(self) -> bool:
        """Whether either source is a manifest."""
        return any(is_manifest(part.frame) for part in (self.listing, self.table) if part)

    @cached_property
    def table_files(self) -> pd.Series | None:
        """The image that each row of the cohort names, under the name of that column."""
        if not (self.table and self.listing):
            return None
        frame, files = self.table.frame, self.listing.frame[FILE].unique()
        if column := find_file_column(frame, self.options.file):
            matches = match_file_names(frame[column], files, self.source)
            return matches if matches.count() else None
        if self.schema and self.schema.has_undeclared_join:
            others = frame.drop(columns=list(self.schema.options.inputs), errors="ignore")
            candidates = [match_file_names(c, files, self.source) for _, c in others.items()]
            candidates = [matches for matches in candidates if matches.nunique() == len(files)]
            return candidates[0] if len(candidates) == 1 else None
        return None

    @cached_property
    def join_keys(self) -> dict[str, str]:
        """For each column of the cohort that is a join key, the images' matching column."""
        if not (self.table and self.listing) or self.table_files is not None:
            return {}
        if keys := {name: name for name in self.field_columns.values() if name in self.table.frame}:
            return keys
        if (patient := self.patient_column) and patient in self.table.frame:
            header = HEADER_PATIENT if HEADER_PATIENT in self.listing.frame else None
            column = find_column(self.image_columns, patient) or header
            return {patient: column} if column else {}
        return {}

    @cached_property
    def patient_column(self) -> str | None:
        """The column that `patient` names, if it exists. For prediction, it has defaults."""
        name = self.options.patient or ("patient" if self.for_prediction else NONE)
        if name.casefold() == NONE:
            return None
        if fields := FIELD.findall(name):
            if len(set(fields)) > 1:
                raise InputError(f"patient {name} has several fields. Give it as -p pattern.")
            return self.field_columns.get(fields[0]) or find_column(self.columns, fields[0])
        has_header = self.listing and HEADER_PATIENT in self.listing.frame
        names_header = find_column(["header", "PatientID"], name) or self.for_prediction
        column = find_column(self.table_columns, name) or find_column(self.image_columns, name)
        return column or (HEADER_PATIENT if has_header and names_header else None)

    @cached_property
    def label_column(self) -> str | None:
        """The column that `label` names, or else a conventional one of the images."""
        if self.for_prediction:
            return None
        if (name := self.options.label) is None:
            return find_column(self.image_columns, *LABEL_COLUMNS)
        if name == DIRECTORY_LABELS and name not in self.table_columns:
            return None
        return find_column(self.table_columns, name) or require_column(
            self.columns, name, self.source
        )

    @cached_property
    def roles(self) -> dict[str, str]:
        """The role of each column."""
        options, roles = self.options, dict[str | None, str]()
        if self.has_manifest:
            roles |= dict.fromkeys(["file", "row", *MANIFEST_COLUMNS], "manifest")
        excluded = [item for item in options.exclude if not is_file_pattern(item)]
        roles |= dict.fromkeys(
            self._match_columns(excluded, bool(self.table) and not self.schema), "excluded"
        )
        if not self.for_prediction:
            roles |= dict.fromkeys(
                self._match_columns(options.follow_up, bool(self.table)), FOLLOW_UP
            )
        roles |= dict.fromkeys(self.join_keys, "join key")
        if self.listing:
            roles[self.listing.file_column] = "file"
        if self.table_files is not None:
            roles[self.table_files.name] = "file"
        roles |= {self.patient_column: "patient", self.label_column: "label"}
        declared = [item for item in options.inputs if item.casefold() != NONE]
        inputs = self._match_columns(declared, not self.for_prediction)
        if self.for_prediction:  # the model selects its columns by name
            inputs += self.table_columns
        roles = dict.fromkeys(inputs, INPUT) | roles
        return {name: roles.get(name, UNUSED) for name in self.columns}

    def list_columns(self, *roles: str) -> list[str]:
        """List columns by role.

        Parameters
        ----------
        *roles : str
            Such as `INPUT` or `FOLLOW_UP`.

        Returns
        -------
        list of str
        """
        return [name for name, role in self.roles.items() if role in roles]

    def list_accepted_columns(self) -> list[str]:
        """List the columns that `keep` or `where` names, whose values the user has decided on."""
        filtered = [name for name, _ in self.options.parse_conditions()]
        return match_names(self.columns, [*self.options.keep, *filtered])

    def _match_columns(self, patterns: Sequence[str], is_required: bool) -> list[str]:
        """Match the cohort's columns or, where none matches, the images' columns."""
        known, names = set(self.columns), []
        for pattern in patterns:
            matches = [pattern] if pattern in known else match_names(self.table_columns, [pattern])
            names += (matches := matches or match_names(self.image_columns, [pattern]))
            if not matches and is_required and pattern != "*":
                require_column(self.columns, pattern, self.source)
        return names


def make_request(
    images: str | Path | Listing | None,
    cohort: str | Path | None,
    options: ReadOptions,
    *,
    image_size: int = 128,
    for_prediction: bool = False,
    schema: InputSchema | None = None,
) -> ReadRequest:
    """List the images and read the cohort.

    Parameters
    ----------
    images : str, Path, Listing or None
        A named set, a directory, a labels file, one image, or images that are already listed.
    cohort : str, Path or None
        A table's file.
    options : ReadOptions
        A named set has its own, and a manifest supplies defaults.
    image_size : int, default=128
        The side in pixels, for a named set that is published in several sizes.
    for_prediction, schema
        See `ReadRequest`.

    Returns
    -------
    ReadRequest
    """
    if images is None and cohort is None:
        raise InputError("Give images, a cohort, or both.")
    categorical = schema.categorical_columns if schema else ()
    listing, table, xray_set = images if isinstance(images, Listing) else None, None, None
    if images in XRAY_SET_NAMES:
        xray_set = fetch_xray_set(str(images), image_size)
        if cohort is None:
            options = ReadOptions(positive=options.positive, negative=options.negative)
        options = replace(options, patient=options.patient or xray_set.patient)
        if xray_set.meta is not None:
            frame = xray_set.meta.rename(columns={"file": FILE})
            listing = Listing(frame, str(images), xray_set.directory)
        images = xray_set.directory
    if listing is None and isinstance(images, str | Path):
        listing = list_images(_resolve_images_path(images), options, categorical)
    if cohort is not None:
        table = read_table(cohort, options, list_verbatim_columns(options), categorical)
    if table and is_manifest(table.frame):
        names = {n: n.removeprefix(FOLLOW_UP_PREFIX) for n in table.frame if FOLLOW_UP_PREFIX in n}
        table = table._replace(frame=table.frame.rename(columns=names))
        options = replace(options, follow_up=(*options.follow_up, *names.values()))
    for frame in [part.frame for part in (table, listing) if part and is_manifest(part.frame)]:
        patient = (
            "patient" if frame["patient"].count() else NONE if frame["group"].count() else None
        )
        options = replace(
            options, label=options.label or "label", patient=options.patient or patient
        )
    return ReadRequest(options, listing, table, for_prediction, schema, xray_set)


def _resolve_images_path(images: str | Path) -> Path:
    for path in (Path(images).expanduser(), get_data_directory() / images):
        if path.exists():
            return path
    raise InputError(
        f"There is no directory or file {images}, here or in $SLICER_AE_DATA. "
        f"The named sets are {format_list(XRAY_SET_NAMES)}."
    )
