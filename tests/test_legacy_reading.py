"""A predictor of an earlier format gets its inputs as in training, or says what to do."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_files import write_dicom, write_table
from PIL import Image
from slicer_ae import InputError, cli, load, load_images
from slicer_ae.data.rows import gather, gather_new

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
IMAGES = (np.arange(2 * 64) * 37 % 251).astype("uint8").reshape(2, 8, 8)


@pytest.fixture
def files(tmp_path):
    (scans := tmp_path / "scans").mkdir()
    for name, image, white in zip(("P7", "P8"), IMAGES, (4095, 65535), strict=True):
        Image.fromarray(np.rint(image / 255 * white).astype("uint16")).save(scans / f"{name}.png")
    return scans, write_table(tmp_path / "c.csv", id=["P7", "P8"], age=[0, 1], site=["a", "b"])


def test_16_bit_files_are_scaled_one_by_one_as_they_were(files):
    model, (scans, sheet) = load(FIXTURES / "predictor.keras"), files
    expected = json.loads((FIXTURES / "expected.json").read_text())["probabilities"]
    actual = model.predict_proba(gather_new(model.reading_, scans, sheet).X)
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    with pytest.raises(InputError, match="scale='each'"):
        model.predict(gather(load_images(scans / "P7.png", 8), sheet, new=True, file="id").X)


def test_a_file_that_is_now_shown_differently_is_refused(files):
    model, (scans, sheet) = load(FIXTURES / "predictor.keras"), files
    (scans / "P8.png").unlink()
    write_dicom(scans / "P8.dcm", IMAGES[1], PresentationLUTShape="INVERSE")
    with pytest.raises(InputError, match="Train it again"):
        model.predict(gather_new(model.reading_, scans, sheet).X)


@pytest.mark.parametrize("level", [".", "â‰¥65"])
def test_a_column_that_was_misread_is_named(files, tmp_path, level):
    with (
        zipfile.ZipFile(FIXTURES / "predictor.keras") as old,
        zipfile.ZipFile(tmp_path / "m.keras", "w") as new,
    ):
        for name in old.namelist():
            levels = json.dumps(["a", "b", level]).encode()
            new.writestr(name, old.read(name).replace(b'["a", "b", "c"]', levels))
    model = load(tmp_path / "m.keras")
    with pytest.raises(InputError, match="misread values of site"):
        model.predict(gather_new(model.reading_, *files).X)


def test_a_column_with_units_stays_the_categories_that_were_learnt(files):
    model, (scans, sheet) = load(FIXTURES / "predictor.keras"), files
    write_table(sheet, id=["P7", "P8"], age=[0, 1], site=["95%", "90%"])
    assert gather_new(model.reading_, scans, sheet).X["site"].tolist() == ["95%", "90%"]
    with pytest.raises(InputError, match="site had categories in training"):
        model.predict(gather(load_images(scans, 8, scale="each"), sheet, new=True, file="id").X)


def test_a_format_2_predictor_reads_new_files_with_no_new_option(tmp_path):
    fixtures, images = FIXTURES.with_name("format2"), np.arange(5 * 64).reshape(5, 8, 8) * 37 % 251
    (scans := tmp_path / "scans").mkdir()
    for patient, image in zip((7, 8), images[3:], strict=True):
        Image.fromarray(image.astype("uint16") * 16).save(scans / f"{patient}_1.png")
    rows = "mrn,age,weight,site\n8,999,70 kg,b\n7,50,300 kg,a\n7,51,61 kg,a\n"
    (cohort := tmp_path / "c.csv").write_text(rows)
    load(fixtures / "predictor.keras").save(tmp_path / "format3.keras")
    expected = pd.read_csv(fixtures / "predictions.csv")
    options = ["-p", "new_images", scans, "-p", "new_cohort", cohort, "--out", tmp_path / "out"]
    for model in (fixtures / "predictor.keras", tmp_path / "format3.keras"):
        assert cli.main(["predict", *map(str, [model, *options])]) == 0
        actual = pd.read_csv(tmp_path / "out/tables/predictions.csv")
        pd.testing.assert_frame_equal(actual, expected, atol=1e-4)
    assert cli.main(["predict", *map(str, [model, *options]), "-p", "scale", "65535"]) == 0
    darker = pd.read_csv(tmp_path / "out/tables/predictions.csv")
    assert not darker["p_yes"].equals(actual["p_yes"])
