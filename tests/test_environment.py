"""The library beside a user's global settings, working directory and data frames."""

import os
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars
import pytest
import sklearn
from data_files import write_dicom
from slicer_ae import DualLossAutoencoder, Slicer, compare_features
from slicer_ae.notebook.outputs import prepare_output_directory

rng = np.random.default_rng(0)
COLUMNS = {"age": [None, *rng.normal(60, 9, 39).tolist()], "sex": ["F", "M", "M", None] * 10}
Y = np.arange(40) % 2


@pytest.mark.parametrize(
    "model",
    [Slicer(2, epochs=1), Slicer.improved(n_components=2), DualLossAutoencoder(max_epochs=1)],
    ids=lambda model: type(model).__name__,
)
def test_codes_do_not_depend_on_frame_library_or_transform_output(model):
    model = sklearn.clone(model).set_params(random_state=0)
    expected = model.fit(pd.DataFrame(COLUMNS), Y).transform(pd.DataFrame(COLUMNS))
    np.testing.assert_array_equal(model.transform(polars.DataFrame(COLUMNS)[:, ::-1]), expected)
    with sklearn.config_context(transform_output="pandas"):
        codes = model.fit(frame := polars.DataFrame(COLUMNS), Y).transform(frame)
        assert isinstance(codes, pd.DataFrame) and model.predict_proba(frame).shape == (40, 2)
    np.testing.assert_array_equal(codes, expected)


def test_export_leaves_rcparams_unchanged(tmp_path):
    comparison = compare_features({"$x^$": None}, rng.random((40, 2)), Y, folds=2, repeats=1)
    with matplotlib.rc_context(matplotlib.rcParamsDefault | {"backend": "agg"}):
        before = matplotlib.rcParams.copy()
        comparison.export(tmp_path)
        assert matplotlib.rcParams == before


def test_working_directory_shadows_no_module(tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "dl").mkdir()
    write_dicom(tmp_path / "scans/a.dcm", np.eye(16) * 4000)
    script = f"""
import numpy as np, slicer_ae, sys
sys.path.append("")  # as IPython does
assert slicer_ae.load_images("scans", 8).X.shape == (1, 8, 8)
slicer_ae.compare_features({{"a": None}}, np.eye(40), {Y.tolist()}, folds=2, repeats=1, n_jobs=1)
"""
    command = [sys.executable, "-c", f"import sys; sys.path.remove('')\n{script}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_unsupported_backend_is_reported_before_keras_is_imported():
    command = [sys.executable, "-c", "import slicer_ae.backend"]
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "InputError: Keras's backend is torch, which is not supported" in result.stderr


@pytest.mark.parametrize("content", ["*.log", "*.log\n/tables/\n", "caf\xe9\r\n"])
def test_existing_gitignore_is_extended_once(tmp_path, content):
    (path := tmp_path / ".gitignore").write_bytes(content.encode("cp1252"))
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    prepare_output_directory(str(tmp_path))
    extended = path.read_bytes()
    prepare_output_directory(str(tmp_path))
    assert path.read_bytes() == extended and extended.startswith(content.encode("cp1252"))
    names = ["tables/manifest.csv", "report.html", "notes.txt"]
    result = subprocess.run(["git", "check-ignore", *names], cwd=tmp_path, capture_output=True)
    assert result.stdout.decode().split() == names[:2]
