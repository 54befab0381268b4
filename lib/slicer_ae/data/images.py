"""`load_images`: a directory, a labels file or a named set, listed and then decoded."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from .decoding import decode_files, resize_arrays
from .image_set import ImageSet
from .listing import FILE
from .manifest import build_manifest
from .options import Ambiguity, ReadOptions, format_option, match_names
from .request import ReadRequest, make_request
from .steps import run_steps

_DECODING = "decode_files"  # its key among a manifest's ambiguities
_MASK_NAME = re.compile(
    r"(?:^|/)((?:\w+[ _-])?(?:masks?|segmentations?)/)|([_-](?:mask|seg)\.\w+)$", re.IGNORECASE
)


def load_images(
    source: str | Path, size: int | tuple[int, int] = 128, *, colour: bool = False, **options: Any
) -> ImageSet:
    """Read a set of images.

    Parameters
    ----------
    source : str or Path
        Class directories, a labels file, a directory that holds one, one image, or a named set.
    size : int or tuple of int, default=128
        The side, or (height, width), in pixels.
    colour : bool, default=False
        Whether to keep three channels.
    **options
        The options of `docs/your-data.md`, such as `patient`, `label` and `where`. A named set
        has its own.

    Returns
    -------
    ImageSet
        Without `patient`, its `groups` raises an `InputError`.
    """
    height, width = (size, size) if isinstance(size, int | np.integer) else size
    if min(height, width) < 1:
        raise InputError(f"size must be at least 1, not {size}.")
    request = make_request(source, None, ReadOptions(**options), image_size=max(height, width))
    images = read_images(request, (height, width, 3) if colour else (height, width))
    images.manifest.require_resolved(_DECODING)
    return images


def read_images(request: ReadRequest, shape: tuple[int, ...], spool: bool = False) -> ImageSet:
    """Run the reading steps, and decode the images that they select.

    Parameters
    ----------
    request : ReadRequest
        It must have a listing.
    shape : tuple of int
        (height, width), or (height, width, 3) for colour.
    spool : bool, default=False
        Whether to keep the pixels on disk.

    Returns
    -------
    ImageSet
        Every ambiguity is left in its manifest.
    """
    assert request.listing is not None
    results, xray_set, schema = run_steps(request), request.xray_set, request.schema
    files, directory = results.frame[FILE], request.listing.directory or Path()
    if xray_set and xray_set.X is not None:
        indices = pd.Index(request.listing.frame[FILE]).get_indexer(files)
        pixels = resize_arrays(xray_set.X[indices], shape)
    else:
        # A prediction must not depend on the other files, so a model never infers a scale.
        model_scale = (schema.scale or "each") if schema else None
        pixels = decode_files(
            directory, list(files), shape, request.options.scale, model_scale, spool
        )
    masks = [] if xray_set else _find_masks(files, pixels.X, request)
    if ambiguities := (*pixels.ambiguities, *masks):
        results.ambiguities[_DECODING] = ambiguities
    manifest = build_manifest(request, results, pixels)
    if xray_set:
        return ImageSet(xray_set.name, pixels, manifest, xray_set.partitions)
    return ImageSet(directory.resolve().name, pixels, manifest)


def _find_masks(files: pd.Series, X: Iterable[np.ndarray], request: ReadRequest) -> list[Ambiguity]:
    """Report files that are named as masks, or a directory of binary images among grey ones."""
    names = files.str.extract(_MASK_NAME)
    is_binary = pd.Series([((x == 0) | (x == x.max())).mean() > 0.75 and x.any() for x in X])
    directories = files.str.extract(r"([^/]+/)[^/]+$")[0]
    binary_directories = directories.where(is_binary.groupby(directories).transform("min").eq(True))
    patterns = names[0].fillna("*" + names[1]).fillna(binary_directories)
    return [
        Ambiguity(
            f"{request.source}: {count} files in {pattern} look like masks, not X-rays.",
            {
                format_option("exclude", pattern): "skip them",
                format_option("keep", pattern): "they are images",
            },
        )
        for pattern, count in patterns.value_counts().items()
        if patterns.hasnans and not match_names([pattern], request.options.keep)
    ]
