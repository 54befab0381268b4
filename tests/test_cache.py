"""The fold cache's guarantee: a stored result is served only if running again would repeat it."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from slicer_ae import Autoencoder, DualLossAutoencoder, InputError, Slicer
from slicer_ae.estimators.improved import ImprovedSlicer
from slicer_ae.evaluation import cache_key, classifiers
from slicer_ae.evaluation.cache_key import EstimatorSpec
from slicer_ae.evaluation.classifiers import ClassifierSuite
from slicer_ae.evaluation.fold import Data
from slicer_ae.evaluation.metrics import build_table5, score_folds
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.evaluation.store import cross_validate, read_store
from slicer_ae.utils.files import PACKAGE_DIRECTORY

Y = np.arange(40) % 2
DATA = Data(np.random.default_rng(0).normal(size=(40, 3)), Y)
SPLITS = make_splits(Y, folds=2, repeats=1)

USER_CODE = """
import os
from pathlib import Path
from typing import NamedTuple
import numpy as np
from sklearn.base import BaseEstimator

class Settings(NamedTuple):
    offset: int = 1

class Mine(BaseEstimator):
    def run_fold(self, data, split):
        value = Settings().offset + int(os.environ["OFFSET"]) + int(Path(FILE).read_text())
        if len(data.y) < 0:
            value += 100
            value += 1000
        return {"value": np.array(value)}
"""


def define(source, **variables):
    """Execute `source` as a notebook cell would, and return the class `Mine`."""
    exec(source, namespace := {"__name__": "__main__", **variables})
    return namespace["Mine"]


def run_fold(estimator, store, **options):
    return cross_validate(DATA, SPLITS[:1], {"mine": estimator}, store, n_jobs=1, **options)[0]


def test_user_code_is_trained_on_every_run(tmp_path, monkeypatch, capsys):
    def get_value(source=USER_CODE, **options):
        return run_fold(define(source, FILE=str(file))(), tmp_path, **options)["value"]

    (file := tmp_path / "offset").write_text("0")
    monkeypatch.setenv("OFFSET", "0")
    assert get_value() == 1
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "cached" in line]
    assert "mine will be trained on every run" in line and "(Mine)" in line and "cache_key" in line
    assert get_value(USER_CODE.replace("    value += 1000", "value += 1000")) == 1001
    assert get_value(USER_CODE.replace("int = 1", "int = 2")) == 2
    file.write_text("10")
    assert get_value() == 11
    monkeypatch.setenv("OFFSET", "20")
    assert get_value() == 31
    assert not any(tmp_path.glob("*.npz"))
    with pytest.raises(InputError, match="nothing to collect"):
        get_value(train=False)

    assert get_value(cache_key="v1") == 31
    file.write_text("0")
    assert get_value(cache_key="v1") == 31 and get_value(cache_key="v2") == 21


def test_different_parameters_have_different_keys():
    estimators = [
        *(DecisionTreeClassifier(max_features=value) for value in (1, 1.0, True, "1", None)),
        *(OneHotEncoder(dtype=dtype) for dtype in (np.float32, np.float64)),
        *(FrozenEstimator(StandardScaler().fit(X)) for X in (DATA.X, DATA.X[:9])),
        *(PCA(2), PCA(2).set_output(transform="pandas"), make_pipeline(PCA(2))),
        *(Slicer(), Slicer(zeta=1.0), Autoencoder(), ClassifierSuite(Slicer())),
    ]
    keys = [EstimatorSpec(estimator).key for estimator in estimators]
    assert None not in keys and len(set(keys)) == len(keys)
    assert keys == [EstimatorSpec(clone(estimator), "unused").key for estimator in estimators]


def test_functions_and_subclasses_are_not_cacheable():
    class Subclass(Slicer):
        pass

    function = FunctionTransformer(lambda X: X)
    for estimator in (Subclass(), make_pipeline(function, PCA()), ClassifierSuite(Subclass())):
        assert EstimatorSpec(estimator).key is None
        assert len({EstimatorSpec(estimator, version).key for version in "aab"}) == 2


def test_a_replaced_function_takes_effect_in_workers(tmp_path, monkeypatch):
    def predict_zeros(models, codes, y, split):
        return {"SVM": np.zeros(len(split.test))}

    assert run_fold(ClassifierSuite(), tmp_path)["SVM"].any()
    with monkeypatch.context() as patch:
        patch.setattr(classifiers, "fit_predict_classifiers", predict_zeros)
        assert not run_fold(ClassifierSuite(), tmp_path)["SVM"].any()
    assert run_fold(ClassifierSuite(), tmp_path / "same worker")["SVM"].any()


DECORATED = """
import functools
import numpy as np
import tensorflow as tf
from sklearn.base import BaseEstimator

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

@tf.custom_gradient
def reverse_gradient(x):
    return x, lambda gradient: -gradient

@tf.function
def compute_gradient(x):
    return tf.gradients(3 * reverse_gradient(x), x)[0]

compute_gradient(tf.constant(1.0))

class Mine(BaseEstimator):
    @functools.cached_property
    def size(self):
        return factorial(4)

    def run_fold(self, data, split):
        return {"values": np.array([self.size, compute_gradient(tf.constant(1.0))])}
"""


@pytest.mark.parametrize("location", ["notebook", "module"])
def test_decorated_user_code_runs(tmp_path, monkeypatch, location):
    if location == "module":
        (tmp_path / "my_module.py").write_text(DECORATED)
        monkeypatch.syspath_prepend(tmp_path)
    cls = define(DECORATED) if location == "notebook" else __import__("my_module").Mine
    assert run_fold(cls(), tmp_path)["values"].tolist() == [24, -3]


def test_a_constructor_that_hides_parameters_is_refused(tmp_path):
    class Hiding(Slicer):
        def __init__(self, lam=0.1, **kw):
            super().__init__(**kw)
            self.lam = lam

    with pytest.raises(InputError, match=r"Hiding.__init__ takes \*\*kw"):
        clone(Hiding(epochs=2))
    with pytest.raises(InputError, match=r"Hiding.__init__ takes \*\*kw"):
        run_fold(ClassifierSuite(Hiding(epochs=2)), tmp_path)


def test_a_store_with_several_variants_gives_a_row_for_each(tmp_path):
    def run(component_count, splits=SPLITS):
        suites = {"Original": ClassifierSuite(), "PCA": ClassifierSuite(PCA(component_count))}
        return build_table5(score_folds(cross_validate(DATA, splits, suites, tmp_path, n_jobs=1)))

    expected = {f"PCA (n_components={n})": run(n)["accuracy"][1] for n in (1, 2)}
    table = build_table5(score_folds(read_store(tmp_path))).set_index("features")
    assert table["accuracy"].drop("Original").to_dict() == pytest.approx(expected)
    assert table["accuracy_rank"].sum() == pytest.approx(1 + 2 + 3)
    run(2, make_splits(Y, folds=2, repeats=1, seed=1))
    assert len(build_table5(score_folds(read_store(tmp_path)))) == 5


EDITING = """
from pathlib import Path
import numpy as np
from slicer_ae import Slicer
from slicer_ae.evaluation.cache_key import EstimatorSpec
from slicer_ae.evaluation.classifiers import ClassifierSuite
from slicer_ae.evaluation.fold import Data
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.evaluation.store import cross_validate

def edit(name, old, new):
    file = Path("slicer_ae", name)
    assert old in file.read_text("utf-8")
    file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")

def predict():
    X, y = np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) % 2
    suites = {"it": ClassifierSuite()}
    return cross_validate(Data(X, y), make_splits(y)[:1], suites, "folds", n_jobs=1)[0]["SVM"]

before = predict()
edit("evaluation/classifiers.py", "import SVC", "import NuSVC as SVC")
assert (predict() != before).any()
edit("evaluation/classifiers.py", "import NuSVC as SVC", "import SVC")
assert (predict() == before).all() and len(list(Path("folds").glob("*.npz"))) == 2

key = EstimatorSpec(Slicer()).key
edit("reporting/style.py", "#7F7F7F", "#000000")
assert EstimatorSpec(Slicer()).key == key
edit("data/dicom.py", "SUFFIXES = {", "SUFFIXES = {0, ")
assert EstimatorSpec(Slicer()).key == key
edit("layers.py", "class UpBlock", "DownBlock.call = lambda self, x: x\\nclass UpBlock")
assert EstimatorSpec(Slicer()).key != key
"""


def test_editing_the_library_with_a_kernel_open(tmp_path):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "slicer_ae")
    (tmp_path / "script.py").write_text(EDITING)  # with no __main__ guard
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True)


def test_a_worker_with_other_source_stores_nothing():
    (spec := EstimatorSpec(PCA())).serialize()
    spec.library_hashes["slicer_ae.evaluation.fold"] = "another version"
    with pytest.raises(InputError, match="another version of slicer_ae.evaluation.fold"):  # noqa: SIM117
        with spec.deserialize():
            pass


def test_key_depends_on_the_imbalanced_learn_version(monkeypatch):
    key, version = EstimatorSpec(DualLossAutoencoder()).key, cache_key.version
    monkeypatch.setattr(cache_key, "version", lambda name: version(name) + "1" * ("imb" in name))
    assert EstimatorSpec(DualLossAutoencoder()).key != key


def test_worker_imports_an_edited_helper_module_again(tmp_path, monkeypatch):
    class Importing(BaseEstimator):
        def run_fold(self, data, split):
            import my_helper

            return {"value": np.array(my_helper.VALUE), "pid": np.array(os.getpid())}

    monkeypatch.syspath_prepend(tmp_path)
    folds = []
    for value in (1, 20):
        (tmp_path / "my_helper.py").write_text(f"VALUE = {value}")
        folds.append(run_fold(Importing(), tmp_path))
    assert [fold["value"] for fold in folds] == [1, 20] and folds[0]["pid"] == folds[1]["pid"]


def test_changed_class_constant_reaches_workers(tmp_path, monkeypatch):
    class Reading(BaseEstimator):
        def run_fold(self, data, split):
            return {"value": np.array(ImprovedSlicer.KERNEL_BANDWIDTH)}

    with monkeypatch.context() as patch:
        patch.setattr(ImprovedSlicer, "KERNEL_BANDWIDTH", 5)
        assert run_fold(Reading(), tmp_path)["value"] == 5
        assert EstimatorSpec(Slicer.improved()).key is None
    assert run_fold(Reading(), tmp_path)["value"] == 0.7


@pytest.mark.parametrize("base", [Slicer, DualLossAutoencoder])
def test_improved_rejects_a_subclass(base):
    with pytest.raises(InputError, match=r"Mine.improved\(\) would ignore"):
        type("Mine", (base,), {}).improved()
