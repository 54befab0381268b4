"""One image file, decoded to a given size as a viewer would show it."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from . import dicom
from .duplicates import make_thumbnails

MAX_PIXELS = 80_000_000
_PILLOW_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp"}
SUFFIXES = _PILLOW_SUFFIXES | dicom.SUFFIXES
_FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP"]
_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|BM.{4}\0{4}|RIFF.{4}WEBP", re.DOTALL)
_WHITE_IS_ZERO = (262, 0)  # a TIFF tag, and its value


class DecodedImage(NamedTuple):
    """A resized image.

    Attributes
    ----------
    pixels : ndarray
        Bytes or, if the file does not specify white, floats that need the set's scale.
    thumbnails : list of ndarray
        What duplicate detection compares.
    value_range : tuple of float or None
        The range of those floats before resizing.
    is_inverted : bool
        Whether high floats are dark.
    matches_format1 : bool
        Whether version 0.1 decoded the file in the same way.
    """

    pixels: np.ndarray
    thumbnails: list[np.ndarray]
    value_range: tuple[float, float] | None = None
    is_inverted: bool = False
    matches_format1: bool = True


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(132)


def probe_image(path: Path) -> dict[str, Any] | None:
    """Identify an image by its suffix or, as hospital exports often have none, by its first bytes.

    Parameters
    ----------
    path : Path

    Returns
    -------
    dict or None
        A DICOM image's header values, an empty dict for another image, or None for no image.
    """
    if (suffix := path.suffix.lower()) in _PILLOW_SUFFIXES:
        return {}
    prefix = _read_prefix(path) if path.is_file() else b""
    if suffix in dicom.SUFFIXES or dicom.has_dicom_signature(prefix):
        return dicom.read_header(path)
    return {} if _SIGNATURE.match(prefix) else None


def decode_image(path: Path, shape: tuple[int, ...], with_thumbnails: bool = True) -> DecodedImage:
    """Decode and resize one file.

    Parameters
    ----------
    path : Path
    shape : tuple of int
        (height, width), or (height, width, 3) for colour.
    with_thumbnails : bool, default=True
        Whether to prepare for duplicate detection.

    Returns
    -------
    DecodedImage
    """
    image: Image.Image | dicom.RawPixels
    if path.suffix.lower() in dicom.SUFFIXES or dicom.has_dicom_signature(_read_prefix(path)):
        dataset = dicom.open_dicom(path)
        _require_size(dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1))
        image = dicom.render_pixels(dataset)
    else:
        image = _read_with_pillow(path, max(*shape, 512))
    matches_format1 = True
    if isinstance(image, dicom.RawPixels):
        values, max_value, is_inverted, matches_format1 = image
        if not np.isfinite([values.min(), values.max()]).all():
            raise ValueError("some pixels are not finite numbers")
        if max_value is None:
            return _resize_unscaled(image, shape)
        image = Image.fromarray(scale_to_bytes(values, 0, max_value, is_inverted))
    thumbnails = make_thumbnails(image) if with_thumbnails else []
    return DecodedImage(resize(image, shape), thumbnails, matches_format1=matches_format1)


def resize(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Resize with antialiasing. The image is stretched if its aspect ratio differs."""
    image = image.convert("RGB" if len(shape) == 3 else "L")
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def scale_to_bytes(values: np.ndarray, black: float, white: float, is_inverted: bool) -> np.ndarray:
    """Map the range from `black` to `white` to 0–255, or to 255–0 if `is_inverted`."""
    fractions = ((values.astype("float32") - black) / (white - black)).clip(0, 1)
    return np.rint(255 * (1 - fractions if is_inverted else fractions)).astype("uint8")


def _resize_unscaled(raw: dicom.RawPixels, shape: tuple[int, ...]) -> DecodedImage:
    values, low, high = raw.values, float(raw.values.min()), float(raw.values.max())
    black = low if (values < 0).mean() > 0.1 else 0  # a few negative outliers do not move black
    matches_format1 = raw.matches_format1 and black <= low and (black < 0 or high < 2**16)
    preview = scale_to_bytes(
        _resize_floats(values, (128, 128)), black, max(high, black + 1e-6), False
    )
    thumbnails = make_thumbnails(Image.fromarray(preview))
    pixels = _resize_floats(values, shape)
    return DecodedImage(pixels, thumbnails, (black, high), raw.is_inverted, matches_format1)


def _resize_floats(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    channels = np.atleast_3d(values.astype("float32"))[..., :3].transpose(2, 0, 1)
    resized = np.dstack(
        [np.asarray(Image.fromarray(c).resize((shape[1], shape[0]))) for c in channels]
    )
    resized = np.broadcast_to(resized, (*shape[:2], 3))
    return resized if len(shape) == 3 else resized @ np.array([0.299, 0.587, 0.114], "float32")


def _require_size(width: int, height: int, frame_count: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels")
    if frame_count > 1:
        raise ValueError(f"it holds {frame_count} frames: save the one that you need on its own")


def _read_with_pillow(path: Path, min_side: int) -> Image.Image | dicom.RawPixels:
    with Image.open(path, formats=_FORMATS) as file:
        _require_size(*file.size, getattr(file, "n_frames", 1) if file.format == "TIFF" else 1)
        file.draft(None, (min_side, min_side))  # a JPEG can be decoded at ½, ¼ or ⅛ size
        is_16_bit_colour = any(re.search(r"'RGB[AX]?;16[BLN]'", repr(t.args)) for t in file.tile)
        is_inverted = _WHITE_IS_ZERO in getattr(file, "tag_v2", {}).items()
        image = ImageOps.exif_transpose(file)
    if is_16_bit_colour:
        high_bytes = np.asarray(image, "uint16")[..., :3]
        return dicom.RawPixels(256 * high_bytes + _read_low_bytes(path), None)
    if image.mode.startswith(("I", "F")):
        return dicom.RawPixels(np.asarray(image), None, is_inverted, not is_inverted)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image


def _read_low_bytes(path: Path) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. In the other byte order, it keeps the low."""

    def swap_byte_order(args: Any) -> Any:
        if isinstance(args, tuple):
            return (swap_byte_order(args[0]), *args[1:])
        is_little_endian = args[-1] == "L" or (args[-1] == "N" and np.little_endian)
        return args[:-1] + ("B" if is_little_endian else "L")

    with Image.open(path, formats=_FORMATS) as file:
        file.tile = [tile._replace(args=swap_byte_order(tile.args)) for tile in file.tile]
        return np.asarray(ImageOps.exif_transpose(file))[..., :3]
