"""Grey levels, against what the DICOM and TIFF standards say that a viewer shows."""

import numpy as np
import pydicom
import pytest
import tifffile
from data_files import list_choices, write_dicom
from PIL import Image
from slicer_ae import InputError, load_images

RAMP = np.array([[0, 1365, 2730, 4095]])
EXPECTED = [0, 85, 170, 255]


def read_pixels(path, **options):
    return load_images(path, RAMP.shape, **options).X[:, 0].tolist()


def make_sequence(**tags):
    (dataset := pydicom.Dataset()).update(tags)
    return [dataset]


def make_lookup_table(entries, bits, dtype="<u2"):
    (dataset,) = make_sequence()
    dataset.add_new("LUTDescriptor", "US", [len(entries), 0, bits])
    dataset.add_new("LUTData", "OW", np.asarray(entries, dtype).tobytes())
    return [dataset]


WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
NARROW = make_sequence(FrameVOILUTSequence=make_sequence(WindowCenter=1024, WindowWidth=2048))
DICOMS = {
    "VOI table": (RAMP, {"VOILUTSequence": make_lookup_table(range(4096), 12)}),
    "VOI table of 8 bits": (RAMP, {"VOILUTSequence": make_lookup_table(np.arange(4096) // 16, 8)}),
    "12 bits declared as 16": (RAMP, {"VOILUTSequence": make_lookup_table(range(4096), 16)}),
    "16 bits declared as 12": (
        RAMP,
        {"VOILUTSequence": make_lookup_table(np.arange(4096) * 16, 12)},
    ),
    "a byte per entry": (
        RAMP,
        {"VOILUTSequence": make_lookup_table(np.arange(4096) // 16, 8, "u1")},
    ),
    "falling VOI table": (
        4095 - RAMP,
        {"VOILUTSequence": make_lookup_table(range(4095, -1, -1), 12)},
    ),
    "modality table": (
        4095 - RAMP,
        {"ModalityLUTSequence": make_lookup_table(range(4095, -1, -1), 12)},
    ),
    "modality table and window": (
        RAMP,
        {"ModalityLUTSequence": make_lookup_table(range(4096), 12)} | WINDOW,
    ),
    "negative slope": (4095 - RAMP, {"RescaleSlope": -1, "RescaleIntercept": 4095} | WINDOW),
    "inverse": (4095 - RAMP, {"PresentationLUTShape": "INVERSE"}),
    "inverse, stated twice": (
        4095 - RAMP,
        {"PresentationLUTShape": "INVERSE", "photometric": "MONOCHROME1"},
    ),
    "functional groups": (RAMP // 2, {"SharedFunctionalGroupsSequence": NARROW}),
    "a width with no centre": (RAMP, {"WindowWidth": 100}),
}


@pytest.mark.parametrize("name", DICOMS)
def test_dicom_is_shown_as_its_header_says(tmp_path, name):
    write_dicom(tmp_path / "a.dcm", DICOMS[name][0], **DICOMS[name][1])
    assert read_pixels(tmp_path) == [EXPECTED]


@pytest.mark.parametrize(
    ("outlier", "count", "tags"), [(-1, 1, {}), (-2000, 9, {"PixelPaddingValue": -2000})]
)
def test_a_stray_or_padding_pixel_leaves_the_contrast_alone(tmp_path, outlier, count, tags):
    values = np.linspace(0, 2000, 40).astype("int16")[None]
    write_dicom(tmp_path / "a.dcm", values, bits=16)
    clean = load_images(tmp_path, (1, 40)).X[0, 0]
    values[0, :count] = outlier
    write_dicom(tmp_path / "a.dcm", values, bits=16, **tags)
    assert load_images(tmp_path, (1, 40)).X[0, 0].tolist() == [0] * count + clean[count:].tolist()


@pytest.mark.parametrize("pair", [(RAMP, RAMP + [0, 0, 0, 1]), (RAMP / 4095, RAMP / 4091)])
def test_files_that_do_not_name_their_white_share_one_scale(tmp_path, pair):
    for name, values in zip("ab", pair, strict=True):
        values = values.astype("float32" if values.dtype.kind == "f" else "uint16")
        Image.fromarray(values).save(tmp_path / f"{name}.tif")
    assert read_pixels(tmp_path) == [EXPECTED, EXPECTED]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (65535 - RAMP * 16, {"photometric": "miniswhite"}),
        *[(np.dstack([RAMP] * 3), {"photometric": "rgb", "byteorder": order}) for order in "<>"],
        (np.dstack([RAMP] * 3), {"photometric": "rgb", "compression": "zlib"}),
    ],
)
def test_high_bit_depth_tiffs(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values.astype("uint16"), **options)
    assert read_pixels(tmp_path) == [EXPECTED]


def test_files_with_no_extension_are_read_and_a_report_is_skipped(tmp_path):
    picture = Image.fromarray(np.uint8([EXPECTED]))
    picture.save(tmp_path / "a", "BMP")
    picture.save(tmp_path / "b", "WEBP", lossless=True)
    for name, implicit in {"c": True, "d": False}.items():
        write_dicom(tmp_path / name, RAMP)
        bare = pydicom.Dataset(pydicom.dcmread(tmp_path / name))
        pydicom.dcmwrite(tmp_path / name, bare, implicit_vr=implicit, little_endian=True)
        assert b"DICM" not in (tmp_path / name).read_bytes()
    (report,) = make_sequence(SOPClassUID=pydicom.uid.BasicTextSRStorage, SOPInstanceUID="1.2")
    report.save_as(tmp_path / "report.dcm", implicit_vr=True, enforce_file_format=True)
    (tmp_path / "notes").write_text("BMI was not recorded")
    assert read_pixels(tmp_path) == [EXPECTED] * 4
    assert load_images(tmp_path).manifest.listing.skipped_files == ["notes", "report.dcm"]


@pytest.mark.parametrize("centre", [-5000, 50_000])
def test_a_window_that_excludes_every_pixel_names_the_file(tmp_path, centre):
    write_dicom(tmp_path / "a.dcm", RAMP, WindowCenter=centre, WindowWidth=100)
    with pytest.raises(InputError, match="a.dcm: its window .* excludes every pixel"):
        read_pixels(tmp_path)


@pytest.mark.parametrize(("factor", "darkened"), [(4, [0, 21, 42, 64]), (16, [0, 5, 11, 16])])
def test_mixed_bit_depths_require_a_scale(tmp_path, factor, darkened):
    for name, values in {"a": RAMP, "b": RAMP, "c": RAMP * factor}.items():
        Image.fromarray(values.astype("uint16")).save(tmp_path / f"{name}.png")
    each, common = list_choices(read_pixels, tmp_path, match="c.png needs")
    assert read_pixels(tmp_path, **each) == [EXPECTED] * 3
    assert read_pixels(tmp_path, **common) == [darkened, darkened, EXPECTED]


@pytest.mark.parametrize(
    "tags",
    [{"ViewPosition": "LL"}, {"Modality": "CT"}, {"PresentationIntentType": "FOR PROCESSING"}],
)
def test_other_kinds_of_image_among_frontal_xrays_require_where(tmp_path, tags):
    for n in range(4):
        usual = {"ViewPosition": "PA" if n else "", "Modality": "DX", "PatientAge": "018M"}
        write_dicom(tmp_path / f"{n}.dcm", RAMP // (n + 1), **usual | (tags if n == 3 else {}))
    where, keep = list_choices(lambda: load_images(tmp_path, 8, patient="none").groups)
    images = load_images(tmp_path, 8, patient="none", **where)
    assert images.groups.tolist() == ["0.dcm", "1.dcm", "2.dcm"]
    assert images.meta["age"].tolist() == [1.5] * 3
    assert len(load_images(tmp_path, 8, patient="none", **keep).groups) == 4
