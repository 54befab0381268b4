"""A DICOM file's header fields, and its pixels after the lookup tables and window that it names."""

import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

SUFFIXES = {".dcm", ".dicom", ".ima"}
HEADER_PATIENT, HEADER_STUDY = "<PatientID>", "<StudyInstanceUID>"
_HEADER_COLUMNS = {
    "PatientID": HEADER_PATIENT,
    "StudyInstanceUID": HEADER_STUDY,
    "ViewPosition": "view",
    "Modality": "modality",
    "PresentationIntentType": "intent",
    "PatientSex": "sex",
    "PatientAge": "age",
}
_IMPORT_LOCK = Lock()  # files are read on several threads
_AGE_UNITS_PER_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52.18, "D": 365.25}


class RawPixels(NamedTuple):
    """Pixels that have not yet been scaled to bytes.

    Attributes
    ----------
    values : ndarray
    max_value : int or None
        The value of white, or None if the file does not specify it.
    is_inverted : bool
        Whether high values are dark.
    matches_format1 : bool
        Whether version 0.1 applied the same transformations.
    """

    values: np.ndarray
    max_value: int | None
    is_inverted: bool = False
    matches_format1: bool = False


def has_dicom_signature(prefix: bytes) -> bool:
    """Detect the DICM marker or, with no preamble, an early tag with a VR or a short length."""
    starts_with_tag = prefix[:2] in {b"\2\0", b"\10\0"} and prefix[3:4] == b"\0"
    is_element = prefix[4:6] in {b"UL", b"CS", b"UI", b"OB", b"DA"} or prefix[5:8] == bytes(3)
    return prefix[128:132] == b"DICM" or (starts_with_tag and is_element)


def read_header(path: Path) -> dict[str, Any] | None:
    """Return a header's values by column, or None for a report or other object without pixels."""
    pydicom = _import_pydicom()
    try:
        tags = ["SOPClassUID", "Rows", *_HEADER_COLUMNS]
        dataset = pydicom.dcmread(path, force=True, stop_before_pixels=True, specific_tags=tags)
        if "Rows" not in dataset and "Image" not in dataset.SOPClassUID.name:
            return None
        texts = {name: str(dataset.get(tag) or "").strip() for tag, name in _HEADER_COLUMNS.items()}
    except Exception:  # a damaged file is reported when it is decoded
        return {}
    age = re.fullmatch(r"(\d+)([YMWD]?)", texts.pop("age"))
    header: dict[str, Any] = {name: text for name, text in texts.items() if text}
    return header | ({"age": int(age[1]) / _AGE_UNITS_PER_YEAR[age[2]]} if age else {})


def open_dicom(path: Path) -> Any:
    """Return the pydicom dataset of an image, which may lack a preamble and file metadata."""
    pydicom = _import_pydicom()
    from pydicom import uid

    dataset = pydicom.dcmread(path, force=True, defer_size="1 MB")
    if "Rows" not in dataset:
        raise ValueError("it is not a DICOM image")
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def render_pixels(dataset: Any) -> RawPixels:
    """Apply the modality and VOI transformations of a pydicom dataset, as a viewer does."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    values, bits = dataset.pixel_array, dataset.get("BitsStored", 16)
    max_value = 2**bits - 1 if bits < 16 and values.dtype.kind == "u" else None
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)
        return RawPixels(values, 255 if values.max() < 256 else 65535, matches_format1=True)
    if values.ndim == 3:
        return RawPixels(values, max_value, matches_format1=bool(max_value))
    has_groups = _flatten_functional_groups(dataset)
    is_monochrome1 = dataset.PhotometricInterpretation == "MONOCHROME1"
    is_inverted = is_monochrome1 or dataset.get("PresentationLUTShape") == "INVERSE"
    has_negative_slope = float(dataset.get("RescaleSlope") or 1) < 0
    matches_format1 = not (has_groups or has_negative_slope) and is_inverted == is_monochrome1
    if dataset.get("ModalityLUTSequence"):
        values, max_value = _apply_lookup_table(values, dataset.ModalityLUTSequence[0], dataset)
        max_value, matches_format1 = max_value if max_value < 65535 else None, False
    elif dataset.get("VOILUTSequence") or _has_window(dataset):
        dataset.RescaleSlope = dataset.get("RescaleSlope") or 1
        dataset.RescaleIntercept = dataset.get("RescaleIntercept") or 0
        values = apply_modality_lut(values, dataset)
    if dataset.get("VOILUTSequence"):
        values, max_value = _apply_lookup_table(values, dataset.VOILUTSequence[0], dataset)
        return RawPixels(values, max_value, is_inverted)
    if _has_window(dataset):
        return RawPixels(_apply_window(values, dataset), 255, is_inverted, matches_format1)
    if (padding := dataset.get("PixelPaddingValue")) is not None and not max_value:
        low, high = sorted([padding, dataset.get("PixelPaddingRangeLimit", padding)])
        is_padding = (dataset.pixel_array >= low) & (dataset.pixel_array <= high)
        values = np.where(is_padding, values[~is_padding].min(initial=0), values)
        matches_format1 = False
    matches_format1 = matches_format1 and (bool(max_value) or bits >= 16)
    return RawPixels(values, max_value, is_inverted != has_negative_slope, matches_format1)


def _flatten_functional_groups(dataset: Any) -> bool:
    """Copy an enhanced image's rescaling and window to the top level, and report if it had any."""
    items = [
        item
        for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
        for group in dataset.get(groups, [])[:1]
        for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence")
        for item in group.get(name, [])[:1]
    ]
    for item in items:
        dataset.update(item)
    return bool(items)


def _apply_lookup_table(values: np.ndarray, table: Any, dataset: Any) -> tuple[np.ndarray, int]:
    """Return the mapped values, and the table's value of white.

    pydicom trusts the descriptor's bit depth, which some vendors state incorrectly.
    """
    count, first_value, bits = table.LUTDescriptor
    count, data = count or 2**16, table.LUTData
    word = ">u2" if dataset.original_encoding[1] is False else "<u2"
    data = data if isinstance(data, bytes) else np.asarray(data, word).tobytes()
    entries = np.frombuffer(data, word if len(data) >= 2 * count else "uint8", count)
    if not bits - 2 < (used_bits := int(entries.max()).bit_length()) <= bits:
        bits = max(used_bits, 8)
    return entries[np.clip(np.rint(values).astype(int) - first_value, 0, count - 1)], 2**bits - 1


def _has_window(dataset: Any) -> bool:
    width = np.ravel(dataset.get("WindowWidth") or 0)[0]
    return dataset.get("WindowCenter") is not None and width > 0


def _apply_window(values: np.ndarray, dataset: Any) -> np.ndarray:
    """Map the window to 0–255. pydicom takes its output range from the header that it is given."""
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    display = Dataset()
    display.PhotometricInterpretation = "MONOCHROME2"
    display.BitsStored, display.PixelRepresentation = 8, 0
    display.VOILUTFunction = dataset.get("VOILUTFunction") or "LINEAR"
    display.add(dataset["WindowCenter"])
    display.add(dataset["WindowWidth"])
    windowed = apply_windowing(values, display)
    if windowed.max() < 0.5 or windowed.min() > 254.5:
        raise ValueError(
            f"its window (centre {display.WindowCenter}, width {display.WindowWidth}) excludes "
            f"every pixel value, from {values.min():g} to {values.max():g}"
        )
    return windowed


@cache
def _import_pydicom() -> Any:
    """Import pydicom. Its gdcm plugin would take a directory named `dl` for Python 2's module."""
    with _IMPORT_LOCK:
        hidden_names = [name for name in ("dl", "DLFCN") if name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]
        try:
            return import_module("pydicom")
        finally:
            for name in hidden_names:
                del sys.modules[name]
