"""Image files and directories as they come, each against the clean one's result."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from data_files import write_dicom, write_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from slicer_ae import InputError, load_images
from slicer_ae.data import pixels

CLEAN = np.linspace(0, 255, 24 * 32).reshape(24, 32).round().astype("uint8")
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def read_pixels(path, shape=CLEAN.shape):
    return load_images(path, shape).X[0].astype(int)


def make_rotated_image():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(CLEAN)), {"exif": exif, "quality": 98}


GREY = Image.fromarray(CLEAN)
PICTURES = {
    **{f"a.{suffix}": (GREY, {}) for suffix in ("png", "tif", "bmp", "PNG")},
    "no extension": (GREY, {"format": "PNG"}),
    "a.JPG": (GREY, {"quality": 98}),
    "rgb.png": (GREY.convert("RGB"), {}),
    "palette.png": (GREY.convert("P"), {}),
    "alpha.png": (GREY.convert("RGBA"), {}),
    "grey alpha.png": (GREY.convert("LA"), {}),
    "cmyk.jpg": (GREY.convert("CMYK"), {"quality": 98}),
    "16 bit.png": (Image.fromarray(CLEAN.astype("uint16") * 257), {}),
    "12 bit.tif": (Image.fromarray(CLEAN.astype("uint16") * 16), {}),
    "big endian.tif": (Image.fromarray((CLEAN.astype("uint16") * 257).astype(">u2")), {}),
    "float.tif": (Image.fromarray(np.float32(CLEAN / 255)), {}),
    "exif.jpg": make_rotated_image(),
    "niño [1].png": (GREY, {}),
}


@pytest.mark.parametrize("name", PICTURES)
def test_picture_variants(tmp_path, name):
    image, options = PICTURES[name]
    image.save(tmp_path / name, **options)
    assert np.abs(read_pixels(tmp_path) - CLEAN).max() <= (2 if "quality" in options else 1)


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    suffix=st.sampled_from(["png", "tiff", "bmp"]),
    colour=st.booleans(),
)
def test_lossless_files_round_trip(tmp_path_factory, seed, shape, suffix, colour):
    values = np.random.default_rng(seed).integers(0, 256, shape + (3,) * colour, "uint8")
    Image.fromarray(values).save(path := tmp_path_factory.mktemp("i") / f"a.{suffix}")
    np.testing.assert_array_equal(load_images(path, shape, colour=colour).X[0], values)


def test_resizing_is_antialiased(tmp_path):
    Image.fromarray(np.uint8(np.indices((64, 64)).sum(0) % 2 * 255)).save(tmp_path / "a.png")
    assert np.abs(read_pixels(tmp_path, (8, 8)) - 127.5).max() < 3


TWELVE = np.rint(CLEAN / 255 * 4095)
WINDOW = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": 255.5, "WindowWidth": 511}
DICOMS = {
    "plain.dcm": (TWELVE, {}),
    "IM0001": (TWELVE, {}),
    "1.2.840.5": (TWELVE, {"bits": 16}),
    "inverted.DCM": (4095 - TWELVE, {"photometric": "MONOCHROME1"}),
    "window.dcm": (CLEAN + 500.0, WINDOW),
    "inverted window.dcm": (755.0 - CLEAN, WINDOW | {"photometric": "MONOCHROME1"}),
    "rle.dcm": (TWELVE, {"syntax": pydicom.uid.RLELossless}),
}


@pytest.mark.parametrize("name", DICOMS)
def test_dicom_variants(tmp_path, name):
    write_dicom(tmp_path / name, DICOMS[name][0], PatientID="007", **DICOMS[name][1])
    assert np.abs(read_pixels(tmp_path) - CLEAN).max() <= 1
    assert load_images(tmp_path, patient="header").groups.tolist() == ["007"]


@pytest.mark.parametrize(
    "name", ["RLE", "jp2klossless", "jpeg_ls_lossless", "bigendian", "implicit"]
)
def test_pydicom_samples_in_other_transfer_syntaxes(name):
    plain = pydicom.dcmread(SAMPLES / "MR_small.dcm")
    centre, width = float(plain.WindowCenter), float(plain.WindowWidth)
    expected = 255 * np.clip((plain.pixel_array - (centre - 0.5)) / (width - 1) + 0.5, 0, 1)
    assert np.abs(read_pixels(SAMPLES / f"MR_small_{name}.dcm", (64, 64)) - expected).max() <= 0.51


@pytest.mark.parametrize(
    "name", ["CT_small", "SC_rgb_jpeg_gdcm", "SC_rgb_jpeg_dcmtk", "JPEG2000", "examples_palette"]
)
def test_other_pydicom_samples_keep_their_picture(name):
    file = pydicom.dcmread(SAMPLES / f"{name}.dcm")
    values = (
        pydicom.pixels.apply_color_lut(file.pixel_array, file)
        if "palette" in name
        else file.pixel_array
    )
    grey = values @ [0.299, 0.587, 0.114] if values.ndim == 3 else values
    assert (
        np.corrcoef(read_pixels(SAMPLES / f"{name}.dcm", grey.shape).ravel(), grey.ravel())[0, 1]
        > 0.99
    )


@pytest.fixture
def scans(tmp_path):
    for n, name in enumerate(["N/a.png", "N/b.png", "P/c.png", "P/d.png"]):
        write_image(tmp_path / "scans [é]" / name, n, 16 + n)
    return tmp_path / "scans [é]"


def test_system_files_and_split_directories_change_nothing(scans, tmp_path):
    clean = load_images(scans, 8)
    messy = tmp_path / "messy" / "export"
    for name, destination in {
        "N/a": "test/N/a",
        "N/b": "train/N/b",
        "P/c": "train/P/c",
        "P/d": "val/p/d",
    }.items():
        (messy / destination).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(scans / f"{name}.png", messy / f"{destination}.png")
    for junk in ["train/N/.ipynb_checkpoints/a.png", "__MACOSX/N/a.png", "train/P/._c.png"]:
        write_image(messy / junk, 9)
    (messy / "train/N/Thumbs.db").write_bytes(b"x")
    (messy / "README").write_text("notes")
    loaded = load_images(messy.parent, 8)
    assert loaded.y.tolist() == clean.y.tolist() == ["N", "N", "P", "P"]
    np.testing.assert_array_equal(loaded.X, clean.X)


@pytest.mark.parametrize(
    "text",
    [
        "file,label,who\nN/a.png,0,007\nN/b.png,0,7\nP/c.png,1,8\nP/d.png,1,9\n",
        "Export\n\nFile Name;Class;WHO\nN\\a.png;0;007\n./N/b.png;0;7\np/C.PNG;1;8\nd;1;9\n",
    ],
)
def test_a_directory_is_read_through_its_labels_file(scans, text):
    clean = load_images(scans, 8)
    (scans / "list.csv").write_text(text)
    loaded = load_images(scans, 8, patient="who")
    np.testing.assert_array_equal(loaded.X, clean.X)
    assert (loaded.y.tolist(), loaded.groups.tolist()) == (list("0011"), ["007", "007", "8", "9"])


def test_duplicates_and_patients_are_one_group(scans):
    Image.open(scans / "N/b.png").save(scans / "P/e.bmp")
    (scans / "labels.csv").write_text("file,label,id\na,N,1\nb,N,1\nc,P,2\nd,P,3\ne,P,3\n")
    assert load_images(scans, 8, patient="id").groups.tolist() == list("11211")
    assert len(set(load_images(scans, 8, patient="none").groups)) == 4


def test_every_unreadable_file_is_named_at_once(scans, monkeypatch):
    (scans / "N/empty.jpg").touch()
    (scans / "P/cut.png").write_bytes((scans / "P/c.png").read_bytes()[:100])
    (scans / "P/text.dcm").write_text("hello")
    monkeypatch.setattr(pixels, "MAX_PIXELS", 18 * 18)
    with pytest.raises(
        InputError, match=r"(?s)4 image.*empty.jpg.*cut.png.*d.png: 19×19 is over.*text.dcm"
    ):
        load_images(scans)


def test_missing_files_loose_files_and_too_little_memory(scans):
    with pytest.raises(InputError, match="GB of memory"):
        load_images(scans, 10**6)
    write_image(scans / "loose.png", 0)
    with pytest.raises(InputError, match="loose.png should be in a class directory"):
        load_images(scans)
    (scans / "labels.csv").write_text("file,label\nx.png,N\ny.png,P\n")
    with pytest.raises(InputError, match="x.png and y.png"):
        load_images(scans)


def test_phantoms_are_seeded_and_graded():
    first, second = load_images("phantoms", 32), load_images("phantoms", 32)
    np.testing.assert_array_equal(first.X, second.X)
    assert {"patient", "age", "sex", "view"} <= set(first.meta) and "synthetic" in first.name
    lungs = pd.Series(first.X[:, 10:22, [7, 8, 9, 22, 23, 24]].mean(axis=(1, 2)))
    haze = lungs.groupby(first.meta["severity"]).mean()
    assert haze[["Normal-PCR+", "Mild", "Moderate", "Severe"]].is_monotonic_increasing


def test_the_kermany_set_has_a_patient_per_image(real_data):
    real_data("kermany-pneumonia")
    xrays = load_images("kermany-pneumonia", 16)
    assert xrays.patients.nunique() == len(set(xrays.groups)) == 852


def test_the_nih_set_brings_its_patients(real_data):
    real_data("nih-pneumonia")
    xrays = load_images("nih-pneumonia", 16)
    assert (len(xrays.X), len(set(xrays.groups))) == (766, 554)
