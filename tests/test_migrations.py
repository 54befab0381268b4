"""Models that earlier releases saved, against their results for the first two rows."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from slicer_ae import InputError, load
from slicer_ae.data.cells import IMAGE
from slicer_ae.estimators.improved import ImprovedSlicer

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
EXPECTED_RESULTS = {**np.load(FIXTURES / "answers.npz"), **np.load(FIXTURES / "recipe_answers.npz")}
FRAME = pd.DataFrame({"age": np.arange(24.0), "site": list("abc") * 8})


def make_images(*shape):
    return (np.arange(24 * np.prod(shape)) * 37 % 251).astype("uint8").reshape(24, *shape)


INPUTS = {
    "slicer": make_images(33, 40),
    "autoencoder": make_images(18, 17, 3),
    "improved": make_images(18, 17, 3),
}
NAMES = sorted(path.stem for path in FIXTURES.glob("*.keras") if path.stem != "predictor")


@pytest.mark.parametrize("name", NAMES)
def test_the_same_results_and_again_after_saving(name, tmp_path):
    model, X = load(FIXTURES / f"{name}.keras"), INPUTS.get(name, FRAME)[:2]
    answers = {
        key.split(".")[1]: a for key, a in EXPECTED_RESULTS.items() if key.startswith(f"{name}.")
    }
    model.transform(X)  # so that its networks are built when it is saved
    model.save(tmp_path / "again.keras")
    for copy in (model, load(tmp_path / "again.keras"), pickle.loads(pickle.dumps(model))):
        for method, expected in answers.items():
            given = {"inverse_transform": answers["transform"], "get_feature_names_out": None}
            result = np.asarray(getattr(copy, method)(given.get(method, X)))
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, err_msg=method)
            else:
                assert result.tolist() == expected.tolist()


def test_a_predictor_opens_whole():
    expected = json.loads((FIXTURES / "expected.json").read_text())
    model = load(FIXTURES / "predictor.keras")
    rows = FRAME.assign(**{IMAGE: list(make_images(8, 8))})[:2]
    np.testing.assert_allclose(model.transform(rows), expected["codes"], atol=2e-3)
    np.testing.assert_allclose(model.predict_proba(rows), expected["probabilities"], atol=2e-3)
    assert type(model.images) is ImprovedSlicer  # the unfitted one, which a new fit would copy


def test_an_old_blend_has_its_head_and_cannot_be_refitted():
    model = load(FIXTURES / "improved_table.keras")
    scores = model.transform(FRAME) @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(scores[:, 0], model.decision_function(FRAME), atol=1e-6)
    with pytest.raises(InputError, match="only predicts"):
        model.fit(FRAME, FRAME["age"] > 11)


@pytest.mark.parametrize(
    "name", ["slicer", "table", "dual_loss", "improved_dual_loss", "improved_table"]
)
def test_format_2_gives_the_same_results_and_again_as_format_3(name, tmp_path):
    fixtures, X = (
        FIXTURES.with_name("format2"),
        (make_images(8, 8) if name == "slicer" else FRAME)[:2],
    )
    results = np.load(fixtures / "answers.npz", allow_pickle=False)
    methods = [key.split(".")[1] for key in results if key.startswith(f"{name}.")]
    (model := load(fixtures / f"{name}.keras")).save(tmp_path / "again.keras")
    assert (
        json.loads(zipfile.ZipFile(tmp_path / "again.keras").read("slicer_ae.json"))["format"] == 3
    )
    assert "transform" in methods
    for copy in (model, load(tmp_path / "again.keras")):
        for method in methods:
            actual, expected = getattr(copy, method)(X), results[f"{name}.{method}"]
            assert np.ravel(actual).tolist() == pytest.approx(expected.ravel().tolist(), abs=1e-4)
