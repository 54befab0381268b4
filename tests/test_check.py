"""What `slicer-ae check` shows, and the command that it prints."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_files import write_images, write_table
from sklearn.metrics import roc_auc_score
from slicer_ae import cli
from slicer_ae.cli.column_profile import compute_column_auc

RNG = np.random.default_rng(0)
AGES, CRP = RNG.integers(20, 90, 300), RNG.gamma(2, 9, 300).round(1)
Y = RNG.permutation(300) % 3 // 2


@pytest.fixture
def run_check(tmp_path, monkeypatch, capsys):
    """Return a function that runs `check`, and returns its status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("slicer_ae.cli.check.plot_contact_sheet", lambda *arguments: None)
    monkeypatch.setattr("slicer_ae.notebook.outputs.write_figure", lambda *arguments: None)
    return lambda options: (cli.main(["check", *shlex.split(options)]), capsys.readouterr().out)


@pytest.mark.parametrize(
    ("options", "answers"),
    [
        ("-p images scans", {"patient": "'{patient}_*'"}),
        ("-p cohort c.csv", {"label": "sick", "patient": "mrn", "inputs": "age"}),
        (
            "-p images scans -p cohort c.csv -p label sick -p patient mrn",
            {"pattern": "'{mrn}_*'", "inputs": "age"},
        ),
    ],
)
def test_printed_command_fails_until_every_placeholder_is_filled(run_check, options, answers):
    mrn = np.random.default_rng(0).permutation(20) + 1
    write_images(Path("scans"), [f"{'NP'[n % 2]}/{n}_{visit}.png" for n in mrn for visit in (1, 2)])
    columns = {"id": range(1, 21), "mrn": mrn, "age": AGES[:20], "sick": np.take([*"NP"], mrn % 2)}
    write_table("c.csv", **columns, phone=[f"tel {n}" for n in mrn])
    status, output = run_check(options)
    (command,) = re.findall(r"(?m)^slicer-ae check (.*)", output)
    assert status == 2 and command == " ".join([options, *(f"-p {n} FILL_IN" for n in answers)])
    assert ("Sample paths" in output) == ("scans" in options)
    for unfilled in [*answers, None]:
        filled = [f"-p {n} {'FILL_IN' if n == unfilled else v}" for n, v in answers.items()]
        assert run_check(" ".join([options, *filled]))[0] == (2 if unfilled else 0)
    manifest = pd.read_csv("runs/quick/tables/manifest.csv")
    assert list(manifest)[4:] == ["age"] * ("inputs" in answers)


LEAKS = {
    "survival time": np.where(Y, CRP * 20, 200 + CRP * 30).round(),
    "birth weight": 3300 - 900 * Y + RNG.normal(0, 400, 300).round(),
    "one-hot cause": Y * (AGES % 4 == 0),
    "days with one 0": np.r_[0, np.where(Y, AGES, np.nan)[1:]],
}


@pytest.mark.parametrize("name", LEAKS)
def test_column_that_leaks_the_label_is_listed_first(run_check, name):
    write_table("c.csv", age=AGES + 9 * Y, crp=CRP[::-1], x=LEAKS[name], y=Y)
    _, output = run_check("-p cohort c.csv -p label y -p patient none")
    assert re.match(r" *x .*may leak the label", output.splitlines()[1])
    assert re.search(r"Encoding +utf-8 \(c.csv\)", output)


def test_column_auc_equals_scikit_learns():
    scores = AGES + 9 * Y
    for column in (scores, -scores):
        assert compute_column_auc(pd.Series(column), Y) == pytest.approx(roc_auc_score(Y, scores))
    assert compute_column_auc(pd.Series([f"level {n % 100}" for n in range(300)]), Y) < 0.6
