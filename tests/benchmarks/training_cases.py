"""Benchmarks of training on synthetic phantoms. The plain implementation is `tests/plain.py`.

On both sides, the time of a step is the median epoch's time divided by its number of steps.
"""

import os
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from joblib import Parallel, delayed
from measuring import measure_interleaved, run_case, time_call
from slicer_ae import Slicer, compare_features, load_images
from slicer_ae.evaluation.classifiers import make_paper_classifiers
from slicer_ae.evaluation.splits import make_splits
from slicer_ae.evaluation.tasks import SINGLE_THREAD
from slicer_ae.optimized.device import get_device

EPOCHS = 6  # of a timed step; the first includes tracing, and is not timed
FOLD_EPOCHS = 5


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

    first_end_times = record_epoch_times(jobs[0])
    jobs[-1].on_epoch = run_plain_epoch
    train_jobs(jobs)
    assert fold_count == 1 or first_end_times[-1] > times[0], "the folds were not fused"
    durations = np.diff(times) / count_steps(size)
    return np.median(durations[5::4]), np.median(durations[3::4]) / fold_count


def time_reference_epochs():
    """Return the reference implementation's median epoch on 9 and on 10 images of 512 px."""
    from slicer_ae import training

    (X, y), runners = make_images(512), []
    for row_count in (9, 10):
        rows = np.linspace(0, 299, row_count).astype(int)
        job = Slicer().prepare_fit(X[rows], np.arange(row_count) % 2, X_val=X[:0], y_val=y[:0]).job
        job.model.compile(job.optimizer, jit_compile=False)
        run_epoch = training.make_epoch_runner(job.model, "train", job.data, job.batch_size)
        run_epoch(order := np.arange(row_count))  # it traces
        runners.append(partial(time_call, run_epoch, order))
    return measure_interleaved(*runners, round_count=7)


class HingeSlicer(Slicer):
    def compute_class_errors(self, signs, scores, codes):
        from slicer_ae.backend import ops

        return ops.sum(ops.relu(1 - signs * scores), axis=1)


def run_classifiers(features, y, split):
    for classifier in make_paper_classifiers().values():
        classifier.fit(features[split.train], y[split.train]).predict(features[split.test])


def run_plain_fold(X, y, split):
    train, validation = ((X[rows], y[rows]) for rows in (split.train, split.val))
    encoder = fit_plain(X.shape[1], *train, FOLD_EPOCHS, validation, class_loss="hinge")
    run_classifiers(encoder.predict(X[..., None] / np.float32(255), verbose=0), y, split)


def time_plain_folds():
    """Time five folds at 128 px, in two single-threaded processes, as the library runs them."""
    X, y = make_images(128)
    os.environ.update(SINGLE_THREAD)
    jobs = [delayed(run_plain_fold)(X, y, split) for split in make_splits(y, repeats=1)]
    return time_call(Parallel(n_jobs=2), jobs)


def time_folds(loss_name):
    slicer = {"stock": Slicer, "custom": HingeSlicer}[loss_name](epochs=FOLD_EPOCHS)
    return time_call(compare_features, {"it": slicer}, *make_images(128), repeats=1, n_jobs=2)


if __name__ == "__main__":
    run_case(globals())
