"""Benchmarks of training on synthetic phantoms. The plain implementation is `tests/plain.py`.

On both sides, the time of a step is the median epoch's time divided by its number of steps.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from measuring import run_case, time_call
from slicer_ae import Autoencoder, Slicer, load_images
from slicer_ae.evaluation.classifiers import ClassifierSuite, make_paper_classifiers
from slicer_ae.evaluation.fold import Data
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.evaluation.store import cross_validate
from slicer_ae.optimized.device import get_device

EPOCHS = 6  # the first includes tracing, and is not timed


def count_steps(size):
    """Return COVIDGR's 77 steps per epoch, or fewer where that would be too slow on a CPU."""
    return 8 if size > 128 and not get_device().gpu_names else 77


def make_images(size):
    """Return 852 different images, as many as COVIDGR has, and their labels."""
    xrays = load_images("phantoms", size)
    X = np.concatenate([xrays.X, xrays.X[:, :, ::-1], xrays.X[:, ::-1]])[:852]
    return X, np.resize(xrays.y == "P", 852).astype(int)


def build_plain_model(size, zeta=0.1, class_loss="mse"):
    """Return Figure 3 in stock layers, compiled with Keras's defaults, and its encoder."""
    import keras
    import plain

    cpu_info = Path("/proc/cpuinfo")
    would_crash = cpu_info.exists() and "avx512" in cpu_info.read_text() and uses_onednn()
    network = plain.network(size, split_shortcut=would_crash)
    model = keras.Model(network.input, network.outputs[:2])
    model.compile("adam", ["binary_crossentropy", class_loss], [1, zeta / 2 * 8])
    return model, keras.Model(network.input, network.outputs[2])


def make_plain_inputs(X, y):
    return (x := X[..., None] / np.float32(255)), (x, 2.0 * y - 1)


def fit_plain(size, X, y, epochs, validation, **options):
    """Run Keras's default `fit`, with no augmentation, and return the encoder."""
    model, encoder = build_plain_model(size, **options)
    validation = make_plain_inputs(*validation)
    model.fit(*make_plain_inputs(X, y), 8, epochs, 0, validation_data=validation)
    return encoder


def uses_onednn():
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and not get_device().uses_xla


def record_epoch_times(job):
    """Return a list to which the end of each of the job's epochs will be appended."""
    end_times = []
    job.on_epoch = lambda: end_times.append(perf_counter())
    return end_times


def time_steps(size, fold_count=1):
    """Return the seconds of a plain step, and each fold's share of a step of `fold_count` folds.

    One plain epoch runs after each of ours, so that a drift in speed affects both.
    """
    from slicer_ae.backend import keras
    from slicer_ae.optimized.trainer import train_jobs

    X, y = (part[: 8 * count_steps(size)] for part in make_images(size))
    models = [Slicer(epochs=EPOCHS, random_state=seed) for seed in range(fold_count)]
    jobs = [model.prepare_fit(X, y, X_val=X[:0], y_val=y[:0]).job for model in models]
    (plain_model, _), plain_inputs = build_plain_model(size), make_plain_inputs(X, y)
    times = []  # for each epoch: our end, the plain start, the plain end and our next start

    def record_time(*_):
        times.append(perf_counter())

    def run_plain_epoch():
        record_time()
        clock = keras.callbacks.LambdaCallback(on_epoch_begin=record_time, on_epoch_end=record_time)
        plain_model.fit(*plain_inputs, 8, 1, 0, [clock])
        record_time()

    jobs[-1].on_epoch, first_end_times = run_plain_epoch, record_epoch_times(jobs[0])
    if fold_count == 1:
        jobs[0].on_epoch = run_plain_epoch
    train_jobs(jobs)
    assert fold_count == 1 or first_end_times[-1] > times[0], "the folds were not fused"
    durations = np.diff(times) / count_steps(size)
    return np.median(durations[5::4]), np.median(durations[3::4]) / fold_count


class TimedSlicer(Slicer):
    """Returns the median time of an epoch from a worker, with and without validation."""

    def run_fold(self, data, split):
        seconds = {"with": [], "without": []}
        for name in [*seconds] * 2:  # alternating, so that a drift in speed affects both
            rows = split.val if name == "with" else split.val[:0]
            X, y = data.X[split.train], data.y[split.train]
            job = self.prepare_fit(X, y, X_val=data.X[rows], y_val=data.y[rows]).job
            end_times = record_epoch_times(job)
            self.train_model(job)
            seconds[name] += list(np.diff(end_times))
        return {name: np.median(values) for name, values in seconds.items()}


def time_epochs_in_workers(size):
    """Return an epoch's seconds with and without validation, in COVIDGR's proportion of rows."""
    X, y = make_images(size)
    split, step_count = make_splits(y)[0], count_steps(size)
    val_count = round(len(split.val) * step_count / 77)
    split = split._replace(train=split.train[: 8 * step_count], val=split.val[:val_count])
    with TemporaryDirectory() as store:
        splits, estimators = [split, split._replace(seed=1)], {"timed": TimedSlicer(epochs=4)}
        folds = cross_validate(Data(X, y), splits, estimators, store, cache_key="1", n_jobs=2)
    return [np.mean([fold[name] for fold in folds]) for name in ("with", "without")]


def run_classifiers(features, y, split):
    for classifier in make_paper_classifiers().values():
        classifier.fit(features[split.train], y[split.train]).predict(features[split.test])


def time_plain_folds(size):
    """Time five whole folds, from importing Keras to the last prediction."""
    (X, y), start = make_images(size), perf_counter()
    for split in make_splits(y, repeats=1):
        run_classifiers(X.reshape(len(X), -1) / np.float32(255), y, split)
        for zeta in (0, 0.1):
            validation = X[split.val], y[split.val]
            encoder = fit_plain(size, X[split.train], y[split.train], 50, validation, zeta=zeta)
            run_classifiers(encoder.predict(X[..., None] / np.float32(255), verbose=0), y, split)
    return perf_counter() - start


def time_folds(size):
    X, y = make_images(size)
    learners = {"Original": None, "Autoencoder": Autoencoder(), "Slicer": Slicer()}
    suites = {name: ClassifierSuite(learner) for name, learner in learners.items()}
    with TemporaryDirectory() as store:
        return time_call(cross_validate, Data(X, y), make_splits(y, repeats=1), suites, store)


if __name__ == "__main__":
    run_case(globals())
