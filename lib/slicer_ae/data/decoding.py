"""A list of image files, decoded in parallel into one array."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from PIL import Image

from ..errors import InputError
from ..utils.memory import require_memory
from ..utils.progress import make_progress_bar
from .duplicates import find_duplicate_images, make_thumbnails
from .options import Ambiguity
from .pixels import DecodedImage, decode_image, resize, scale_to_bytes
from .scale import find_scale_conflicts, infer_scale, parse_scale
from .spool import Spool


class DecodedImages(NamedTuple):
    """The pixels of a set of images.

    Attributes
    ----------
    X : ndarray or Spool of shape (n_images, height, width[, 3])
    duplicates : ndarray of shape (n_images,) or None
        Equal values mark the images that show the same picture.
    scale : str or None
        The scale that was applied to the files that do not specify white.
    matches_format1 : bool
        Whether version 0.1 decoded every file in the same way.
    ambiguities : sequence of Ambiguity
    """

    X: Any
    duplicates: np.ndarray | None
    scale: str | None = None
    matches_format1: bool = True
    ambiguities: Sequence[Ambiguity] = ()

    def select(self, indices: np.ndarray) -> "DecodedImages":
        """Select images.

        Parameters
        ----------
        indices : ndarray
            Row indices, or a boolean mask.

        Returns
        -------
        DecodedImages
        """
        duplicates = None if self.duplicates is None else self.duplicates[indices]
        return self._replace(X=self.X[indices], duplicates=duplicates)


def _require_memory(count: int, shape: tuple[int, ...], bytes_per_value: int = 1) -> None:
    task = f"Holding {count:,} images of {shape[1]}×{shape[0]}"
    require_memory(bytes_per_value * count * math.prod(shape), task, "Use a smaller size.")


def resize_arrays(arrays: np.ndarray, shape: tuple[int, ...]) -> DecodedImages:
    """Resize the uint8 images of a named set that has no files to `shape`."""
    _require_memory(len(arrays), shape)
    X, thumbnails = np.empty((len(arrays), *shape), "uint8"), []
    for index, image in enumerate(map(Image.fromarray, arrays)):
        X[index] = resize(image, shape)
        thumbnails.append(make_thumbnails(image))
    return DecodedImages(X, find_duplicate_images(X, thumbnails))


def decode_files(
    directory: Path,
    files: list[str],
    shape: tuple[int, ...],
    declared_scale: str | None = None,
    model_scale: str | None = None,
    spool: bool = False,
) -> DecodedImages:
    """Decode every file, and report all the unreadable ones at once.

    Parameters
    ----------
    directory : Path
    files : list of str
        Paths relative to `directory`.
    shape : tuple of int
        (height, width), or (height, width, 3) for colour.
    declared_scale, model_scale : str, optional
        The `scale` option, and its default from a model. Without either, the scale is inferred.
    spool : bool, default=False
        Whether to keep the pixels on disk, and omit the search for duplicates.

    Returns
    -------
    DecodedImages
    """
    count = len(files)
    _require_memory(0 if spool else count, shape)
    X: Any = Spool((count, *shape)) if spool else np.empty((count, *shape), "uint8")
    images, errors = dict[int, DecodedImage](), {}
    scale = declared_scale or model_scale

    def store_pixels(index: int, image: DecodedImage) -> DecodedImage:
        pixels = image.pixels
        if scale and image.value_range:
            pixels = scale_to_bytes(
                pixels, *parse_scale(scale, image.value_range), image.is_inverted
            )
        X[index] = pixels
        return image._replace(pixels=np.empty(0), thumbnails=[] if spool else image.thumbnails)

    def decode_file(index: int, file: str) -> None:
        try:
            image = decode_image(directory / file, shape, with_thumbnails=not spool)
        except Exception as error:  # each decoder raises its own exception types
            errors[file] = " ".join(str(error).replace(str(directory / file), file).split())
            return
        if scale or image.value_range is None:
            image = store_pixels(index, image)
        elif index % 256 == 0:  # floats stay in memory until the scale has been inferred
            _require_memory(count - index, shape, bytes_per_value=4)
        images[index] = image

    with ThreadPoolExecutor(min(joblib.cpu_count(), 8)) as pool:
        results = pool.map(decode_file, range(count), files)
        if spool:
            results = make_progress_bar(iterable=results, desc="Reading", total=count, unit="file")
        list(results)
    if errors:
        lines = "".join(f"\n  {file}: {errors[file]}" for file in sorted(errors))
        raise InputError(
            f"Cannot read {len(errors)} image(s) in {directory}. Replace or remove:{lines}"
        )
    ranges = {files[i]: limits for i in range(count) if (limits := images[i].value_range)}
    if ranges and not scale:
        scale = infer_scale(ranges)
        images |= {i: store_pixels(i, image) for i, image in images.items() if image.value_range}
    is_undeclared = ranges and not declared_scale
    return DecodedImages(
        X,
        None if spool else find_duplicate_images(X, [images[i].thumbnails for i in range(count)]),
        scale if ranges else declared_scale,
        all(image.matches_format1 for image in images.values()),
        find_scale_conflicts(ranges, scale, bool(model_scale)) if scale and is_undeclared else [],
    )
