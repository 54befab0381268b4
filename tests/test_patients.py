"""Patients, joins and groups: correct when declared, and an error when not."""

import numpy as np
import pandas as pd
import pytest
from data_files import (
    is_same_partition,
    list_choices,
    read_rows,
    write_dicom,
    write_image,
    write_images,
    write_table,
)
from PIL import Image, ImageOps
from slicer_ae import InputError, load_images
from slicer_ae.data.options import ReadOptions
from slicer_ae.data.rows import IMAGE, gather, read_files
from slicer_ae.utils.files import write_csv

AGES = np.random.default_rng(0).integers(20, 90, 200)
DECLARED = {"label": "sick", "patient": "id", "inputs": "age"}


@pytest.fixture
def cohort(tmp_path):
    ids = np.arange(120)
    return write_table(tmp_path / "clinic.csv", id=ids, age=AGES[ids], sick=ids % 2)


def write_layout(directory, layout, patients=range(10, 16)):
    """Return the directory, and each file's true patient."""
    expected = {
        layout.format(p=p, v=v, c="NP"[p % 2], d=p % 2): p for p in patients for v in (1, 2)
    }
    return write_images(directory, expected), expected


def is_joined_correctly(rows, expected):
    ids = rows.names["file"].map(expected)
    return rows.X["age"].tolist() == AGES[ids].tolist() and is_same_partition(rows.groups, ids)


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("{p}/{v}/xray.png", "{id}/*/*"),
        ("{d}_{p}.png", "*_{id}"),
        ("test/{d}/xray_{p}.png", "xray_{ID}"),
        ("{c}/{p:04}_{v}.png", "{id}_#"),
        ("patient_{p}/{v}.png", "patient_{id}/"),
        ("{p}/baseline/{v}.png", "{id}/**"),
    ],
)
def test_a_field_joins_the_cohort(tmp_path, cohort, layout, pattern):
    scans, expected = write_layout(tmp_path / "scans", layout)
    assert is_joined_correctly(read_rows(scans, cohort, **DECLARED, pattern=pattern), expected)
    rows = gather(load_images(scans, 8), cohort, **DECLARED | {"patient": pattern})
    assert is_joined_correctly(rows, expected)
    with pytest.raises(InputError, match="Nothing says how"):
        read_rows(scans, cohort, **DECLARED)


def test_images_without_a_row_can_be_excluded(tmp_path, cohort):
    scans, expected = write_layout(tmp_path / "scans", "{p}_{v}.png", range(116, 122))
    options = DECLARED | {"pattern": "{id}_*"}
    choice = list_choices(read_rows, scans, cohort, match="no id for the images 120_1", **options)[
        0
    ]
    rows = gather(images := load_images(scans, 8), cohort, **options, **choice)
    assert len(rows.X) == 8 and is_joined_correctly(rows, expected)
    np.testing.assert_array_equal(rows.X[IMAGE].tolist(), images.X[:8])


def test_patient_directories_are_not_classes(tmp_path, cohort):
    scans, expected = write_layout(tmp_path / "scans", "{p}/{v}.png")
    rows = read_rows(scans, cohort, patient="{id}/*", follow_up="sick", inputs="none")
    assert rows.y.tolist() == [["no", "yes"][p % 2] for p in expected.values()]
    assert list(rows.X) == [IMAGE]


def test_ids_that_look_like_numbers_stay_text(tmp_path):
    ages = {"1.1": 11, "1.10": 12, "10E1": 13, "100": 14, "1.2": 19}
    scans = write_images(tmp_path / "scans", [f"{name}/a.png" for name in ages])
    cohort = write_table(tmp_path / "c.csv", who=list(ages), age=list(ages.values()))
    rows = read_rows(scans, cohort, new=True, pattern="{who}/*")
    assert dict(zip(rows.names["file"].str[:-6], rows.X["age"], strict=True)) == ages


@pytest.mark.parametrize("form", ["AB {}", "10/{:02}", "10.{:02}", "p{}@example.org", "{}"])
def test_a_table_is_not_split_until_patient_and_inputs_are_declared(tmp_path, form):
    patients = np.arange(2, 22).repeat(3)
    columns = {"who": list(map(form.format, patients)), "age": AGES[:60], "y": patients % 2}
    path = write_table(tmp_path / "c.csv", **columns)
    with pytest.raises(InputError, match="(?s)patient is not set.*inputs is not set"):
        read_rows(None, path, label="y")
    rows = read_rows(None, path, label="y", patient="who", inputs="*")
    assert is_same_partition(rows.groups, patients) and list(rows.X) == ["age"]


@pytest.mark.parametrize("blank", ["", "NA"])
def test_a_blank_id_stops_the_reading(tmp_path, blank):
    path = write_table(tmp_path / "c.csv", id=[blank, 1, 1, 2], age=AGES[:4], sick=[0, 1, 1, 0])
    choice = list_choices(read_rows, None, path, match="no patient for the rows 1\\.", **DECLARED)[
        0
    ]
    assert read_rows(None, path, **DECLARED, **choice).groups.tolist() == ["1", "1", "2"]


def test_images_load_without_a_patient_but_have_no_groups(tmp_path):
    write_images(tmp_path, ["N/100PA.png", "N/100LAT.png", "P/101PA.png"])
    images = load_images(tmp_path, 8)
    assert images.y.tolist() == [*"NNP"] and list_choices(lambda: images.groups)[-1] == {
        "patient": "none"
    }
    groups = load_images(tmp_path, 8, patient="{patient}PA|{patient}LAT").groups
    assert groups.tolist() == ["100", "100", "101"]


@pytest.mark.parametrize("variant", ["P1", "P-001"])
def test_ids_that_may_be_one_person_require_the_ids_option(tmp_path, variant):
    path = write_table(
        tmp_path / "c.csv", id=["P001", variant, "P2"], age=[3, 5, 4], sick=[0, 1, 0]
    )
    choices = list_choices(read_rows, None, path, **DECLARED)
    assert [len(set(read_rows(None, path, **DECLARED, **c).groups)) for c in choices] == [2, 3]


def test_a_join_across_such_spellings_requires_the_ids_option(tmp_path):
    scans = write_images(tmp_path / "scans", [f"P{p}/a.png" for p in range(1, 7)])
    cohort = write_table(tmp_path / "c.csv", id=[f"P-00{p}" for p in range(1, 7)], age=AGES[:6])
    options = {"new": True, "pattern": "{id}/*"}
    choice = list_choices(read_rows, scans, cohort, **options)[0]
    assert read_rows(scans, cohort, **options, **choice).X["age"].tolist() == AGES[:6].tolist()


def test_dicom_headers_give_the_patient_and_join_the_cohort(tmp_path, cohort):
    expected = {f"{n}.dcm": 10 + n // 2 for n in range(8)}
    scans = write_images(tmp_path / "scans", expected, [str(p) for p in expected.values()])
    assert is_same_partition(read_rows(scans, patient="header").groups, list(expected.values()))
    assert is_joined_correctly(read_rows(scans, cohort, **DECLARED), expected)


def test_one_dicom_study_is_one_group(tmp_path):
    for n, values in enumerate(np.random.default_rng(0).integers(0, 4096, (6, 16, 16))):
        write_dicom(tmp_path / f"{n}.dcm", values, PatientID="", StudyInstanceUID=f"1.2.{n // 2}")
    assert is_same_partition(load_images(tmp_path, 8, patient="none").groups, [0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize(
    "dates", [(2, 1), ("2024-02-01", "2023-12-31"), ("01/02/2024", "31/12/2023")]
)
def test_the_first_visit_is_the_earliest_by_a_stated_column(tmp_path, dates):
    columns = {"id": [1, 1, 2, 2], "seen": dates * 2, "age": [51, 50, 61, 60], "sick": [1, 0, 0, 1]}
    path = write_table(tmp_path / "c.csv", **columns)
    with pytest.raises(InputError, match="no column says which row"):
        read_rows(None, path, **DECLARED, visits="first")
    scans = write_images(tmp_path / "scans", ["1.png", "2.png"])
    for images in (None, scans):
        rows = read_rows(images, path, **DECLARED, pattern="{id}", visits="first:seen")
        assert (rows.X["age"].tolist(), rows.y.tolist()) == ([50, 60], ["1", "0"])
    with pytest.raises(InputError, match="(?s)several rows for 1.png.*-p visits"):
        read_rows(scans, path, **DECLARED | {"inputs": "none"}, pattern="{id}")


def test_dates_with_two_possible_orders_cannot_order_visits(tmp_path):
    columns = {"id": 1, "seen": ["01/02/2024", "02/01/2024"], "age": [51, 50], "sick": [1, 0]}
    with pytest.raises(InputError, match="seen cannot order the visits"):
        read_rows(None, write_table(tmp_path / "c.csv", **columns), **DECLARED, visits="first:seen")


def write_duplicates(directory, originals):
    """Write each image with five duplicates, and return every file's original."""
    for n, image in enumerate(map(Image.fromarray, originals)):
        side = image.width
        variants = [
            image,
            image.resize((100, 90)).point(lambda value: 255 * (value / 255) ** 0.8),
            ImageOps.mirror(image),
            ImageOps.invert(image),
            ImageOps.pad(image, (side * 4 // 3, side) if n % 2 else (side, side * 5 // 4)),
        ]
        for index, variant in enumerate(variants):
            variant.save(directory / f"{n:03}_{index}.png", compress_level=1)
        image.save(directory / f"{n:03}_5.jpg", quality=50)
    return np.arange(len(originals)).repeat(6)


def test_duplicate_images_share_a_group(tmp_path):
    phantoms = load_images("phantoms")
    expected = write_duplicates(tmp_path, phantoms.X[~phantoms.meta["patient"].duplicated()][:60])
    images = load_images(tmp_path, 8, patient="none")
    assert is_same_partition(images.groups, expected) and images.manifest.duplicate_count == 300
    assert is_same_partition(phantoms.groups, phantoms.meta["patient"])


def test_real_duplicates_share_a_group_and_no_others_do(real_data, tmp_path):
    real_data("kermany-pneumonia")
    expected = write_duplicates(tmp_path, load_images("kermany-pneumonia", 224).X[::14])
    assert is_same_partition(load_images(tmp_path, 32, patient="none").groups, expected)


@pytest.mark.parametrize("extra", [np.r_[:80], np.r_[:7], np.r_[1:80:2].repeat(4), np.r_[[3] * 30]])
def test_identical_rows_share_a_group_with_or_without_images(tmp_path, extra):
    table = pd.DataFrame(
        {"age": AGES[:80], "crp": np.random.default_rng(0).random(80), "y": np.arange(80) % 2}
    )
    expected, path = np.r_[:80, extra], tmp_path / "c.csv"
    table.iloc[expected].reset_index(drop=True).to_csv(path, index_label="n")
    options = {"label": "y", "patient": "none", "inputs": "age,crp"}
    assert is_same_partition(read_rows(None, path, **options).groups, expected)
    if len(extra) < 10:
        scans = write_images(tmp_path / "scans", [f"{n:03}.png" for n in range(len(expected))])
        assert is_same_partition(read_rows(scans, path, **options, pattern="{n}").groups, expected)


def test_rows_that_are_equal_by_chance_stay_independent(tmp_path):
    path = write_table(tmp_path / "c.csv", sex=AGES[:80] % 2, y=AGES[80:160] % 2)
    assert read_rows(None, path, label="y", patient="none", inputs="sex").groups is None


def test_a_cohort_with_a_row_per_image_is_joined_by_file(tmp_path):
    scans, expected = write_layout(tmp_path / "scans", "{c}/{p}_{v}.png")
    files = list(expected)[::-1]
    views = ["AP" if "_1" in file else "PA" for file in files]
    cohort = write_table(tmp_path / "c.csv", file=files, who=map(expected.get, files), view=views)
    rows = read_rows(scans, cohort, patient="who", inputs="*")
    assert list(rows.X) == ["view", IMAGE] and rows.X["view"].tolist() == ["AP", "PA"] * 6
    assert is_same_partition(rows.groups, rows.names["file"].map(expected))


def test_a_table_beside_class_directories_is_used_when_its_column_is_declared(tmp_path):
    scans = write_images(tmp_path, ["N/a.png", "N/b.png", "P/c.png"])
    write_table(scans / "meta.csv", **{"Image Index": ["a.png", "b.png", "c.png"]}, icu=[1, 0, 0])
    assert load_images(scans, 8).y.tolist() == list("NNP")
    assert load_images(scans, 8, label="icu").y.tolist() == list("100")
    with pytest.raises(InputError, match="no column died"):
        load_images(scans, 8, label="died")


def test_paths_may_start_above_the_labels_file(tmp_path):
    scans = write_images(tmp_path / "set", ["train/a.png", "train/b.png"])
    table = write_table(scans / "train.csv", Path=["set/train/b.png", "set/train/a.png"])
    np.testing.assert_array_equal(load_images(table, 8).X[::-1], load_images(scans / "train", 8).X)


@pytest.mark.parametrize("name", ["{c}/masks/{n}.png", "{c}/images/{n}_mask.png", "{c}/gt/{n}.png"])
def test_masks_must_be_excluded_or_kept(tmp_path, name):
    for n in range(4):
        write_image(tmp_path / f"{'NP'[n % 2]}/images/{n}.png", n)
        (mask := tmp_path / name.format(c="NP"[n % 2], n=n)).parent.mkdir(exist_ok=True)
        Image.fromarray(np.uint8(255 * (np.indices((16, 16))[0] > 4 + n))).save(mask)
    choices = list_choices(load_images, tmp_path)
    assert [len(load_images(tmp_path, 8, **choice).X) for choice in choices] == [4, 8]


def test_a_corrected_manifest_is_read_back_with_its_labels(tmp_path, cohort):
    scans, _ = write_layout(tmp_path / "scans", "{c}/{p}_{v}.png")
    options = ReadOptions(pattern="{id}_*", patient="id", inputs="age", exclude="sick")
    frame = read_files(scans, cohort, options, 8)[1].to_frame()
    assert list(frame) == ["file", "label", "patient", "group", "age"]
    frame.loc[0, "label"], frame.loc[2:3, "patient"] = "P", "10"
    write_csv(frame, path := tmp_path / "out" / "tables" / "manifest.csv")
    for images in (scans, path):
        rows = read_rows(images, path, inputs="*")
        assert rows.y.tolist() == frame["label"].tolist() and list(rows.X) == ["age", IMAGE]
        assert is_same_partition(rows.groups, frame["patient"])
    assert is_same_partition(load_images(path, 8).groups, frame["patient"])


def test_every_ambiguity_is_reported_at_once(tmp_path):
    ids = np.arange(40)
    path = write_table(tmp_path / "c.csv", age=np.r_[999, AGES[1:40]], sick=np.r_[-9, ids[1:] % 2])
    with pytest.raises(InputError, match="(?s)patient is not set.*class -9.*999 in age"):
        read_rows(None, path, label="sick", inputs="age")
