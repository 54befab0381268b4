"""Saved models and stored runs, those of format 1 included."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from slicer_ae import Autoencoder, DualLossAutoencoder, InputError, Slicer, load
from slicer_ae.data.cells import IMAGE
from slicer_ae.estimators.predictor import Predictor
from slicer_ae.evaluation.metrics import score_folds
from slicer_ae.evaluation.store import read_store

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
IMAGES = (np.arange(24 * 64) * 37 % 251).astype("uint8").reshape(24, 8, 8)
FRAME = pd.DataFrame({"age": np.arange(24.0), "site": list("abc") * 8})
BOTH, Y = FRAME.assign(**{IMAGE: list(IMAGES)}), np.array(["ill", "well"] * 12)


def fit_predictor():
    parts = Slicer(3, epochs=1), DualLossAutoencoder(max_epochs=1, hidden_size=4)
    return Predictor(*parts).fit(BOTH, Y, follow_up=FRAME[["age"]].add_suffix("_later"))


def test_a_fresh_process_gives_the_same_codes(tmp_path):
    model = fit_predictor()
    model.save(tmp_path / "m.keras")
    BOTH.to_pickle(tmp_path / "rows")
    script = "import pandas, slicer_ae; model = slicer_ae.load('m.keras')\n"
    script += "model.transform(pandas.read_pickle('rows')).to_pickle('codes')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "codes"), model.transform(BOTH))


def test_settings_and_names_survive(tmp_path):
    model = Autoencoder(2, epochs=1, random_state=5).set_output(transform="pandas").fit(FRAME)
    model.save(tmp_path / "m.keras")
    assert load(tmp_path / "m.keras").get_params() == model.get_params()
    pd.testing.assert_frame_equal(
        load(tmp_path / "m.keras").transform(FRAME), model.transform(FRAME)
    )
    model.extra = print  # cannot be saved, and must not cost the earlier file
    with pytest.raises(InputError, match="holds no code"):
        model.save(tmp_path / "m.keras")
    assert [path.name for path in tmp_path.iterdir()] == ["m.keras"] and load(
        tmp_path / "m.keras"
    ).epochs == 1


def test_to_keras_loads_with_keras_alone(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(24, 19, 22), dtype="uint8")
    table = np.where(images[:, 0, :3] < 30, np.nan, images[:, 0, :3] * [1, 10, 100])
    fits = {
        "bytes": (model := Slicer(3, epochs=2).fit(images, Y), images),
        "floats": (model, images / 255),
        "table": (Autoencoder(3, epochs=1).fit(table), table),
        "cohort": (DualLossAutoencoder(max_epochs=1).fit(table, Y), table),
    }
    for name, (model, X) in fits.items():
        model.to_keras().save(tmp_path / f"{name}.keras")
        np.savez(tmp_path / name, X=X, codes=model.transform(X))
    script = f"""import sys, keras, numpy as np
for name in {list(fits)}:
    X, codes = np.load(name + ".npz").values()
    np.testing.assert_allclose(keras.saving.load_model(name + ".keras")(X), codes, atol=1e-4)
assert "slicer_ae" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_format_1_still_opens():
    expected = json.loads((FIXTURES / "expected.json").read_text())
    model = load(FIXTURES / "predictor.keras")
    np.testing.assert_allclose(model.transform(BOTH[:2]), expected["codes"], atol=2e-3)
    np.testing.assert_allclose(model.predict_proba(BOTH[:2]), expected["probabilities"], atol=2e-3)
    folds = read_store(FIXTURES / "folds")
    assert score_folds(folds)["accuracy"].tolist() == pytest.approx(expected["accuracy"])
    assert "zeta=0.1" in folds[0].settings["estimator"]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"format": 99}, "newer slicer-ae"),
        ({"format": 1, "model": {"class": "Path", "state": {"dict": {}}}}, "not a slicer-ae model"),
        ({"format": 1, "model": {"array": "objects.npy"}}, "not a slicer-ae model"),
    ],
)
def test_foreign_files_are_refused(tmp_path, metadata, message):
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr("slicer_ae.json", json.dumps(metadata))
        with archive.open("objects.npy", "w") as file:
            np.save(file, np.array([{}], dtype=object))
    with pytest.raises(InputError, match=message):
        load(tmp_path / "m.keras")


def test_a_truncated_file_says_so(tmp_path):
    (tmp_path / "m.keras").write_bytes((FIXTURES / "predictor.keras").read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        load(tmp_path / "m.keras")
