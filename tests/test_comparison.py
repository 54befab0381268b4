"""`compare_features`, its tests of significance, its exports, and the class loss hook."""

import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.metrics import f1_score
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from slicer_ae import InputError, Slicer, compare_features
from slicer_ae.backend import ops
from slicer_ae.evaluation.significance import compare_with_reference
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.reporting.latex import format_table4, format_table5
from slicer_ae.reporting.tables import load_published
from statsmodels.stats.multitest import multipletests

X, INDICES = load_iris(return_X_y=True)
Y = np.array(["setosa", "versicolor", "virginica"], object)[INDICES]
OPTIONS = {"folds": 2, "repeats": 1, "n_jobs": 1}


def test_scores_equal_a_hand_written_loop():
    scores = compare_features({"Original": None, "PCA": PCA(1)}, X, Y, **OPTIONS).scores
    for number, split in enumerate(make_splits(Y, folds=2, repeats=1)):
        codes = PCA(1).fit(X[split.train]).transform(X)
        y_pred = SVC().fit(codes[split.train], Y[split.train]).predict(codes[split.test])
        row = scores.query(f"fold == {number} and features == 'PCA' and classifier == 'SVM'")
        assert row["f1"].item() == pytest.approx(
            100 * f1_score(Y[split.test], y_pred, average="macro")
        )


def test_the_default_positive_class_is_not_the_one_named_normal():
    y = np.where(INDICES == 1, "COVID", "Normal")
    default, named = (
        compare_features({"Original": None}, X, y, positive=positive, **OPTIONS).scores
        for positive in (None, "COVID")
    )
    pd.testing.assert_frame_equal(default, named)


def test_stock_transformers_take_images_and_mixed_tables():
    images = np.uint8(30 * X).reshape(-1, 2, 2)
    features = {"Original": None, "PCA": PCA(2)}
    actual, expected = (
        compare_features(features, data, Y, **OPTIONS).table5
        for data in (images, images.reshape(-1, 4) / np.float32(255))
    )
    pd.testing.assert_frame_equal(actual[1:], expected[1:], atol=1)
    frame = pd.DataFrame({"species": Y, "length": np.where(X[:, 0] > 7, np.nan, X[:, 0])})
    assert compare_features(features, frame, Y, **OPTIONS).table5["accuracy"].min() > 90
    sparse = {"One-hot": OneHotEncoder()}
    assert compare_features(sparse, INDICES[:, None], Y, **OPTIONS).table5["f1"].item() == 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positive": "rose"}, "positive is 'rose'"),
        ({"y": Y[1:]}, "150 rows, but y"),
        ({"y": np.where(INDICES, Y, None)}, "50 missing labels"),
        ({"features": {"SVM": SVC()}}, "SVM has no transform"),
        ({"folds": 1}, "folds=1"),
    ],
)
def test_invalid_arguments_stop_before_any_training(tmp_path, changes, message):
    arguments = {"features": {"Original": None}, "X": X, "y": Y, "output_directory": tmp_path}
    with pytest.raises(InputError, match=message):
        compare_features(**arguments | changes)
    assert not any(tmp_path.iterdir())


def test_differences_equal_a_rescaled_paired_t_test_and_statsmodels_holm():
    rng, names = np.random.default_rng(0), ["a", "mine", "b", "c", "copy"]
    values = rng.normal([60, 63, 62.5, 58, 0], 2, (25, 5))
    values[:, 4] = values[:, 1]
    scores = pd.DataFrame(values, columns=names).rename_axis(index="fold", columns="features")
    scores = scores.stack().reset_index(name="accuracy").assign(classifier="SVM")
    table = compare_with_reference(scores, "mine", folds=5)
    naive_t = stats.ttest_rel(values[:, [1]], values[:, [0, 2, 3]]).statistic
    expected = [*2 * stats.t.sf(np.abs(naive_t) / np.sqrt(1 + 25 / 4), 24), 1]
    np.testing.assert_allclose(table["p_value"], expected, rtol=1e-6)
    np.testing.assert_allclose(
        table["p_holm"], multipletests(expected, method="holm")[1], rtol=1e-6
    )
    assert ((table["low"] > 0) == (table["p_value"] < 0.05)).all()
    with pytest.raises(InputError, match="Did you mean mine"):
        compare_with_reference(scores, "Mine", folds=5)


def test_latex_has_the_papers_layout():
    assert r"Slicer & \textbf{62.391 (1.85)} & " in format_table5(load_published("slicer_table5"))
    row = r"SVM & Original & \textbf{67.329} & 66.611 & \textbf{69.920} & \textbf{67.931} \\"
    assert row in format_table4(load_published("slicer_table4"))


def test_exports_keep_special_characters_as_text(tmp_path):
    names = ["a_b 50% & c", "[ζ≥1] $x^2 #{~} \\input", "=1+1"]
    compare_features(dict.fromkeys(names), X, Y, **OPTIONS).export(tmp_path)
    assert pd.read_csv(tmp_path / "table5.csv")["features"].tolist() == [*names[:2], "'=1+1"]
    assert r"a\_b 50\% \& c &" in (tmp_path / "table5.tex").read_text()
    assert b"/FontFile2" in (tmp_path / "accuracy.pdf").read_bytes()  # embedded TrueType
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{table4}\par\input{table5}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True)


def test_tensorflow_is_not_imported():
    script = """import sys, numpy as np, slicer_ae
from sklearn.preprocessing import FunctionTransformer
def check(X):
    assert "keras" not in sys.modules and "tensorflow" not in sys.modules
    return X
features = {"checked": FunctionTransformer(check)}
slicer_ae.compare_features(features, np.eye(20), np.arange(20) % 2, repeats=1, n_jobs=1)
check(None)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_class_loss_hook_trains_its_loss_and_keeps_the_history_right():
    @dataclass(eq=False, repr=False)
    class Scaled(Slicer):
        scale: float = 1.0

        def compute_class_errors(self, signs, scores, codes):
            return self.scale * ops.sum(ops.square(signs - scores), axis=1) / 2

    options = {"epochs": 2, "random_state": 0}
    actual = Scaled(2, scale=10.0, **options).fit(X, Y).history_
    expected = Slicer(2, zeta=1.0, **options).fit(X, Y).history_
    assert len(actual) == len(expected)
    for name, values in expected.items():
        assert actual[name.replace("lssvm", "class_loss")] == pytest.approx(values, rel=1e-4)
