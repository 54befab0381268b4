"""The rows that a `Predictor` takes, and new files read in the same way as its training files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..datasets.cohorts import COHORT_NAMES
from ..errors import InputError
from .cells import IMAGE
from .cohorts import read_cohort_manifest
from .image_set import ImageSet
from .images import read_images
from .listing import FILE
from .manifest import Manifest, build_manifest
from .options import NONE, ReadOptions, find_column, match_names
from .patterns import is_file_pattern
from .request import FOLLOW_UP, INPUT, UNUSED, make_request
from .schema import InputFrame, InputSchema
from .steps import run_steps


class Rows(NamedTuple):
    """A row for each image or, without images, for each selected row of the cohort.

    Attributes
    ----------
    X : InputFrame
        The input columns, then any pixels in the column `IMAGE`.
    y : ndarray of shape (n_rows,)
        The classes as text, with None where unknown.
    groups : ndarray of shape (n_rows,) or None
    follow_up : DataFrame or None
    names : DataFrame
        Each row's `file` or `row`, and its `patient` if ids are known.
    """

    X: InputFrame
    y: np.ndarray
    groups: np.ndarray | None
    follow_up: pd.DataFrame | None
    names: pd.DataFrame


def gather(
    images: ImageSet | None, cohort: str | Path | None = None, *, new: bool = False, **options: Any
) -> Rows:
    """Join loaded images and a cohort into the rows of a `Predictor`.

    Parameters
    ----------
    images : ImageSet or None
        The result of `load_images`, whose options also apply here.
    cohort : str or Path, optional
        A table's file.
    new : bool, default=False
        Whether the rows are for prediction, and so need no label, patient or `inputs`.
    **options
        The options of `docs/your-data.md`.

    Returns
    -------
    Rows
    """
    if images is None or (listing := images.manifest.listing) is None:
        return make_rows(*read_files(None, cohort, ReadOptions(**options), for_prediction=new))
    files = pd.Index(images.manifest.rows["file"])
    listing = replace(listing, frame=listing.frame[listing.frame[FILE].isin(files)])
    merged_options = images.manifest.options.override(options)
    request = make_request(listing, cohort, merged_options, for_prediction=new)
    results = run_steps(request)
    pixels = images.pixels
    if not files.equals(selected := pd.Index(results.frame[FILE])):
        pixels = pixels.select(files.get_indexer(selected))
    manifest = build_manifest(request, results, pixels)
    return make_rows(ImageSet(images.name, pixels, manifest), manifest)


def gather_new(
    reading: InputSchema,
    images: str | Path | None = None,
    cohort: str | Path | None = None,
    **options: Any,
) -> Rows:
    """Read new files in the same way as a model's training files.

    Parameters
    ----------
    reading : InputSchema
        A `Predictor`'s `reading_`.
    images, cohort : str or Path, optional
        The new files.
    **options
        Options that replace the saved ones.

    Returns
    -------
    Rows
    """
    merged_options = reading.options.override(options)
    return make_rows(
        *read_files(images, cohort, merged_options, schema=reading, for_prediction=True)
    )


def read_files(
    images: str | Path | None,
    cohort: str | Path | None,
    options: ReadOptions,
    image_size: int = 128,
    *,
    schema: InputSchema | None = None,
    for_prediction: bool = False,
    spool: bool = False,
) -> tuple[ImageSet | None, Manifest]:
    """Read images, a cohort or both, leaving any ambiguities in the manifest.

    Parameters
    ----------
    images, cohort : str, Path or None
        Files, or named sets.
    options : ReadOptions
    image_size : int, default=128
        The side in pixels, unless `schema` gives the shape.
    schema, for_prediction
        See `ReadRequest`.
    spool : bool, default=False
        Whether to keep the pixels on disk.

    Returns
    -------
    images : ImageSet or None
    manifest : Manifest
    """
    if cohort in COHORT_NAMES:
        if images is not None:
            raise InputError(f"{cohort} has no images. Leave out images, or the cohort.")
        return None, read_cohort_manifest(str(cohort), options)
    if images is not None and schema and schema.image_shape is None:
        raise InputError("This predictor was fitted without images, so it takes none.")
    shape = (schema and schema.image_shape) or (image_size, image_size)
    request = make_request(
        images, cohort, options, image_size=max(shape), for_prediction=for_prediction, schema=schema
    )
    if images is None:
        return None, build_manifest(request, run_steps(request))
    image_set = read_images(request, shape, spool)
    return image_set, image_set.manifest


def iterate_batches(
    images: ImageSet | None, manifest: Manifest
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield the `X` and `names` of `make_rows` in batches, so that memory use is bounded."""
    rows = make_rows(images, manifest, with_pixels=False)
    size = int(np.clip(2**23 // np.prod(images.X.shape[1:]), 1, 512)) if images else 16_384
    for start in range(0, len(rows.names), size):
        X = rows.X[start : start + size]
        if images:
            X[IMAGE] = pd.Series([images.X[index] for index in X.index], X.index, object)
        yield X, rows.names[start : start + size]


def make_rows(images: ImageSet | None, manifest: Manifest, with_pixels: bool = True) -> Rows:
    """Convert the result of `read_files` to `Rows`, or raise its ambiguities."""
    groups, rows = manifest.groups, manifest.rows
    X, follow_up = InputFrame(manifest.get_columns(INPUT)), manifest.get_columns(FOLLOW_UP)
    X.schema = _make_schema(images, manifest)
    if images is not None:
        X[IMAGE] = pd.Series(list(images.X), dtype=object) if with_pixels else None
    names = rows.filter(["row", "file"] + ["patient"] * bool(rows["patient"].count()))
    y = rows["label"].to_numpy(object, na_value=None)
    return Rows(X, y, groups, follow_up if follow_up.size else None, names)


def _is_general(item: str) -> bool:
    """Return whether an option's item names no single file."""
    return not is_file_pattern(item) or item[0] == "*" or item[-1] == "/"


def _make_schema(images: ImageSet | None, manifest: Manifest) -> InputSchema:
    """A model file is shared, so the options that name files or patients are omitted."""
    options, inputs = manifest.options, manifest.get_columns(INPUT)
    conditions = []
    for (name, operator), values in options.parse_conditions().items():
        column = find_column(manifest.columns, name)
        is_category = manifest.roles.get(column or "") in {INPUT, UNUSED, "excluded"} and (
            manifest.columns[column].nunique() <= max(5, len(inputs) / 5)
        )
        is_general = is_category or operator not in {"=", "!="}
        conditions += [f"{name}{operator}{v}" for v in values if is_general or v[0] == "*"]
    globs = [p for p in options.exclude if is_file_pattern(p) and _is_general(p)]
    keep = [k for k in options.keep if _is_general(k) or match_names(manifest.columns, [k])]
    changes: dict[str, Any] = {"inputs": list(inputs) or [NONE], "exclude": globs, "keep": keep}
    options = replace(options, where=conditions, skip_missing=False, **changes)
    cohort_count = sum(
        not manifest.listing or t is not manifest.listing.table for t in manifest.tables
    )
    return InputSchema(
        options,
        image_shape=images.X.shape[1:3] if images else None,
        scale=manifest.scale,
        units={k: v for table in manifest.tables for k, v in table.units.items() if k in inputs},
        categorical_columns=tuple(
            n for n, dtype in inputs.dtypes.items() if dtype.kind not in "biuf"
        ),
        inputs_from_images=images is not None and not cohort_count,
        matches_format1_pixels=images.pixels.matches_format1 if images else True,
    )
