"""Runs that are stopped, collide or cannot write: nothing is lost, stale or left behind."""

import errno
import os
import signal
import time
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest
from jupyter_client import run_kernel
from sklearn.dummy import DummyClassifier
from slicer_ae import cli
from slicer_ae.evaluation import executors, store, tasks
from slicer_ae.evaluation.fold import Data
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.notebook import outputs
from slicer_ae.notebook.run import Run
from slicer_ae.utils.files import NOTEBOOK_DIRECTORY
from test_command import COMMAND

ENDLESS_RUN = "run 04 -p image_size 8 -p epochs 1000000 -p folds 2 -p repeats 1 -p n_jobs 1"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("target_name", "number", "expected"),
    [
        ("command", signal.SIGTERM, "stopped"),
        ("group", signal.SIGHUP, "stopped"),
        ("group", signal.SIGINT, "stopped"),
        ("kernel", signal.SIGKILL, "its Python process died"),
    ],
)
def test_a_stopped_run_leaves_one_line_and_no_process_or_data(
    tmp_path, capsys, target_name, number, expected
):
    def restore_default_signals():  # CI's own may be ignored
        for each in (signal.SIGINT, signal.SIGHUP):
            signal.signal(each, signal.SIG_DFL)

    out, temporary = tmp_path / "out", tmp_path / ("long" * 25)
    temporary.mkdir()
    with (tmp_path / "errors").open("w") as errors:
        process = psutil.Popen(
            [*COMMAND, *ENDLESS_RUN.split(), "--out", out],
            env=os.environ | {"TMPDIR": str(temporary)},
            stderr=errors,
            start_new_session=True,
            preexec_fn=restore_default_signals,
        )
    try:
        wait_until(lambda: any(out.glob("folds/*.npz")) or process.poll() is not None)
        descendants = process.children(recursive=True)
        assert any(out.glob("folds/.inputs-*"))
        assert cli.main(["run", "01", "--out", str(out)]) == 2
        assert "Another run is writing" in capsys.readouterr().err
        kernel = next(child for child in descendants if "ipykernel_launcher" in child.cmdline())
        target = {"command": process.pid, "group": -process.pid, "kernel": kernel.pid}[target_name]
        os.kill(target, number)
        assert process.wait(60) in {2, 130}
    finally:
        if not has_exited(process):
            os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: all(map(has_exited, descendants)))
    assert not any(out.glob("folds/.inputs-*")) and any(out.glob("folds/*.npz"))
    lines = [line for line in (tmp_path / "errors").read_text().splitlines() if line.strip()]
    (line,) = [line for line in lines if "%|" not in line]  # but for the progress bar
    assert expected in line


def test_a_stopped_cross_validation_says_what_it_kept_and_resumes_its_count(
    tmp_path, monkeypatch, capsys
):
    def interrupt_after_two(pending, data, n_jobs):
        yield from ((task, tasks.run_task(task)) for task in pending[:2])
        raise KeyboardInterrupt

    monkeypatch.setattr(executors, "_run_locally", interrupt_after_two)
    monkeypatch.setattr("slicer_ae.utils.progress.LOG_INTERVAL_SECONDS", 0)
    data = Data(np.eye(20), np.arange(20) % 2)
    splits = make_splits(data.y, repeats=1)
    for before, after in [(0, 2), (2, 4)]:
        with pytest.raises(KeyboardInterrupt) as stop:
            store.cross_validate(data, splits, {"guess": DummyClassifier()}, tmp_path)
        expected = f"Stopped. {after} of 5 fits are kept: run again to continue."
        assert stop.value._render_traceback_() == [expected]  # all that Jupyter shows
        assert capsys.readouterr().err.startswith(f"{before}/5 fits")


def test_an_interrupt_during_a_finalizer_still_stops_the_run(tmp_path):
    class InterruptingFinalizer:
        def __init__(self, fold):
            pass

        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    data = Data(np.eye(20), np.arange(20) % 2)
    splits, estimators = make_splits(data.y, repeats=1), {"guess": DummyClassifier()}
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # CI's own may be ignored
    try:
        with pytest.raises(store.Interrupted, match="1 of 5 fits"):
            store.cross_validate(
                data, splits, estimators, tmp_path, n_jobs=1, on_fit=InterruptingFinalizer
            )
    finally:
        signal.signal(signal.SIGINT, handler)


def test_notebook_04_stops_cleanly_every_time_while_fits_are_queued(tmp_path):
    cells = nbformat.read(NOTEBOOK_DIRECTORY / "04_cross_validation.ipynb", 4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    (experiment,) = [source for source in sources if "run.compare_features(" in source]
    # Only the pixels' fits, so that they finish quickly and many are queued.
    setup = "run = Run(image_size=8, repeats=100); features = {'Original': None}; run.experiment"
    with (
        (tmp_path / "errors").open("w") as errors,
        run_kernel(cwd=tmp_path, stderr=errors) as client,
    ):
        client.execute_interactive(f"{sources[0]}\n{setup}", timeout=120)
        for _ in range(5):
            count, outputs = len(list(tmp_path.rglob("*.npz"))), []
            request = client.execute(experiment, stop_on_error=False)
            wait_until(lambda count=count: len(list(tmp_path.rglob("*.npz"))) > count + 2)
            client.parent.interrupt_kernel()
            while (message := client.get_iopub_msg(timeout=60))["content"].get(
                "execution_state"
            ) != "idle" or message["parent_header"].get("msg_id") != request:
                if message["msg_type"] in ("stream", "error"):
                    outputs += message["content"].get("traceback") or [message["content"]["text"]]
            assert len(outputs) == 1 and outputs[0].startswith("Stopped."), outputs
    assert "Traceback" not in (tmp_path / "errors").read_text()


def test_a_run_overwrites_its_own_notebooks_and_no_others(tmp_path, capsys):
    arguments = ["run", "00", "--out", str(tmp_path)]
    assert cli.main(arguments) == 0 == cli.main(arguments)
    (path := tmp_path / "notebooks" / "00_start_here.ipynb").write_text(
        path.read_text("utf-8").replace("# 00", "# My 00"), "utf-8"
    )
    assert cli.main(arguments) == 2 and "My 00" in path.read_text("utf-8")

    assert cli.main(["notebooks", str(tmp_path / "p" / "notebooks")]) == 0
    assert cli.main(["run", "00", "--out", str(tmp_path / "p")]) == 2
    assert capsys.readouterr().err.count("would overwrite") == 2


def test_a_table_that_a_later_run_lacks_is_removed(tmp_path):
    Run(out=str(tmp_path)).save_table(pd.DataFrame({"a": [1]}), "predictions", "")
    assert len(list(tmp_path.glob("tables/*"))) == 2
    Run(out=str(tmp_path)).save_table(None, "predictions", "")
    assert not any(tmp_path.glob("tables/*"))


@pytest.mark.parametrize("failing_text", ["*\n", "nbformat"])
def test_a_full_disk_leaves_files_whole_or_absent(tmp_path, monkeypatch, capsys, failing_text):
    def write_partially(path, text, *options):
        if failing_text in text and tmp_path in path.parents:
            original(path, text[: len(text) // 3], *options)
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(path, text, *options)

    original = Path.write_text
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", write_partially)
        assert cli.main(["run", "00", "--out", str(tmp_path)]) == 2
    assert "No space left" in capsys.readouterr().err and not any(tmp_path.glob("notebooks/*"))
    assert (outputs.prepare_output_directory(str(tmp_path)) / ".gitignore").read_text() == "*\n"
