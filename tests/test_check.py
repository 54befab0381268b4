"""What `slicer-ae check` suggests, by pasting the command that it prints."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_files import is_same_partition, write_images, write_table
from sklearn.metrics import roc_auc_score
from slicer_ae import cli
from slicer_ae.cli.column_profile import compute_column_auc

RNG = np.random.default_rng(0)
AGES, CRP = RNG.integers(20, 90, 300), RNG.gamma(2, 9, 300).round(1)
Y = RNG.permutation(300) % 3 // 2


@pytest.fixture
def paste_suggestion(tmp_path, monkeypatch, capsys):
    """Run `check`, then its suggested command. Return the first output, the inputs and the rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("slicer_ae.cli.check.plot_contact_sheet", lambda *arguments: None)
    monkeypatch.setattr("slicer_ae.notebook.outputs.write_figure", lambda *arguments: None)

    def run(options):
        assert cli.main(["check", *shlex.split(options)]) == 2
        output = capsys.readouterr().out
        words = shlex.split(re.search(r"(?m)^slicer-ae (check .*)", output)[1])
        assert cli.main(words) == 0, capsys.readouterr()
        inputs = dict(zip(words[2::3], words[3::3], strict=True)).get("inputs", "")
        return output, set(inputs.split(",")), pd.read_csv("runs/quick/tables/manifest.csv")

    return run


@pytest.mark.parametrize("form", ["AB {}", "10/{:02}", "10.{:02}", "p{}@example.org", "{}"])
def test_a_repeated_id_is_suggested_under_any_name(paste_suggestion, form):
    patients = RNG.permutation(np.arange(2, 92).repeat(RNG.integers(2, 5, 90)))[:240]
    ids = list(map(form.format, patients))
    write_table("c.csv", id=range(240), k=ids, age=AGES[patients], crp=CRP[:240], y=Y[patients])
    _, inputs, rows = paste_suggestion("-p cohort c.csv -p label y")
    assert is_same_partition(rows["group"], patients) and inputs == {"age", "crp"}


def test_no_patient_is_suggested_only_with_a_warning(paste_suggestion):
    write_table("c.csv", age=AGES, crp=CRP, outcome=Y)
    output, inputs, rows = paste_suggestion("-p cohort c.csv")
    assert re.search(r"-p patient none +# ONLY if each row is a different person", output)
    assert inputs == {"age", "crp"} and rows["label"].tolist() == Y.tolist()
    assert re.search(r"Encoding +utf-8 \(c.csv\)", output)


LEAKS = {
    "survival time": np.where(Y, CRP * 20, 200 + CRP * 30).round(),
    "birth weight": 3300 - 900 * Y + RNG.normal(0, 400, 300).round(),
    "one-hot cause": Y * (AGES % 4 == 0),
    "days with one 0": np.r_[0, np.where(Y, AGES, np.nan)[1:]],
}


@pytest.mark.parametrize("name", LEAKS)
def test_the_label_in_disguise_is_listed_first_and_not_suggested(paste_suggestion, name):
    write_table("c.csv", age=AGES + 9 * Y, crp=CRP[::-1], x=LEAKS[name], y=Y)
    output, inputs, _ = paste_suggestion("-p cohort c.csv -p label y -p patient none")
    assert re.match(r" *x .*may leak the label", output.splitlines()[1])
    assert inputs == {"age", "crp"}


def test_column_auc_equals_scikit_learns():
    scores = AGES + 9 * Y
    for column in (scores, -scores):
        assert compute_column_auc(pd.Series(column), Y) == pytest.approx(roc_auc_score(Y, scores))
    assert compute_column_auc(pd.Series([f"level {n % 100}" for n in range(300)]), Y) < 0.6


@pytest.mark.parametrize(
    "layout",
    ["{c}/2020-0{v}/pt{p}.png", "{c}/person{p}_bacteria_{v}.png", "{c}/{p}{view}.png"]
    + [
        "{c}/patient{p:05}/study{v}/view1.png",
        "train/{c}/view{v}_{p}.png",
        "{c}/IM-{p:04}-{v}.png",
    ],
)
def test_an_id_in_the_paths_is_suggested(paste_suggestion, layout):
    expected = {
        layout.format(p=p, v=v, c="NP"[p % 2], view=["PA", "LAT"][v - 1]): p
        for p in range(100, 112)
        for v in (1, 2)
    }
    write_images(Path("scans"), expected)
    output, _, rows = paste_suggestion("-p images scans")
    assert is_same_partition(rows["group"], [expected[name] for name in sorted(expected)])
    assert min(expected) in output


@pytest.mark.parametrize("layout", ["{p}/{v}/x.png", "{v}_{p}.png", "p{p}/s{study}/x.png"])
def test_the_join_is_suggested(paste_suggestion, layout):
    records = [(p, v, 500 + 2 * p + v) for p in range(10, 24) for v in (1, 2)]
    expected = {layout.format(p=p, v=v, study=study): p for p, v, study in records}
    write_images(Path("scans"), expected)
    ids = np.arange(40)
    table = pd.DataFrame({"subject": ids, "age": AGES[ids], "sick": ids % 2})
    if "study" in layout:
        table = table.merge(pd.DataFrame(records, columns=["subject", "visit", "study_id"]))
    table.to_csv("c.csv", index=False)
    _, _, rows = paste_suggestion("-p images scans -p cohort c.csv -p label sick")
    patients = [expected[name] for name in sorted(expected)]
    assert rows["patient"].tolist() == patients and rows["age"].tolist() == AGES[patients].tolist()
