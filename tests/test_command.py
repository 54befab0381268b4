"""`slicer-ae` and its parameters, as a user types them."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pandas as pd
import psutil
import pytest
from PIL import Image
from slicer_ae import DualLossAutoencoder, Slicer, cli, load_images
from slicer_ae.evaluation.classifiers import make_paper_classifiers
from slicer_ae.notebook.config import Parameters, load_profile
from slicer_ae.notebook.run import Run
from slicer_ae.optimized import device
from slicer_ae.reporting.tables import load_published

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-c", "import sys, slicer_ae.cli; sys.exit(slicer_ae.cli.main())"]
TINY = "-p image_size 8 -p epochs 2 -p folds 2 -p repeats 1".split()  # noqa: SIM905


def load_settings(name):
    return dict(load_published(name).to_numpy())


def test_the_paper_profile_builds_table_3():
    run, classifiers = Run(**load_profile("paper")), make_paper_classifiers()
    assert run.make_slicer().get_params() == Slicer().get_params()
    assert run.make_autoencoder().get_params().items() < Slicer().get_params().items()
    actual = run.make_slicer().get_params() | {
        "image_size": run.image_size,
        "kNN k": classifiers["kNN"].n_neighbors,
    }
    actual |= {
        "DT depth": classifiers["DT"].max_depth,
        "optimizer": type(run.make_slicer().build_optimizer()).__name__,
    }
    assert {name: str(actual[name]) for name in load_settings("slicer_table3")} == load_settings(
        "slicer_table3"
    )
    assert (run.images, run.folds, run.repeats) == ("covidgr", 5, 5)


def test_the_paper_profile_builds_table_1():
    model, table = Run(**load_profile("paper")).make_dual_loss(), load_settings("dual_loss_table1")
    assert model.get_params() == DualLossAutoencoder().get_params()
    assert table.pop("reconstruction loss") == "MSE"
    assert {name: f"{model.get_params()[name]:g}" for name in table} == table
    built = model.set_params(max_epochs=1).fit([[0.0], [1.0]] * 4, [0, 1] * 4).model_
    hidden, dropout, code = built.encoder.layers
    assert (hidden.units, dropout.rate, code.units) == (128, 0.5, 16)
    assert (float(built.alpha), float(built.beta)) == pytest.approx((1, 0.7))


def test_values_as_yaml_and_the_shell_deliver_them():
    given = {
        "mu": "1e-3",
        "positive": True,
        "label": 1,
        "only_folds": "4,0-2",
        "follow_up": "a, b*",
        "train": "False",
    }
    assert Parameters(**given).model_dump(include=set(given)) == {
        "mu": 0.001,
        "positive": "yes",
        "label": "1",
        "only_folds": [0, 1, 2, 4],
        "follow_up": ["a", "b*"],
        "train": False,
    }


@pytest.fixture(scope="module")
def xrays():
    return load_images("phantoms", 16)


@pytest.fixture
def scans(xrays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for pixels, name in zip(xrays.X[:40], xrays.meta["file"], strict=False):
        Path("scans", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path("scans", name))
    return xrays.meta[:40]


OWN = "--profile quick -p images scans"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-p epoks 3", "no parameter epoks. Did you mean epochs?"),
        ("-p epochs many", "epochs cannot be 'many'"),
        ("-p zeta -1", "zeta cannot be '-1'"),
        ("-p only_folds 9", "folds are 0 to 5"),
        ("99", "no notebook 99"),
        (
            "04 05 --profile quick -p cohort nhefs -p images phantoms",
            "cohort would have no effect on notebook 04",
        ),
        ("04 --profile quick -p cohort nhefs -p image_size 32", "image_size would have no effect"),
        ("01 -p zeta 1", "zeta would have no effect on notebook 01"),
        ("06 -p zeta 1", "zeta would have no effect"),
        ("06 03 --profile quick -p images none", "notebook 03 needs images"),
        ("-p images scans", "--profile paper"),
        ("--profile quick -p images nowhere", "no directory or file nowhere"),
        ("--profile quick -p cohort none.csv", "no file none.csv"),
        (f"{OWN} -p patient none -p folds 30", "Too few in class N"),
        (f"{OWN} -p positive COVID", "classes N and P, not COVID"),
        (f"{OWN} -p patient id", "no labels file"),
        (f"{OWN} -p patient none -p image_size 4096 -p batch_size 4000", "GB of memory"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(scans, capsys, words, message):
    assert cli.main(["run", *words.split()]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_an_unnamed_id_and_a_corrupt_image_stop_the_run(scans, capsys):
    scans.to_csv("scans/labels.csv", index=False)
    assert cli.main(["run", *OWN.split()]) == 2 and "patient is not set" in capsys.readouterr().err
    Path("scans", scans["file"][3]).write_text("not a picture")
    assert cli.main(["run", *OWN.split()]) == 2 and scans["file"][3] in capsys.readouterr().err


def list_fold_files(out):
    return {path.name: path.stat().st_mtime_ns for path in Path(out, "folds").glob("*.npz")}


def start_run(output_directory, *arguments):
    command = [*COMMAND, "run", *arguments, *TINY, "--out", output_directory]
    return subprocess.Popen(command, start_new_session=True)


@pytest.fixture
def resumed_run(tmp_path):
    """Return the directory of a run that was killed and resumed, and the files at the kill."""
    output_directory = tmp_path / "killed {x}"
    process = start_run(output_directory, "05", "-p", "n_jobs", "1")
    while len(list_fold_files(output_directory)) < 2 and process.poll() is None:
        time.sleep(0.01)
    for each in [*psutil.Process(process.pid).children(recursive=True)[::-1], process]:
        each.send_signal(signal.SIGKILL)
    process.wait()
    files_at_kill = list_fold_files(output_directory)
    assert start_run(output_directory, "05", "-p", "n_jobs", "1").wait() == 0
    return output_directory, files_at_kill


def test_a_killed_run_resumes(resumed_run):
    output_directory, files_at_kill = resumed_run
    assert 2 <= len(files_at_kill) < 6
    assert (
        files_at_kill.items() < list_fold_files(output_directory).items()
        and len(list_fold_files(output_directory)) == 6
    )
    for name in ("slicer_table4", "slicer_table5"):
        assert list(pd.read_csv(output_directory / "tables" / f"{name}.csv")) == list(
            load_published(name)
        )
    assert (output_directory / ".gitignore").read_text() == "*\n"


@pytest.mark.slow
def test_jobs_that_share_a_directory_equal_a_resumed_run(resumed_run, tmp_path):
    (killed, _), shared = resumed_run, tmp_path / "shared"
    jobs = [start_run(shared, "04", "05", "-p", "only_folds", n, "-p", "n_jobs", "1") for n in "01"]
    assert [job.wait() for job in jobs] == [0, 0]
    assert {path.name for path in shared.glob("[!.]*")} == {"folds", "notebooks"}
    assert start_run(shared, "05", "-p", "train", "False").wait() == 0
    for name in ("slicer_table4.csv", "slicer_table5.csv"):
        assert (killed / "tables" / name).read_text() == (shared / "tables" / name).read_text()


def test_the_command_runs_with_jax_alone(tmp_path, jax_alone):
    subprocess.run(
        [*COMMAND, "run", "00", "04", *TINY, "--out", tmp_path], env=jax_alone, check=True
    )
    assert "through jax" in (tmp_path / "tables" / "slicer_folds.json").read_text("utf-8")


def test_imports_and_help_leave_tensorflow_alone():
    script = "import sys, slicer_ae.cli, slicer_ae.notebook.run\n"
    script += "slicer_ae.cli.build_parser().format_help()\n"
    script += "assert not {'tensorflow', 'keras', 'gdcm', 'pydicom', 'rdata'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_unusable_gpu_is_reported_with_tensorflows_reason(tmp_path, monkeypatch, capsys):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: made up'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    assert device.get_device().kind == "cpu" and os.environ["CUDA_VISIBLE_DEVICES"] == "-1"
    assert re.search(
        r"USES THE CPU. The backend reports:\n  .*(?i:cuda|gpu)", capsys.readouterr().err
    )


def test_the_wheel_carries_the_notebooks_and_tables(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = "import slicer_ae.reporting.tables as r; r.load_published('slicer_table4')\n"
    script += "r.load_recorded('slicer_folds'); print(r.RESOURCE_DIRECTORY)"
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        "check": True,
    }
    assert (
        b"bundled"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, **options).stdout
    )
    subprocess.run([*COMMAND, "notebooks", "copy"], **options)
    assert (
        len(list(tmp_path.glob("copy/*.ipynb"))) == len(list(ROOT.glob("notebooks/*.ipynb")))
        and (tmp_path / "copy/profiles/paper.yaml").exists()
    )


def test_copying_notebooks_overwrites_no_edit(tmp_path):
    (tmp_path / "01_xrays.ipynb").write_text("mine")
    assert cli.main(["notebooks", str(tmp_path)]) == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_copying_notebooks_restores_a_deleted_file_beside_an_edited_one(tmp_path, capsys):
    command = ["notebooks", "--handout", str(tmp_path)]
    assert cli.main(command) == 0
    expected = (deleted := tmp_path / "03_network.ipynb").read_text("utf-8")
    deleted.unlink()
    (edited := tmp_path / "01_xrays.ipynb").write_text("mine")
    assert cli.main(command) == 0
    assert (deleted.read_text("utf-8"), edited.read_text()) == (expected, "mine")
    assert "left unchanged: 01_xrays.ipynb" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("tool", "expected"), [("uv", "venv"), ("conda", "create"), (None, "needs")]
)
def test_make_finds_the_required_python_or_says_how_to_get_it(tmp_path, tool, expected):
    (tmp_path / "cat").symlink_to(shutil.which("cat"))
    (tmp_path / ".python-version").write_text("3.14\n")
    if tool:
        (tmp_path / tool).write_text('#!/bin/sh\necho "$@"\n')
        (tmp_path / tool).chmod(0o755)
    command, environment = ["/bin/sh", ROOT / "scripts/create_venv.sh"], {"PATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert re.search(rf"{expected} .*3\.14", result.stdout + result.stderr)
    assert result.returncode == (tool is None)
    assert ("--override-channels" in result.stdout) == (tool == "conda")
