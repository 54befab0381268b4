"""The recorded results, and the scripts behind `make paper`, `make real` and `make reproduce`."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from slicer_ae import InputError
from slicer_ae.evaluation import make_splits, refit_classifiers, score_folds
from slicer_ae.reporting.replication import compare_with_published
from slicer_ae.reporting.tables import load_published, load_recorded_splits, summarize_comparison

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "scripts"))  # the scripts import each other
SPLITS = make_splits(np.arange(100) % 2, repeats=1, validation=False)
SCRIPT = runpy.run_path(ROOT / "scripts/reproduce.py")


def test_a_failing_command_stops_with_its_status():
    SCRIPT["run_command"](sys.executable, "-c", "pass")
    with pytest.raises(SystemExit, match="3"):
        SCRIPT["run_command"](sys.executable, "-c", "raise SystemExit(3)")


def test_the_verdict_shows_a_difference_that_comes_from_one_classifier():
    noise = [-2, -1, 0, 1, 2]
    rows = [
        (fold, classifier, features, accuracy)
        for fold in range(5)
        for classifier in ("DT", "GP", "kNN", "SVM")
        for features, accuracy in {
            "Slicer": 70 + noise[fold],
            "Autoencoder": 30 if classifier == "GP" else 70,
            "Original": 80,
        }.items()
    ]
    scores = pd.DataFrame(rows, columns=["fold", "classifier", "features", "accuracy"])
    # The half width is 2.776 · √((1/5 + 1/4) · 2.5) = 2.94.
    assert [
        line.split(": ")[1]
        for line in summarize_comparison(scores, SPLITS, "scans").splitlines()[1:]
    ] == [
        "+10.0 (+7.1 to +12.9; 0.001), better",
        "-10.0 (-12.9 to -7.1; 0.001), worse",
        "+0.0 (-2.9 to +2.9; 1.000), not significant",
        "-10.0 (-12.9 to -7.1; 0.001), worse",
    ]
    assert summarize_comparison(scores, SPLITS, "synthetic phantoms").startswith("No verdict")


def test_every_recorded_table_has_one_step_and_a_changed_one_is_noticed():
    files = {f"{p.parent.name}/{p.stem}": p for p in ROOT.glob("data/results/*/*.csv")}
    assert sorted(name for step in SCRIPT["list_steps"]() for name in step.names) == sorted(files)
    for table in map(pd.read_csv, files.values()):
        assert SCRIPT["compare_tables"](table, table[::-1]) == "the same"
        assert SCRIPT["compare_tables"](table, table[1:]).startswith("DIFFERS")
        moved = table.apply(lambda c: c * 2 if c.dtype == float else c)
        assert SCRIPT["compare_tables"](table, moved).startswith(("DIFFERS", "changed"))


@pytest.mark.parametrize(
    ("shift", "expected"), [(0.9, "within one standard deviation"), (1.1, "DIFFERS")]
)
def test_a_change_is_measured_against_the_folds_standard_deviation(shift, expected):
    old = pd.DataFrame({"fold": [0, 1, 2] * 2, "model": list("aaabbb"), "auc": [1.0, 2, 3] * 2})
    new = old.assign(auc=old["auc"] + np.repeat([0, shift], 3))
    assert (
        SCRIPT["compare_tables"](old, new) == f"{expected}; at most, auc of b: 2 is now {2 + shift}"
    )


def test_a_recorded_covidgr_fold_follows_from_its_stored_codes():
    directory = ROOT / "data/results/covidgr-512"
    recorded = pd.read_csv(directory / "slicer_folds.csv")
    paths = sorted(directory.glob("codes/fold-*.npz"))
    assert [int(path.stem[-2:]) for path in paths] == recorded["fold"].unique().tolist()
    folds = refit_classifiers(paths[0])
    assert folds[2]["codes"].shape == (852, 128) and folds[2]["codes"].dtype == "float16"
    assert sorted(np.concatenate(folds[0].split[:3])) == list(range(852))
    assert all(map(np.array_equal, folds[0].split, load_recorded_splits("covidgr-512")[0]))
    pd.testing.assert_frame_equal(score_folds(folds), recorded.query("fold == 0"))


def test_a_record_grows_by_fold_and_refuses_other_settings(tmp_path, capsys):
    def train(name, *arguments):
        tiny = "--profile quick -p image_size 8 -p epochs 1 -p folds 2 -p repeats 1 -p n_jobs 1"
        run = paper["parse_run"]([*tiny.split(), "--out", str(tmp_path / name), *arguments])
        return paper["train_folds"](run, paper["Record"](tmp_path / "record", run))

    paper = runpy.run_path(ROOT / "scripts/paper.py")
    first = train("a", "-p", "only_folds", "1")
    both = train("b")  # as on another machine, which has only the record
    assert (
        len(list(tmp_path.glob("b/folds/*-0-*.npz"))) == len(list(tmp_path.glob("b/folds/*"))) == 3
    )
    pd.testing.assert_frame_equal(both[12:].reset_index(drop=True), first)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "record/slicer_folds.csv"), both)
    assert "Table 5 after 2 fold(s)" in capsys.readouterr().out
    with pytest.raises(InputError, match="another directory for --record"):
        train("c", "-p", "zeta", "1")


def test_a_step_trains_only_the_recorded_folds_and_records_their_codes(tmp_path):
    steps = {
        step.data: command.args[0]
        for step in SCRIPT["list_steps"]()
        for command in step.commands
        if getattr(command, "func", None) is SCRIPT["train_folds"]
    }
    assert {path.parent.name for path in ROOT.glob("data/results/*/codes")} <= steps.keys()
    parse_run = runpy.run_path(ROOT / "scripts/paper.py")["parse_run"]
    for name, arguments in steps.items():
        recorded = pd.read_csv(ROOT / "data/results" / name / "slicer_folds.csv")
        assert set(parse_run(arguments.split()).only_folds) == set(recorded["fold"])
    source = ROOT / "data/results/covidgr-128"
    SCRIPT["record_table"]("slicer_folds", source, tmp_path, "abc1234")
    for path in [*source.glob("codes/*"), *source.glob("slicer_folds.*")]:
        assert (tmp_path / path.relative_to(source)).read_bytes() == path.read_bytes()


def test_recorded_scores_are_aligned_with_the_published_cells():
    published = load_published("slicer_table4")
    folds = [published.assign(fold=n, recall=published["recall"] + n) for n in range(5)]
    splits = [split._replace(repeat=n) for n, split in enumerate(SPLITS)]
    table = compare_with_published(pd.concat(folds)[::-1], splits)
    assert len(table) == 48 + 12 + 12
    np.testing.assert_allclose(table.loc["f1", ["gap", "margin"]], 0, atol=1e-3)
    # The margin of a two-sample t-test with five repeats on each side, and a variance of 2.5.
    expected = [[2, 2.776 * np.sqrt(2 * 2.5 / 5)]] * 15
    np.testing.assert_allclose(table.loc["recall", ["gap", "margin"]], expected, atol=1e-3)
