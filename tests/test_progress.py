"""Progress by epoch, in a terminal and in a log file."""

import io
import threading
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from slicer_ae import Autoencoder
from slicer_ae.evaluation.fit_progress import FitProgress
from slicer_ae.evaluation.tasks import Task
from slicer_ae.utils import progress
from tqdm import tqdm


def make_task(directory, name, device_key):
    return Task(name, 0, None, None, directory / "data", Path(f"{name}.npz"), device_key)


@pytest.mark.parametrize(
    ("epoch_seconds", "expected"), [(1, [0.25, 0.5, 0.75, 1]), (0.3, [0, 0.5, 0.5, 1])]
)
def test_a_fit_writes_its_finished_fraction_at_an_interval(
    tmp_path, monkeypatch, epoch_seconds, expected
):
    monkeypatch.setattr(progress, "time", clock := Mock())
    clock.monotonic.return_value = 0
    (path := tmp_path / "fit.progress").write_text("0")
    with progress.write_progress_to(path):
        job = Autoencoder(2, epochs=4).prepare_fit(np.eye(20)).job
    fractions = []
    for _ in range(4):
        clock.monotonic.return_value += epoch_seconds
        job.on_epoch()
        fractions.append(float(path.read_text()))
    assert fractions == expected


def test_the_bar_follows_epochs_and_discounts_fits_without_a_network(tmp_path):
    pixels, network = make_task(tmp_path, "pixels", ""), make_task(tmp_path, "network", "cpu")
    with FitProgress([pixels, network], stored_count=3) as fits:
        fits.finish_task(pixels)
        assert fits.bar.desc == "4/5 fits" and fits.bar.n < 0.05
        network.progress_path.write_text("0.5")
        fits.update_bar()
        assert fits.bar.n == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("interval", "has_output"), [(60, False), (0, True)])
def test_redirected_progress_is_whole_lines_at_an_interval(monkeypatch, interval, has_output):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", interval)
    monkeypatch.setattr("sys.stderr", log := io.StringIO())
    assert sum(progress.make_progress_bar(iterable=range(5))) == 10
    assert bool(log.getvalue()) == has_output and "\r" not in log.getvalue()


@pytest.mark.parametrize("make_bar", [progress.make_progress_bar, tqdm])
def test_an_interrupted_redraw_does_not_block_a_bar_in_another_thread(monkeypatch, make_bar):
    monkeypatch.setattr(tqdm, "_lock", threading.RLock(), raising=False)  # discarded afterwards
    monkeypatch.setattr(tqdm, "monitor_interval", 0)
    with make_bar(total=1) as interrupted_bar, monkeypatch.context() as patch:
        patch.setattr(interrupted_bar, "display", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            interrupted_bar.refresh()
    with progress.make_progress_bar(total=1) as bar:
        (thread := threading.Thread(target=bar.refresh, daemon=True)).start()
        thread.join(timeout=10)
        assert not thread.is_alive()
