"""Labels from class directories, and from synthetic sheets in the layouts of published ones."""

import numpy as np
import pandas as pd
import pytest
from data_files import is_same_partition, list_choices, read_rows, write_images, write_table
from slicer_ae import InputError, load_images
from slicer_ae.notebook.run import Run

NAMES = [f"{letter}.png" for letter in "abcdef"]


def read_labels(tmp_path, labels, **options):
    write_images(tmp_path, NAMES[: len(labels)])
    write_table(tmp_path / "labels.csv", file=NAMES[: len(labels)], label=labels)
    return read_rows(tmp_path, patient="none", **options).y.tolist()


def test_a_label_per_study_is_joined_by_study_and_grouped_by_subject(tmp_path):
    subjects, studies = np.arange(12) // 2 + 10, np.arange(12) + 500
    names = [f"p{p}/s{s}/{x}.png" for p, s in zip(subjects, studies, strict=True) for x in "ab"]
    columns = {"subject_id": subjects, "study_id": studies, "Edema": studies % 2}
    sources = write_images(tmp_path / "files", names), write_table(tmp_path / "c.csv", **columns)
    options = {"pattern": "p{subject_id}/s{study_id}/*", "patient": "subject_id", "inputs": "none"}
    rows = read_rows(*sources, label="Edema", **options)
    assert rows.y.tolist() == list("0011" * 6) and is_same_partition(
        rows.groups, subjects.repeat(2)
    )


@pytest.mark.parametrize("as_cohort", [False, True])
def test_an_image_with_a_row_per_box_is_positive_if_any_row_is(tmp_path, as_cohort):
    write_images(tmp_path / "train", NAMES[:3])
    findings = ["No finding", "No finding", "Nodule", "Cardiomegaly", "Nodule", "Nodule"]
    path = write_table(
        tmp_path / "t.csv", image_id=[*"aabbcc"], class_name=findings, x_min=range(6)
    )
    sources = (tmp_path / "train", path) if as_cohort else (path, None)
    options = {"file": "image_id", "patient": "image_id", "label": "class_name", "negative": "*"}
    rows = read_rows(*sources, **options, positive="cardiomegaly", inputs="none")
    assert (rows.y.tolist(), rows.groups.tolist()) == (["other", "Cardiomegaly", "other"], [*"abc"])
    with pytest.raises(InputError, match="differ in x_min"):
        read_rows(*sources, **options, positive="cardiomegaly", inputs="x_min")


@pytest.mark.parametrize(
    "labels",
    [
        ["['edema']", "['normal']", "['mass, left', ' edema']", "['no edema']"],
        ["Edema", "No Finding", "Mass|Edema", "Mass"],
    ],
)
def test_positive_matches_one_finding_among_several(tmp_path, labels):
    actual = [label.lower() for label in read_labels(tmp_path, labels, positive="edema")]
    assert actual == ["edema", "other", "edema", "other"]
    assert list_choices(read_labels, tmp_path, labels, match="Say which is positive")


def test_blank_is_negative_only_if_declared_and_a_code_never_is(tmp_path):
    labels, options = ["1.0", "", "0.0", "-1.0", "?"], {"positive": "1", "missing": "label=-1"}
    assert read_labels(tmp_path, labels, **options) == ["1", None, "0", None, None]
    assert read_labels(tmp_path, labels, **options, negative="0,blank") == [
        "1",
        "0",
        "0",
        None,
        None,
    ]
    assert list_choices(read_labels, tmp_path, labels, positive="1", negative="0,blank", match="-1")


def test_one_finding_against_rare_others_is_two_classes_before_they_are_counted(tmp_path):
    labels = ["COVID"] * 6 + [f"rare {n}" for n in range(6)]
    write_images(tmp_path, [f"{label}/{n}.png" for n, label in enumerate(labels)])
    options = {"patient": "none", "positive": "COVID", "negative": "*", "image_size": 8}
    run = Run(images=str(tmp_path), cohort=None, **options)
    assert run.own_rows.y.tolist() == ["COVID"] * 6 + ["other"] * 6
    assert len(run.splits(run.own_rows.y, run.own_rows.groups, validation=False)) == 6
    assert run.image_data.y.tolist() == [1] * 6 + [0] * 6


def test_where_and_skip_missing_read_a_sheet_as_published(tmp_path):
    write_images(tmp_path / "images", NAMES[:5])
    rows = ["1,V/COVID,PA,a.png,", "1,V/COVID,L,b.png,note", "2,TB,AP Supine,c.png,"]
    rows += ["3,TB,Axial,d.png,", "4,V/SARS,AP,e.png,", "5,TB,PA,f.png,"]
    (tmp_path / "metadata.csv").write_text("\n".join(["patientid,finding,view,filename,", *rows]))
    options = {"label": "finding", "patient": "patientid", "positive": "*COVID", "negative": "*"}
    options |= list_choices(read_rows, tmp_path, match="1 missing file.*f.png", **options)[0]
    options |= list_choices(read_rows, tmp_path, match="view is L and Axial", **options)[0]
    images = load_images(tmp_path, 8, **options)
    assert (images.y.tolist(), images.groups.tolist()) == (["V/COVID", "other", "other"], [*"124"])
    assert images.manifest.dropped_counts == {"not matched by where": 2, "file not found": 1}
    narrower = load_images(tmp_path, 8, **options | {"where": ["view=AP*", "file=e.*,a.png"]})
    assert narrower.meta["file"].tolist() == ["images/e.png"]


@pytest.mark.parametrize(
    ("where", "message"),
    [("lable=N", "Did you mean label"), ("label=Q", "leaves no row"), ("PA", "must look like")],
)
def test_an_invalid_condition_is_an_error(tmp_path, where, message):
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path, ["N", "P"], where=where)


@pytest.mark.parametrize(
    "directories",
    [
        ["train_set/N", "train_set/P", "test_set/N", "test_set/P"],
        ["train/N", "train/P", "dev/N", "dev/P"],
        ["Leeds/N", "York/P"],
        ["Leeds/covid", "Leeds/viral", "York/covid"],
    ],
)
def test_an_ambiguous_directory_level_requires_a_pattern(tmp_path, directories):
    write_images(tmp_path, [f"{directory}/a.png" for directory in directories])
    choice = list_choices(lambda: load_images(tmp_path, 8).y)[0]
    expected = [directory.split("/")[1] for directory in sorted(directories)]
    assert read_rows(tmp_path, patient="none", **choice).y.tolist() == expected


def test_directories_0_to_9_are_classes(tmp_path):
    write_images(tmp_path, [f"{n // 2}/{n:02}.png" for n in range(20)])
    rows = read_rows(tmp_path, patient="none")
    assert rows.y.tolist() == [str(n // 2) for n in range(20)] and len(set(rows.groups)) == 20


@pytest.mark.parametrize("names", ["NP", "01"])
@pytest.mark.parametrize("as_cohort", [False, True])
def test_a_table_that_contradicts_the_directories_stops_the_reading(tmp_path, names, as_cohort):
    files = sorted(f"{'NP'[n % 2]}/{n}.png" for n in range(20))
    labels = [names[1], *(names[file[0] == "P"] for file in files[1:])]
    path = write_table(
        write_images(tmp_path / "scans", files) / "labels.csv", file=files, label=labels
    )
    sources = tmp_path / "scans", path.rename(tmp_path / "c.csv") if as_cohort else None
    options = {"patient": "none", "label": "label", "inputs": "none"}
    choices = list_choices(read_rows, *sources, match="1 image.*N/0.png", **options)
    assert [read_rows(*sources, **options | choice).y[0] for choice in choices] == [names[1], "N"]


def test_excluding_every_file_is_an_error(tmp_path):
    write_table(write_images(tmp_path, NAMES) / "labels.csv", file=NAMES, site="a")
    with pytest.raises(InputError, match="Every row .* exclude"):
        load_images(tmp_path, exclude="*.png")


DIRECTORIES = ["", "train/", "site{site}/", "2021-0{visit}/"]
# Each layout of a path, with the pattern that declares it.
LAYOUTS = {
    "{id}/{visit}": "{key}/*",
    "{id}_{visit}": "{key}_#",
    "{id}/study{visit}/view1": "{key}/*/*",
    "{visit}-{id}": "#-{key}",
    "scan {id} ({visit})": "scan {key} (#)",
    "{id}/s{study}/x": "{key}/s{study}/*",
}
ID_FORMS = [
    ("{}", "{}"),
    ("{:05}", "{}"),
    ("P{:03}", "p{:03}"),
    ("AB_{}", "AB_{}"),
    ("1.{}", "1.{}"),
]
# How a sheet writes findings, with the options that declare them.
LABEL_FORMS = [
    (lambda found: int("edema" in found), {}),
    (lambda found: "1.0" if "edema" in found else "", {"positive": "1", "negative": "blank"}),
    ("|".join, {"positive": "edema"}),
    (repr, {"positive": "edema"}),
]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_layout_is_correct_when_declared_and_stops_when_not(tmp_path, seed):
    rng = np.random.default_rng(seed)
    directory, (layout, pattern), (path_id, table_id), (format_label, options) = (
        items[rng.integers(len(items))]
        for items in (DIRECTORIES, list(LAYOUTS.items()), ID_FORMS, LABEL_FORMS)
    )
    key, is_per_study = str(rng.choice(["id", "Patient ID", "MRN"])), "{study}" in layout
    table_rows, expected = [], {}
    for number, patient in enumerate(rng.choice(np.arange(1, 60), 8, replace=False)):
        for visit in range(1, rng.integers(2, 5)):
            study, age = (
                100 * patient + visit * is_per_study,
                20 + 5 * number + visit * is_per_study,
            )
            is_positive, is_adult = (number + visit * is_per_study) % 2 == 1, number != 7
            findings = ["mass", "edema"][number % 3 == 0 :] if is_positive else ["mass", "nodule"]
            row = table_id.format(patient), study, age, format_label(findings), is_adult
            table_rows += [row] * (is_per_study or visit == 1)
            fields = {
                "id": path_id.format(patient),
                "site": number % 3,
                "visit": visit,
                "study": study,
            }
            expected[f"{directory}{layout}.png".format(**fields)] = (
                patient,
                age,
                is_positive,
                is_adult,
            )
    table = pd.DataFrame(table_rows, columns=[key, "study", "age", "finding", "adult"])
    table = table.sample(frac=1, random_state=seed)
    table.to_csv(cohort := tmp_path / "c.csv", sep=str(rng.choice([",", ";", "\t"])), index=False)
    scans = write_images(tmp_path / "scans", expected)
    required = {"pattern": pattern.replace("key", key), "patient": key, "inputs": "age"}
    options = options | {"label": "finding", "where": "adult=yes"}

    rows = read_rows(scans, cohort, **required, **options)
    truth = pd.DataFrame(expected, ["patient", "age", "is_positive", "adult"]).T.sort_index()
    truth = truth[truth["adult"].astype(bool)]
    assert rows.names["file"].tolist() == truth.index.tolist()
    assert rows.X["age"].tolist() == truth["age"].tolist()
    assert np.isin(rows.y, ["1", "edema"]).tolist() == truth["is_positive"].tolist()
    assert is_same_partition(rows.groups, truth["patient"])
    for omitted in required:
        with pytest.raises(InputError, match=f"-p {omitted} "):
            read_rows(scans, cohort, **required | {omitted: None}, **options)
