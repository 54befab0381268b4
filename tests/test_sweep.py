"""`slicer-ae sweep`, and Slicer's experiment on a table."""

import os
import signal
import subprocess
import time
from collections import Counter

import pandas as pd
import pytest
from slicer_ae import cli
from slicer_ae.cli.sweep import describe_best_points
from slicer_ae.reporting import load_published
from test_command import COMMAND

SHORT = "--profile quick -p epochs 1 -p folds 2 -p repeats 1"
SWEEP = f"sweep 05 {SHORT} -p image_size 8 --grid zeta 0.01,1 --grid mu 0,1".split()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sweep 03 --grid zeta 1,2", "A sweep runs notebook 05 or 06"),
        ("sweep 05 --grid zeta 1,-2", "zeta cannot be '-2'"),
        ("sweep 05 --grid alpha 1,2", "alpha would have no effect"),
        ("sweep 05 --grid zeta 1,2 -p zeta 3", "zeta is given twice"),
    ],
)
def test_an_invalid_grid_stops_before_any_training(words, message, tmp_path, capsys):
    assert cli.main([*words.split(), "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err and not any(tmp_path.rglob("*.npz"))


def test_best_point_is_reported_only_for_parameters_that_affect_a_method():
    rows = [
        (zeta, size, name, score)
        for zeta in (0, 1)
        for size in (2, 4)
        for name, score in {"Original": 90, "Autoencoder": size, "Slicer": size - zeta}.items()
    ]
    table = pd.DataFrame(rows, columns=["zeta", "size", "features", "accuracy"])
    assert describe_best_points(table, ["zeta", "size"], "features", "accuracy")[:-1] == [
        "The best accuracy of Autoencoder is 4.000, at size=4.",
        "The best accuracy of Slicer is 4.000, at zeta=0, size=4.",
    ]


def test_a_sweep_shares_its_baseline_folds(tmp_path, capsys):
    grid = "--grid zeta 0.01,1 -p image_size 8 -p epochs 1 -p folds 2 -p repeats 1 -p n_jobs 1"
    arguments = ["sweep", "05", *grid.split(), "--out", str(tmp_path)]
    assert cli.main([*arguments, "--grid", "mu", "0,-1"]) == 2 and not any(tmp_path.iterdir())
    assert cli.main(arguments) == 0 and "optimistic" in capsys.readouterr().out
    names = Counter(path.name.split("-")[0] for path in tmp_path.glob("folds/*.npz"))
    assert names == {"Original": 2, "Autoencoder": 2, "Slicer": 4}
    table = pd.read_csv(tmp_path / "tables" / "sweep.csv")
    assert list(table) == ["zeta", *load_published("slicer_table5")]
    assert table["zeta"].tolist() == [0.01] * 3 + [1] * 3
    assert (tmp_path / "figures" / "sweep.pdf").exists()


@pytest.mark.slow
def test_a_killed_sweep_resumes_shares_its_baselines_and_equals_one_on_dask(tmp_path):
    from distributed import LocalCluster

    command = [*COMMAND, *SWEEP, "-p", "n_jobs", "1", "--out", tmp_path / "killed"]
    with subprocess.Popen(command, start_new_session=True) as process:
        while len(list(tmp_path.glob("killed/folds/*.npz"))) < 7:  # into the second point
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)
    modified = {path: path.stat().st_mtime_ns for path in tmp_path.glob("killed/folds/*.npz")}
    subprocess.run(command, check=True)
    assert modified == {path: path.stat().st_mtime_ns for path in modified}
    counts = Counter(path.name.split("-")[0] for path in tmp_path.glob("killed/folds/*.npz"))
    assert counts == {"Original": 2, "Autoencoder": 2, "Slicer": 8}

    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, **options) as cluster:
        arguments = ["-p", "scheduler", cluster.scheduler_address, "--out", tmp_path / "dask"]
        subprocess.run([*COMMAND, *SWEEP, *arguments], check=True)
    resumed, whole = (pd.read_csv(tmp_path / n / "tables/sweep.csv") for n in ("killed", "dask"))
    pd.testing.assert_frame_equal(resumed, whole)
    assert len(whole.groupby(["zeta", "mu", "features"])) == 12


@pytest.mark.slow
def test_notebooks_04_and_05_take_a_table(tmp_path):
    words = f"run 04 05 {SHORT} -p cohort nhefs -p n_jobs 1 --out {tmp_path}"
    assert cli.main(words.split()) == 0
    table = pd.read_csv(tmp_path / "tables/slicer_table5.csv")
    assert table["features"].tolist() == ["Original", "Autoencoder", "Slicer"]
    assert "NHEFS" in (tmp_path / "tables/slicer_table5.json").read_text()
