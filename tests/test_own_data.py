"""Manifests, the options that a model saves, and what notebook 12 writes."""

import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_files import read_rows, write_image, write_images, write_table
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from slicer_ae import Autoencoder, DualLossAutoencoder, InputError, cli, load, load_images
from slicer_ae.data.cells import IMAGE
from slicer_ae.data.rows import gather, gather_new
from slicer_ae.estimators.predictor import Predictor, compute_unsupervised_codes
from slicer_ae.notebook.inputs import select_sources
from slicer_ae.notebook.outputs import lock_directory
from slicer_ae.notebook.run import Run
from slicer_ae.notebook.summary import write_manifest
from slicer_ae.utils.files import make_scratch_directory

RNG = np.random.default_rng(0)
IDS, AGES = np.arange(10, 50), RNG.integers(20, 90, 40)
MANIFEST = "runs/quick/tables/manifest.csv"
DECLARED = {"label": "sick", "patient": "id", "inputs": "*", "missing": "999"}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(words):
    return cli.main(shlex.split(words))


def get_first_choices(message):
    return " ".join(re.findall(r"(?m)^\S.*\n +(-p .*?)    #", message))


def test_a_manifest_declares_only_the_patients_that_it_contains(capsys):
    write_images(Path("scans"), [f"{'NP'[p % 2]}/person{p}_{v}.png" for p in IDS for v in (1, 2)])
    assert run_command("check -p images scans") == run_command(f"check -p images {MANIFEST}") == 2
    manifest = pd.read_csv(MANIFEST).assign(patient=np.repeat(IDS, 2))
    manifest.to_csv(MANIFEST, index=False)
    corrected = Path(MANIFEST).read_bytes()
    assert (
        run_command(f"check -p images {MANIFEST}") == 0 and Path(MANIFEST).read_bytes() == corrected
    )
    assert len(set(Run(images=MANIFEST, image_size=8).image_data.groups)) == 40


def test_follow_up_does_not_come_back_as_an_input():
    write_table("c.csv", age=AGES, cough_V3=IDS % 2, pain_V3=IDS % 3 // 2)
    assert run_command("check -p cohort c.csv -p follow_up *_V3 -p patient none -p inputs age") == 0
    first = Run(cohort="c.csv", follow_up="*_V3", patient="none", inputs="age").patients
    again = Run(cohort=MANIFEST, inputs="*").patients
    pd.testing.assert_frame_equal(again.X, first.X)
    pd.testing.assert_frame_equal(again.follow_up, first.follow_up)
    assert again.y.tolist() == first.y.tolist() and list(again.X) == ["age"]


def test_a_third_directory_stops_a_run_until_it_is_declared(capsys):
    write_images(Path("scans"), [f"{['0', '1', 'unlabelled'][p % 3]}/{p}.png" for p in IDS])
    assert run_command("run 04 --profile quick -p images scans -p positive 1 -p patient none") == 2
    _, name, value = shlex.split(get_first_choices(capsys.readouterr().err))[:3]
    data = Run(images="scans", image_size=8, patient="none", **{name: value}).image_data
    assert data.y.tolist() == [0] * 13 + [1] * 14 and len(data.X) == len(data.groups) == 27


def test_an_error_in_the_new_files_stops_a_run_before_any_notebook(capsys):
    write_table("c.csv", age=AGES, sick=IDS % 2)
    write_table("new.csv", years=AGES)
    words = "run 01 12 --profile quick -p cohort c.csv -p label sick -p new_cohort new.csv"
    words += " -p patient none -p inputs age"
    assert run_command(words) == 2 and "lack age" in capsys.readouterr().err
    assert not Path("runs").exists()


def write_16_bit_image(name, value):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((8, 8), value, "uint16")).save(name)


def test_new_files_are_read_by_the_options_of_training():
    for p in IDS:
        write_16_bit_image(f"scans/{p}/1.png", 4000 - p)
    write_16_bit_image("new/51/1.png", 803)
    write_table("c.csv", id=IDS, age=np.r_[999, AGES[1:]], sick=IDS % 2)
    write_table("new.csv", id=[1, 51], age=[30, 999])
    reading = read_rows("scans", "c.csv", **DECLARED, pattern="{id}/*").X.schema
    new = gather_new(reading, "new", "new.csv")
    assert new.names["patient"].tolist() == ["51"] and new.X["age"].isna().all()
    assert new.X[IMAGE][0].tolist() == [[50] * 8] * 8
    write_16_bit_image("flat/51_2.png", 803)
    assert gather_new(reading, "flat", "new.csv", pattern="{id}_*").names["patient"].tolist() == [
        "51"
    ]
    write_table("new.csv", id=[1, 2], age=[30, 40])
    with pytest.raises(InputError, match="51/1.png"):
        gather_new(reading, "new", "new.csv")


def test_a_saved_model_keeps_its_options_and_refuses_another_reading():
    for p in IDS:
        write_16_bit_image(f"scans/{p}.png", 4000 - p)
    weights = [f"{age} kg" for age in AGES[::-1]]
    write_table("c.csv", id=IDS, age=np.r_[999, AGES[1:]], weight=weights, sick=IDS % 2)
    rows = read_rows("scans", "c.csv", **DECLARED, pattern="{id}", exclude="./49.png")
    table = DualLossAutoencoder(max_epochs=1, hidden_size=4, random_state=0)
    Predictor(table=table).fit(rows.X, rows.y).save("m.keras")
    model = load("m.keras")
    assert b"49.png" not in zipfile.ZipFile("m.keras").read("slicer_ae.json")
    new = write_table("new.csv", id=[1, 2, 3], age=[999, None, 90], weight="70 kg")
    coded, blank, old = model.predict_proba(gather(None, new, new=True).X)[:, 1]
    assert coded == pytest.approx(blank) != old
    write_16_bit_image("new/1.png", 803)
    with pytest.raises(InputError, match="scale='4095'"):
        model.predict(gather(load_images("new", 8), new, new=True, file="id").X)
    write_table(new, age=[30], weight="150 lb")
    with pytest.raises(InputError, match="in lb, but was in kg in training"):
        model.predict(gather_new(model.reading_, cohort=new).X)


def test_features_tell_real_classes_apart(real_data):
    real_data("nih-pneumonia")
    rows = read_rows("nih-pneumonia")
    learner = Autoencoder(16, epochs=2, random_state=0)
    codes = compute_unsupervised_codes(rows.X, rows.groups, learner, None)
    classifier, folds = make_pipeline(StandardScaler(), LogisticRegression()), GroupKFold()
    aucs = cross_val_score(
        classifier, codes, rows.y, groups=rows.groups, cv=folds, scoring="roc_auc"
    )
    assert aucs.mean() > 0.65


def test_features_are_at_chance_on_labels_that_are_noise():
    rng = np.random.default_rng(0)
    noise, ids = rng.permutation(120) % 2, np.arange(1000, 1120)
    write_images(Path("scans"), [f"{n}.png" for n in ids])
    write_images(Path("new"), ["1000.png"])
    columns = {f"x{n}": rng.normal(size=120).round(2) for n in range(8)}
    write_table("c.csv", id=ids, **columns, y=noise, later=noise + rng.random(120).round(2))
    files = "-p images scans -p cohort c.csv -p new_images new -p new_cohort c.csv"
    small = "-p image_size 16 -p epochs 2 -p max_epochs 5 -p folds 2 -p repeats 1 -p n_jobs 1"
    small += (
        " -p n_components 8 -p label y -p follow_up later -p file id -p patient id -p inputs x*"
    )
    assert run_command(f"run 12 --profile quick {files} {small}") == 0
    features, held_out, scores, codes = (
        pd.read_csv(f"runs/quick/tables/{name}.csv")
        for name in ("features", "out_of_fold", "own_scores", "new_codes")
    )
    assert {"file", "image_0", "table_0"} <= set(features) and len(codes) == 1
    classifier = make_pipeline(StandardScaler(), LogisticRegression())
    X = features.filter(regex=r"_\d+$")
    assert cross_val_score(classifier, X, noise, scoring="roc_auc").mean() < 0.65
    assert held_out.sort_values("file")["label"].tolist() == noise.tolist()
    pooled = roc_auc_score(held_out["label"], held_out["p_1"])
    assert (
        Path("runs/quick/models/predictor_manifest.csv").read_text() == Path(MANIFEST).read_text()
    )
    assert pooled == pytest.approx(scores["auc"][0], abs=0.05)


def write_cohort():
    write_table("c.csv", id=IDS, age=AGES, sick=IDS % 2)
    return "check -p cohort c.csv -p label sick -p patient id -p inputs age"


def test_check_replaces_only_its_own_unedited_manifest():
    command, second = write_cohort(), Path(MANIFEST).with_stem("manifest-2")
    assert run_command(command) == run_command(f"{command} -p where id=1*,2*") == 0
    assert len(pd.read_csv(MANIFEST)) == 20 and not second.exists()
    corrected = Path(MANIFEST).read_text().replace(",10,10,", ",11,10,")
    Path(MANIFEST).write_text(corrected)
    assert run_command(command) == 0
    assert Path(MANIFEST).read_text() == corrected and len(pd.read_csv(second)) == 40


def test_check_keeps_a_training_manifest():
    command = write_cohort()
    run = Run(images=None, cohort="c.csv", **DECLARED)
    write_manifest(run, run.joined[1], Path("runs/quick/models/predictor.keras"))
    assert run_command(f"{command} -p where id=1*,2*") == 0
    assert len(pd.read_csv(MANIFEST)) == 40


def test_the_next_command_removes_inputs_that_a_killed_run_left():
    (stale := Path("runs/quick/folds/.inputs-killed")).mkdir(parents=True)
    (stale / "data").write_text("patient data")
    with make_scratch_directory(stale.parent, ".inputs-") as in_use:
        assert run_command(write_cohort()) == 0
        assert not stale.exists() and in_use.stat().st_mode & 0o777 == 0o700


def test_check_takes_the_lock(capsys):
    Path("runs/quick").mkdir(parents=True)
    with lock_directory(Path("runs/quick"), shared=True):
        assert run_command(write_cohort()) == 2
    assert "Another run" in capsys.readouterr().err and not Path(MANIFEST).exists()


@pytest.mark.parametrize(
    ("profile", "given", "expected"),
    [
        ("quick", {}, (None, None)),
        ("paper", {}, ("covidgr", None)),
        ("quick", {"images": "phantoms"}, ("phantoms", None)),
        ("quick", {"cohort": "nhefs"}, (None, "nhefs")),
        ("quick", {"images": "none"}, (None, "nhefs")),
        ("real", {"cohort": "c.csv"}, (None, "c.csv")),
        ("quick", {"images": "phantoms", "cohort": "c.csv"}, ("phantoms", "c.csv")),
    ],
)
def test_sources_are_the_ones_that_were_given(profile, given, expected):
    assert select_sources(profile, given) == expected


@pytest.mark.parametrize("training_value", [None, 4000])
def test_a_prediction_never_depends_on_other_files(training_value):
    if training_value:
        write_16_bit_image("scans/a.png", training_value)
    else:
        write_image(Path("scans/a.png"), 0)
    schema = read_rows("scans", patient="none").X.schema
    write_16_bit_image("new/a.png", 2048)
    assert gather_new(schema, "new").X[IMAGE][0][0, 0] == 128
    write_16_bit_image("new/b.png", 16000)
    if training_value:
        with pytest.raises(InputError, match="b.png would be saturated"):
            gather_new(schema, "new")
    else:
        assert gather_new(schema, "new").X[IMAGE][0][0, 0] == 128


def test_a_model_file_names_no_patient():
    patients = np.arange(60).repeat(3)
    names, policies = [f"Name{n}x" for n in patients], [f"INS-{n}-x" for n in patients]
    site = np.where(patients < 4, "rare", np.where(patients % 3, "north", "south"))
    write_table("c.csv", id=patients, Name=names, Insurance=policies, site=site, sick=patients % 2)
    rows = read_rows(None, "c.csv", **DECLARED, keep="Name,Insurance", where="Name=Name1x,N*")
    model = Predictor(table=DualLossAutoencoder(max_epochs=1, hidden_size=4, random_state=0))
    model.fit(*rows[:3]).save("m.keras")
    content = Path("m.keras").read_bytes().lower()
    assert b"north" in content and not re.search(rb"name\d+x|ins-\d+-x|rare", content)
    rare, unseen, north = load("m.keras").predict_proba(
        rows.X.iloc[[0] * 3].assign(site=["rare", "new", "north"])
    )[:, 1]
    assert rare == pytest.approx(unseen) != north
