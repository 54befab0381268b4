"""`compare_features`: its arguments, its results and its exports."""

import re
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from slicer_ae import InputError, compare_features
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.reporting import Comparison, load_recorded, load_recorded_splits
from slicer_ae.reporting.latex import format_table4, format_table5
from slicer_ae.reporting.tables import load_published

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
    assert set(default["positive"]) == {"COVID"}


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
        ({"folds": "five"}, "folds must be a number"),
        ({"folds": KFold(3), "repeats": 2}, "Omit repeats"),
        ({"folds": KFold(3)}, "training rows of every class"),
        ({"folds": KFold(3, shuffle=True), "groups": np.arange(150) // 2}, "a patient among both"),
        ({"splits": [(np.arange(140), np.arange(130, 150))]}, "among both"),
        ({"splits": [(np.arange(140), [150])]}, "outside 0 to 149"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"X": csr_array(X)}, "X is sparse"),
        ({"y": [np.nan, *Y[1:]]}, "1 missing labels"),
        ({"y": [1, "1"] * 75}, "mixes text and numbers"),
        ({"y": ["COVID", "No Finding"] * 75}, "positive='COVID' or positive='No Finding'"),
        ({"y": ["died", "survived"] * 75}, "positive is not set"),
        ({"y": [1, 2] * 75}, "positive is not set"),
        ({"groups": [7, "7", *range(8, 156)]}, "both 7 and '7'"),
        ({"groups": [np.nan, *map(str, range(149))]}, "1 rows have no patient id"),
        ({"features": {1: None, "1": None}}, "the same text"),
        ({"features": {"PCA": PCA}}, "is a class"),
        ({"features": {"PCA": PCA(9)}, "X": np.where(X > 7, np.nan, X)}, "PCA fails on X"),
        ({"recorded": "covidgr-64"}, "recorded cannot be"),
        ({"recorded": "covidgr-512"}, "y differs from the 852 labels"),
    ],
)
def test_invalid_arguments_stop_before_any_training(tmp_path, changes, message):
    arguments = {"features": {"Original": None}, "X": X, "y": Y, "output_directory": tmp_path}
    with pytest.raises(InputError, match=message):
        compare_features(**arguments | changes)
    assert not any(tmp_path.iterdir())


def test_latex_has_the_papers_layout():
    assert r"Slicer & \textbf{62.391 (1.85)} & " in format_table5(load_published("slicer_table5"))
    row = r"SVM & Original & \textbf{67.329} & 66.611 & \textbf{69.920} & \textbf{67.931} \\"
    assert row in format_table4(load_published("slicer_table4"))


@pytest.mark.filterwarnings("ignore:Glyph", "ignore:constrained_layout")
def test_exports_keep_special_characters_as_text(tmp_path):
    names = ["a_b 50% & c", "[ζ≥1] $x^2 #{~} \\input", "=1+1", "ℓ₂ ≈ √n² ﬁ µ Ångström ą 中 🙂"]
    symbols = "".join(map(chr, [*range(0xA1, 0x500), *range(0x2070, 0x2300)]))
    names += [symbols[start : start + 300] for start in range(0, len(symbols), 300)]
    y = np.where(INDICES == 1, "100% ill", "well")
    comparison = compare_features(dict.fromkeys(names), X, y, positive="100% ill", **OPTIONS)
    comparison.export(tmp_path, decimals=1)
    assert pd.read_csv(tmp_path / "table5.csv")["features"][:3].tolist() == [*names[:2], "'=1+1"]
    table5 = (tmp_path / "table5.tex").read_text()
    assert re.search(r"a\\_b 50\\% \\& c & \\textbf{\d+\.\d \(", table5)
    assert r"\ensuremath{\ell}\textsubscript{2} \ensuremath{\approx}" in table5
    assert r"Positive class: 100\% ill" in table5
    differences = pd.read_csv(tmp_path / "differences.csv")
    assert differences["p_holm"].tolist() == comparison.test_differences()["p_holm"].tolist()
    assert b"/FontFile2" in (tmp_path / "accuracy.pdf").read_bytes()  # embedded TrueType
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{table4}\par\input{table5}\par\input{differences}\end{document}"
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


def take_column(X, index):
    return X[:, [index]]


@pytest.mark.parametrize("cache_key", [None, "v1"])
def test_user_functions_have_separate_results(tmp_path, cache_key):
    functions = [lambda X: X[:, [1]], lambda X: X[:, [3]]]
    functions += [partial(take_column, index=index) for index in (1, 3)]
    features = dict(enumerate(map(FunctionTransformer, functions)))
    options = OPTIONS | {"cache_key": cache_key, "output_directory": cache_key and tmp_path}
    for fold in compare_features(features, X, Y, **options).results:
        np.testing.assert_array_equal(fold["codes"][:, 0], X[:, [1, 3][int(fold.name) % 2]])
    changed = {"2": features[3]}  # a partial's arguments are part of the key
    (fold, _) = compare_features(changed, X, Y, **options).results
    np.testing.assert_array_equal(fold["codes"][:, 0], X[:, 3])


def test_one_missing_cell_barely_changes_any_score(capsys):
    wine, classes = load_wine(return_X_y=True)
    blanked = wine.copy()
    blanked[5, 0] = np.nan
    features = {"Original": None, "PCA": PCA(2)}
    clean, changed = (compare_features(features, X, classes, **OPTIONS) for X in (wine, blanked))
    np.testing.assert_allclose(clean.table5["accuracy"], changed.table5["accuracy"], atol=1)
    assert clean.table5["accuracy"][0] > 90
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("PCA cannot take X as given") and "median" in message


def test_splitter_pairs_and_masks_give_the_same_splits():
    splitter = RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0)
    pairs = list(splitter.split(X, Y))
    masks = [[np.isin(np.arange(150), rows) for rows in pair] for pair in pairs]
    features = {"Frozen": FrozenEstimator(StandardScaler().fit(X[::9])), "PCA": PCA(1)}
    first, *others = (
        compare_features(features, X, Y, n_jobs=None, **options)
        for options in ({"folds": splitter}, {"folds": iter(pairs)}, {"splits": masks})
    )
    assert all(first.scores.equals(other.scores) for other in others)
    for split, (train, test) in zip(first.splits.values(), pairs, strict=True):
        assert sorted([*split.train, *split.val]) == list(train) and list(split.test) == list(test)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"seed": 1}, "Fold 0 has other rows"), ({"repeats": 2}, "a has the folds 0 and 1")],
)
def test_results_on_different_splits_are_not_paired(changes, message):
    first = compare_features({"a": None}, X, Y, **OPTIONS).results
    second = compare_features({"b": None}, X, Y, **OPTIONS | changes).results
    with pytest.raises(InputError, match=message):
        Comparison([*first, *second])
    assert len(Comparison(first, 2).splits) == 2
    with pytest.raises(InputError, match="folds=5, but the splits have 2"):
        Comparison(first, 5)


def test_recorded_runs_are_added_on_their_own_splits():
    table, y = np.random.default_rng(0).normal(size=(852, 2)), np.repeat(["N", "P"], 426)
    options = {"recorded": "covidgr-512", "n_jobs": 1, "only_folds": [0, 7]}
    comparison = compare_features({"Mine": PCA(1)}, table, y, **options)
    assert comparison.table5["features"].tolist() == ["Original", "Autoencoder", "Slicer", "Mine"]
    assert {fold.name for fold in comparison.results} == {"Mine"}
    recorded = load_recorded("slicer_folds").query("data == 'covidgr-512' and fold in (0, 7)")
    assert comparison.scores.query("features != 'Mine'")["f1"].tolist() == recorded["f1"].tolist()
    assert (comparison.splits[7].test == load_recorded_splits("covidgr-512")[7].test).all()
    for changes, message in [
        ({"seed": 1}, "splits differ"),
        ({"folds": 4}, "splits differ"),
        ({"groups": np.arange(852) // 2}, "a patient among both"),
        ({"positive": "N"}, "y differs"),
        ({"y": y[::-1]}, "y differs"),
        ({"features": {"Slicer": None}}, "has Slicer already"),
    ]:
        with pytest.raises(InputError, match=message):
            compare_features(**{"features": {"Mine": None}, "X": table, "y": y} | options | changes)


def test_cross_decomposition_gives_its_x_scores():
    class ClassPLS(PLSRegression):
        def fit(self, X, y):
            return super().fit(X, pd.get_dummies(y, dtype=float).to_numpy())

    features = {"PLS": make_pipeline(StandardScaler(), ClassPLS(2))}
    assert compare_features(features, X, Y, **OPTIONS).results[0]["codes"].shape == (150, 2)
