"""Calibration, `unfamiliar`, and `slicer-ae predict`."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit, logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from slicer_ae import Autoencoder, DualLossAutoencoder, InputError, Slicer, cli, load, load_images
from slicer_ae.data.rows import gather, gather_new
from slicer_ae.estimators import calibration
from slicer_ae.estimators.logistic import LogisticClassifier
from slicer_ae.estimators.predictor import Predictor

FIXTURES = Path(__file__).parent / "fixtures" / "format1"


def make_cohort(seed, count):
    """Each patient is there twice, which would fool any calibration that ignored the groups."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(count, 30)).round(3)).add_prefix("x")
    y = np.where(rng.random(count) < expit(1.5 * X["x0"] - 1), "yes", "no")
    twice = np.arange(count).repeat(2)
    return X.iloc[twice].reset_index(drop=True), y[twice], twice


def test_platt_equals_scikit_learns_sigmoid_calibration():
    X, y, _ = make_cohort(0, 100)
    classifier = FrozenEstimator(RidgeClassifier().fit(X[:100], y[:100]))
    scores, class_indices = classifier.decision_function(X[100:])[:, None], (y[100:] == "yes") * 1
    stock = CalibratedClassifierCV(classifier).fit(X[100:], y[100:]).predict_proba(X[100:])
    ours = calibration.fit_platt_scaling(scores, class_indices, 2).predict_proba(scores)
    np.testing.assert_allclose(ours, stock, atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_cross_fitting_never_scores_a_patient_that_it_trained_on(seed):
    rng = np.random.default_rng(seed)
    groups, class_indices = rng.integers(20, size=80), rng.integers(-1, 2, size=80)
    leaked = calibration.cross_fit_scores(
        lambda train, test: np.isin(groups[test], groups[train]), class_indices, groups, 5, seed
    )
    assert not leaked[class_indices >= 0].any() and np.isnan(leaked[class_indices < 0]).all()


@pytest.fixture(scope="module")
def table_model():
    X, y, groups = make_cohort(0, 400)
    table = DualLossAutoencoder.improved(weight_decay=0, input_dropout=0, steps=300, random_state=0)
    return Predictor(table=table).fit(X, y, groups, X[["x1"]].add_suffix("_later"))


def test_an_overfitted_model_is_calibrated_on_new_patients(table_model):
    X, y, _ = make_cohort(1, 3000)

    def compute_slope(p):
        return (
            LogisticRegression(C=np.inf).fit(logit(p[:, 1:].clip(1e-12, 1 - 1e-12)), y).coef_[0, 0]
        )

    part = table_model.parts_["table"]
    assert compute_slope(DualLossAutoencoder.predict_proba(part, X)) < 0.5
    assert (
        0.7 < compute_slope(part.predict_proba(X)) < 1.5
        and 0.7 < compute_slope(table_model.predict_proba(X)) < 1.5
    )


def test_unfamiliar_flags_few_like_rows_and_most_unlike_ones(table_model):
    X = make_cohort(2, 1000)[0]
    assert 0.02 < table_model.unfamiliar(X).mean() < 0.09
    for changed in (X.assign(x3=X["x3"] + 8), X.assign(x3=np.nan, x4=np.nan), 2 * X):
        assert table_model.unfamiliar(changed).mean() > 0.9


def test_the_papers_slicer_takes_its_slope_from_the_validation_rows():
    X, y, _ = make_cohort(3, 300)
    other = np.random.default_rng(0).permutation(y[400:])
    true, noise = (
        Slicer(4, epochs=1, random_state=0).fit(X[:400], y[:400], X_val=X[400:], y_val=labels)
        for labels in (y[400:], other)
    )
    np.testing.assert_array_equal(true.decision_function(X), noise.decision_function(X))
    assert noise.predict_proba(X)[:, 1].std() < true.predict_proba(X)[:, 1].std() / 2
    np.testing.assert_array_equal(true.classes_[true.predict_proba(X).argmax(1)], true.predict(X))


@pytest.fixture(scope="module")
def image_model(tmp_path_factory):
    """(the saved predictor, its training images, a directory of later ones)"""
    directory, xrays = tmp_path_factory.mktemp("saved"), load_images("phantoms", 32)
    for row, name in enumerate(xrays.meta["file"]):
        path = directory / "scans" / name if row < 150 else directory / "later" / name[2:]
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(xrays.X[row]).save(path)
    rows = gather(load_images(directory / "scans", 32, patient="{patient}_*"))
    Predictor(Slicer.improved(random_state=0)).fit(*rows[:3]).save(directory / "m.keras")
    return directory / "m.keras", xrays.X[:150], directory / "later"


def run_predict(model, out, *flags, **options):
    words = [word for name, value in options.items() for word in ("-p", name, str(value))]
    return cli.main(["predict", str(model), *words, *flags, "--out", str(out)])


def test_the_command_agrees_with_python_and_warns_of_a_shift(image_model, tmp_path, capsys):
    path, _, later = image_model
    assert (
        run_predict(path, tmp_path, new_images=later) == 0 and "WARN" not in capsys.readouterr().out
    )
    table, model = pd.read_csv(tmp_path / "tables/predictions.csv"), load(path)
    rows = gather_new(model.reading_, later)
    assert list(table) == ["file", "patient", "predicted", "p_N", "p_P", "unfamiliar"]
    assert table["file"].tolist() == rows.names["file"].tolist()
    assert table["predicted"].tolist() == model.predict(rows.X).tolist()
    np.testing.assert_allclose(table[["p_N", "p_P"]], model.predict_proba(rows.X), atol=1e-6)
    assert 0 < table["unfamiliar"].mean() < 0.15

    (rotated := tmp_path / "rotated").mkdir()
    for n, file in enumerate(sorted(later.iterdir())[:20]):  # on their sides, and in 12 bits
        Image.fromarray(16 * np.asarray(Image.open(file), "uint16").T).save(rotated / f"{n}_0.png")
    assert run_predict(path, tmp_path, new_images=rotated) == 0
    assert "WARNING: 20 of 20 records (100%) are unlike" in capsys.readouterr().out
    expected = model.predict_proba(gather_new(model.reading_, rotated).X)[:, 1]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "tables/predictions.csv")["p_P"], expected)


def test_a_saved_model_holds_no_pixels_names_or_ids(image_model):
    path, X, _ = image_model
    with zipfile.ZipFile(path) as archive:
        metadata = archive.read("slicer_ae.json")
    assert b"S001" not in metadata and b".png" not in metadata and b"scans" not in metadata
    assert not any(image.tobytes() in path.read_bytes() for image in X[:5])
    part = load(path).parts_["image"]
    seen, new = (
        np.abs(part.inverse_transform(part.transform(images)) - images / 255).mean()
        for images in np.split(load_images("phantoms", 32).X, 2)
    )
    assert seen > new / 2  # nor has its decoder memorised them


def test_errors_are_reported_before_anything_is_predicted(image_model, tmp_path, capsys):
    path, X, _ = image_model
    (scans := tmp_path / "scans").mkdir()
    for n in range(3):
        Image.fromarray(X[n]).save(scans / f"{n}_0.jpg")
    (scans / "1_0.jpg").write_bytes((scans / "1_0.jpg").read_bytes()[:-200])
    (scans / "2_0.jpg").write_text("not a picture")
    Autoencoder(2, epochs=1).fit(np.eye(9)).save(tmp_path / "codes.keras")
    for model, options, expected in [
        (path, {"new_images": scans}, ["1_0.jpg", "2_0.jpg"]),
        (path, {}, ["needs -p new_images"]),
        (path, {"images": scans}, ["not images"]),
        (tmp_path / "codes.keras", {"new_images": scans}, ["predicts no class"]),
    ]:
        assert run_predict(model, tmp_path / "out", **options) == 2
        message = capsys.readouterr().err
        assert all(words in message for words in expected) and not (tmp_path / "out").exists()


def test_a_table_is_predicted_with_its_forecasts(table_model, tmp_path):
    X = make_cohort(4, 10)[0]
    X[X.columns[::-1]].to_csv(tmp_path / "new.csv", sep=";", index=False)
    for model in (table_model, table_model.parts_["table"]):
        model.save(tmp_path / "m.keras")
        assert run_predict(tmp_path / "m.keras", tmp_path, new_cohort=tmp_path / "new.csv") == 0
        table = pd.read_csv(tmp_path / "tables/predictions.csv")
        np.testing.assert_allclose(table["p_yes"], model.predict_proba(X)[:, 1], atol=1e-6)
        assert table["row"].tolist() == list(range(1, 21)) and "forecast_x1_later" in table


def test_a_format_1_model_predicts_and_says_what_it_lacks(tmp_path, capsys):
    (scans := tmp_path / "scans").mkdir()
    Image.new("L", (8, 8), 99).save(scans / "P7.png")
    (sheet := tmp_path / "c.csv").write_text("id,age,site\nP7,3,a\n")
    for name, options in [
        ("predictor", {"new_images": scans, "new_cohort": sheet}),
        ("slicer", {"new_images": scans}),
        ("dual_loss", {"new_cohort": sheet}),
    ]:
        assert run_predict(FIXTURES / f"{name}.keras", tmp_path, **options) == 0
        assert "cannot give the unfamiliar column or calibrated" in capsys.readouterr().out
        table = pd.read_csv(tmp_path / "tables/predictions.csv")
        assert "unfamiliar" not in table and table.filter(regex="^p_").sum().sum() == pytest.approx(
            1
        )


@pytest.fixture(scope="module")
def planted():
    """(a logistic predictor, its inputs, their labels). Only `crp` is informative."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)).round(2), columns=["age", "crp", "bmi"])
    X = X.assign(sex=rng.choice(["M", "F"], 300), smoker=rng.choice(["yes", "no"], 300))
    y = np.where(rng.random(300) < expit(2 * X["crp"] - 1), "yes", "no")
    return Predictor(table=LogisticClassifier(0), positive="yes").fit(X, y), X, y


@pytest.mark.parametrize(
    ("column", "coding", "expected"),
    [
        ("sex", {"M": "Male", "F": "Female"}, "sex has the levels .*male.* trained on f and m"),
        ("sex", {"M": 1, "F": 2}, "sex has the levels . and ."),
        ("sex", {"M": "Male", "F": "F"}, "sex has the levels male in"),
        ("smoker", {"yes": 1, "no": 2}, "smoker has the levels 2 in"),
    ],
)
def test_recoded_levels_stop_prediction(planted, tmp_path, capsys, column, coding, expected):
    model, X, _ = planted
    model.save(path := tmp_path / "m.keras")
    (recoded := X.assign(**{column: X[column].map(coding)})).to_csv(tmp_path / "new.csv")
    with pytest.raises(InputError, match=expected):
        model.predict(recoded)
    options = {"new_cohort": tmp_path / "new.csv"}
    assert run_predict(path, tmp_path / "out", **options) == 2 and not (tmp_path / "out").exists()
    assert f"-p keep {column}" in capsys.readouterr().err
    assert run_predict(path, tmp_path / "out", **options, keep=column) == 0


def test_rare_unseen_levels_are_counted_and_a_single_recoded_row_stops(planted):
    model, X, _ = planted
    assert model.count_unseen_levels(X.assign(sex=["U"] * 3 + list(X["sex"][3:]))) == {"sex": 3}
    with pytest.raises(InputError, match="sex has the levels male"):
        model.predict(X[:1].assign(sex="Male"))


def test_repeated_index_and_column_case_change_no_prediction(table_model):
    X = make_cohort(5, 3)[0]
    actual = table_model.predictions(X.set_axis([0, 0, 1, 1, 2, 2]).rename(columns=str.upper))
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), table_model.predictions(X))


def test_unlabelled_rows_are_ignored_by_fit(planted):
    model, X, y = planted
    fitted = Predictor(table=LogisticClassifier(0)).fit(pd.concat([X, X[:5]]), [*y, *[None] * 5])
    np.testing.assert_allclose(fitted.predict_proba(X), model.predict_proba(X))


def test_a_corrupt_model_file_raises_only_input_errors(planted, tmp_path):
    planted[0].save(path := tmp_path / "m.keras")
    content, error_count = path.read_bytes(), 0
    for index in [*range(0, 200, 3), *range(len(content) - 200, len(content))]:
        path.write_bytes(content[:index] + bytes([content[index] ^ 9]) + content[index + 1 :])
        try:
            load(path)
        except InputError:
            error_count += 1
    assert error_count > 50


def test_explain_finds_the_informative_column_and_the_unfamiliar_one(planted, tmp_path):
    model, X, _ = planted
    model.save(path := tmp_path / "m.keras")
    new = X.assign(bmi=[9, *X["bmi"][1:]])
    new.rename(columns={"age": "Age"}).to_csv(tmp_path / "new.csv", index=False)
    options = {"new_cohort": tmp_path / "new.csv"}
    assert run_predict(path, tmp_path, "--explain", **options, threshold=0.7) == 0
    table, predictions = (
        pd.read_csv(tmp_path / f"tables/{name}.csv") for name in ("explanations", "predictions")
    )
    assert predictions["predicted"].eq("yes").equals(predictions["p_yes"] >= 0.7)
    sizes = table.filter(like="contribution_").abs().mean().sort_values()
    assert sizes.index[-1] == "contribution_crp" and sizes.iloc[-1] > 4 * sizes.iloc[-2]
    # The model is linear, so a regression on its log-odds recovers the exact contribution.
    design = pd.get_dummies(new, drop_first=True).assign(constant=1).to_numpy(float)
    slope = np.linalg.lstsq(design, logit(predictions["p_yes"]))[0][1]
    expected = slope * (X["crp"] - X["crp"].median())
    np.testing.assert_allclose(table["contribution_crp"], expected, atol=1e-4)
    assert table["unfamiliar_inputs"][0] == "bmi"
    assert table["unfamiliar_inputs"].notna().equals(predictions["unfamiliar"])
    assert run_predict(path, tmp_path, **options) == 0
    assert not (tmp_path / "tables/explanations.csv").exists()


def test_explain_finds_the_informative_patch(tmp_path, capsys):
    images = np.random.default_rng(0).integers(80, 120, (42, 32, 32), dtype="uint8")
    images[1::2, 8:12, 20:24] = 230  # row 2 and column 5 of the 8×8 grid
    for index, image in enumerate(images):
        directory = tmp_path / ("new" if index == 41 else f"scans/{'NP'[index % 2]}")
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{index}.png")
    rows = gather(load_images(tmp_path / "scans", 32, patient="none"))
    Predictor(Slicer.improved(random_state=0)).fit(*rows[:3]).save(path := tmp_path / "m.keras")
    assert "holds pooled features of 41 training images" in capsys.readouterr().err
    assert run_predict(path, tmp_path, "--explain", new_images=tmp_path / "new") == 0
    row = pd.read_csv(tmp_path / "tables/explanations.csv").iloc[0]
    patches = row.filter(like="patch_").astype(float).sort_values()
    assert patches.index[-1] == "patch_2_5" and patches.iloc[-1] > 4 * patches.iloc[:-1].abs().max()
    assert row["class"] == "P" and (tmp_path / row["occlusion_map"]).is_file()
