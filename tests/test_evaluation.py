"""Splits, classifiers, scores and the fold store."""

import os
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from slicer_ae import InputError, Slicer, load_images
from slicer_ae.estimators.validation import split_validation
from slicer_ae.evaluation import executors, metrics, scheduling
from slicer_ae.evaluation.cache_key import EstimatorSpec
from slicer_ae.evaluation.classifiers import ClassifierSuite, make_paper_classifiers
from slicer_ae.evaluation.fold import Data, run_fold
from slicer_ae.evaluation.splits import make_published_splits, make_splits
from slicer_ae.evaluation.store import cross_validate
from slicer_ae.evaluation.tasks import Task
from slicer_ae.utils import memory
from slicer_ae.utils.files import write_text
from slicer_ae.utils.memory import get_free_memory


@given(seed=st.integers(0, 999), patients=st.integers(30, 60), folds=st.integers(2, 5))
def test_no_patient_is_on_two_sides(seed, patients, folds):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    y = np.where(rng.random(len(groups)) < 0.1, rng.integers(0, 2, len(groups)), groups % 2)
    splits = make_splits(y, groups, folds=folds, repeats=2, seed=seed)
    for split in splits:
        assert sorted(np.concatenate(split[:3])) == list(range(len(y))) and len(split.val)
        assert sum(len(set(groups[rows])) for rows in split[:3]) == patients
    assert sorted(np.concatenate([split.test for split in splits[:folds]])) == list(range(len(y)))


def test_covidgr_sized_splits_and_too_few_rows():
    sizes = [tuple(map(len, split[:3])) for split in make_splits(np.arange(852) % 2, repeats=1)]
    assert sizes[-1] == (614, 68, 170)
    with pytest.raises(InputError, match="class P: 3"):
        make_splits(["N"] * 20 + ["P"] * 3)


def test_holding_out_leaves_every_class_in_training():
    y, groups = np.array([0] * 6 + [1]), np.array([0, 1, 2, 3, 4, 5, 5])
    assert all(6 in split_validation(y, groups, seed)[0] for seed in range(30))


def test_published_partitions_lose_copies_of_test_images():
    (split,) = make_published_splits(
        [tuple(map(np.array, ([0, 1], [2], [3])))], list("abca"), seed=0
    )
    assert split.train.tolist() == [1]


@pytest.fixture(scope="module")
def data():
    xrays = load_images("phantoms", 16)
    return Data(xrays.X[:90], (xrays.y[:90] == "P").astype(int), xrays.groups[:90])


@pytest.fixture(scope="module")
def splits(data):
    return make_splits(data.y, data.groups, folds=2, repeats=1)


@pytest.mark.parametrize("size", [8, 40])
def test_pixel_rows_equal_stock_scikit_learn(size):
    xrays = load_images("phantoms", size)
    y, pixels = (xrays.y == "P").astype(int), xrays.X.reshape(300, -1) / 255
    for split in make_splits(y, xrays.groups, folds=2, repeats=1):
        actual = run_fold(ClassifierSuite(), Data(xrays.X, y), split)
        for name, stock in make_paper_classifiers(split.seed).items():
            expected = stock.fit(pixels[split.train], y[split.train]).predict(pixels[split.test])
            np.testing.assert_array_equal(actual[name], expected, name)


def test_test_rows_never_shape_a_model(data, splits):
    split, suite = splits[0], ClassifierSuite(Slicer(4, epochs=1))
    X, y = data.X.copy(), data.y.copy()
    X[split.test], y[split.test] = 0, 1 - y[split.test]
    clean, corrupted = (
        run_fold(suite, d, split)["codes"][split.train] for d in (data, Data(X, y, data.groups))
    )
    np.testing.assert_allclose(clean, corrupted, atol=1e-6)


@given(
    classes=st.sampled_from([[0, 1], [-1, 1], [1, 2], ["N", "P"], [0, 1, 2], ["a", "b", "c", "d"]]),
    seed=st.integers(0, 999),
    size=st.integers(1, 20),
)
@example(classes=[1, 2], seed=0, size=20)
def test_metrics_equal_scikit_learn(classes, seed, size):
    y_true, y_pred = np.random.default_rng(seed).choice(classes, (2, size))
    options = {"zero_division": 0, "average": "macro", "labels": classes}
    if len(classes) == 2:
        options = {"zero_division": 0} | ({"pos_label": "P"} if "P" in classes else {})
    names = ["precision_score", "recall_score", "f1_score"]
    expected = [getattr(sklearn_metrics, name)(y_true, y_pred, **options) for name in names]
    expected = 100 * np.array([sklearn_metrics.accuracy_score(y_true, y_pred), *expected])
    positive = 1 if list(classes) == [1, 2] else None  # neither is plainly negative
    actual = metrics.compute_metrics(y_true, y_pred, classes, positive)
    np.testing.assert_allclose(list(actual.values()), expected)


@pytest.mark.parametrize("shape", [(60, 4), (60, 3, 3)])
def test_original_float_features_equal_stock_scikit_learn(shape):
    X, y = np.random.default_rng(0).normal(size=shape), np.arange(60) % 3
    (split, _), flat = make_splits(y, folds=2, repeats=1), X.reshape(60, -1)
    if X.ndim == 2:  # a table is standardized, and pixels are not
        flat = (flat - flat[split.train].mean(0)) / flat[split.train].std(0)
    actual = run_fold(ClassifierSuite(), Data(X, y), split)
    for name, stock in make_paper_classifiers(split.seed).items():
        expected = stock.fit(flat[split.train], y[split.train]).predict(flat[split.test])
        np.testing.assert_array_equal(actual[name], expected, name)


def test_tables_and_interval_by_hand():
    rows = pd.DataFrame(
        {"fold": [0] * 3 + [1] * 3, "classifier": "DT", "features": list("OAS") * 2}
    )
    table = metrics.build_table5(
        rows.assign(**dict.fromkeys(metrics.METRICS, [50, 50, 70, 60, 40, 50]))
    )
    assert (table["f1"].tolist(), table["f1_rank"].tolist()) == ([55, 45, 60], [1.75, 2.75, 1.5])
    rows = pd.DataFrame(
        {"model": "m", "repeat": [0, 0, 1, 1], "accuracy": [60, 80, 70, 74], "auc": 1, "brier": 0}
    )
    assert metrics.build_dual_loss_table(rows)["accuracy_sd"][0] == pytest.approx(2**0.5)


def test_workers_and_dask_give_the_same_codes(data, splits, tmp_path, monkeypatch):
    from distributed import LocalCluster

    # `make pytest` sets these, which would hide a worker that does not limit its own threads.
    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)
    suites = {"Slicer": ClassifierSuite(Slicer(4, epochs=2))}
    runs = [cross_validate(data, splits, suites, tmp_path / str(n), n_jobs=n) for n in (1, 2)]
    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        runs.append(
            cross_validate(
                data, splits, suites, tmp_path / "dask", scheduler=cluster.scheduler_address
            )
        )
    for run in runs[1:]:
        pd.testing.assert_frame_equal(metrics.score_folds(run), metrics.score_folds(runs[0]))
        for fold, serial in zip(run, runs[0], strict=True):
            np.testing.assert_array_equal(fold["codes"], serial["codes"])


def test_only_what_is_missing_runs(data, splits, tmp_path):
    flat = data._replace(X=data.X.reshape(90, -1))

    def run_and_list_files(size, rows=flat, **options):
        cross_validate(rows, splits, {"kept": PCA(2), "varied": PCA(size)}, tmp_path, **options)
        return {path.name: path.stat().st_mtime_ns for path in tmp_path.iterdir()}

    first = run_and_list_files(3, only_folds=[1])
    with pytest.raises(InputError, match=r"missing \(kept: 0; varied: 0\)"):
        run_and_list_files(3, train=False)
    both = run_and_list_files(3)
    assert len(first) == 2 and len(both) == 4 and first.items() < both.items()
    assert run_and_list_files(3, train=False, n_jobs=1) == both
    assert len(changed := run_and_list_files(4)) == 6 and both.items() < changed.items()
    assert len(run_and_list_files(4, flat._replace(X=flat.X // 2))) == 10
    assert joblib.Parallel(2)(joblib.delayed(abs)(n) for n in (-1, -2)) == [1, 2]  # it is unharmed


def test_a_dead_worker_loses_no_finished_fold(data, splits, tmp_path):
    class Dies(BaseEstimator):
        def run_fold(self, data, split):
            __import__("os")._exit(1)

    with pytest.raises(InputError, match="Finished folds are kept"):
        cross_validate(
            data, splits[:1], {"pixels": ClassifierSuite(), "dies": Dies()}, tmp_path, n_jobs=1
        )
    assert (
        len(cross_validate(data, splits[:1], {"pixels": ClassifierSuite()}, tmp_path, train=False))
        == 1
    )


def test_worker_counts_and_fused_groups_fit_the_memory(data, splits):
    assert scheduling.count_workers(-1, get_free_memory() * 0.7) == 1
    with pytest.raises(InputError, match="GB of memory"):
        scheduling.count_workers(2, 1e15)
    specs = [EstimatorSpec(ClassifierSuite(Slicer(zeta=n / 10))) for n in range(25)]  # a sweep
    tasks = [Task("Slicer", n, splits[0], specs[n], None, None, "gpu") for n in range(25)]
    for side, gpu_count, gpu_memory, sizes in [
        (64, 1, 80e9, [25]),
        (64, 2, 80e9, [13, 12]),
        (512, 1, 80e9, [5] * 5),
        (512, 2, 80e9, [5, 4, 4, 4, 4, 4]),
        (512, 1, 1e9, [1] * 25),
    ]:
        images = data._replace(X=np.zeros((90, side, side), "uint8"))
        groups = scheduling.group_tasks(tasks, images, gpu_count, gpu_memory)
        assert list(map(len, groups)) == sizes
        assert sorted(task.number for group in groups for task in group) == list(range(25))


def test_two_mock_gpus_share_the_folds(data, tmp_path, monkeypatch):
    class ReportsGpu(Slicer):
        def run_fold(self, data, split):
            return {"gpu": np.array(__import__("os").environ["CUDA_VISIBLE_DEVICES"])}

    monkeypatch.setenv("SLICER_AE_JIT", "1")
    monkeypatch.setattr(executors, "get_gpu_ids", lambda device: ["90", "91"])
    monkeypatch.setattr(executors, "get_free_gpu_memory", lambda gpu_id: 8e9)
    splits = make_splits(data.y, folds=4, repeats=1)
    folds = cross_validate(data, splits, {"gpu": ReportsGpu()}, tmp_path, n_jobs=1)
    assert {fold["gpu"].item() for fold in folds} == {"90", "91"}


@pytest.mark.parametrize(
    ("cgroups", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("5:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_containers_limit_is_seen(tmp_path, cgroups, file):
    write_text(cgroups, tmp_path / "proc/self/cgroup")
    write_text("1234\n", tmp_path / "sys/fs/cgroup" / file)
    assert list(memory._read_memory_limits(tmp_path)) == [1234]


def test_slurms_limit_and_ulimit_are_seen(monkeypatch):
    script = "from slicer_ae.utils.memory import get_free_memory; print(get_free_memory())"
    command = ["sh", "-c", 'ulimit -v 1000000; exec "$0" -c "$1"', sys.executable, script]
    assert 0 < int(subprocess.check_output(command)) < 1.024e9
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "300")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert 300 * 2**20 < int(subprocess.check_output([sys.executable, "-c", script])) < 600 * 2**20
