"""The functions that workers run: one whole fold, or the networks of several folds on a GPU."""

import json
import os
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from ..errors import DivergenceError, InputError
from ..optimized.device import get_device
from ..utils.files import atomic_write
from ..utils.notices import collect_notices
from ..utils.progress import write_progress_to
from . import fold
from .cache_key import EstimatorSpec
from .classifiers import ClassifierSuite, PrecomputedFeatures
from .fold import Arrays, Data
from .splits import Split

FORMAT = 1
SINGLE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}


class Task(NamedTuple):
    """One estimator to run on one split."""

    name: str
    number: int
    split: Split
    spec: EstimatorSpec
    data_path: Path  # every worker maps this file into memory
    output_path: Path
    device_key: str = ""  # empty if the estimator trains no network
    variant: str = ""  # the same for all folds of one estimator, data set and list of splits

    @property
    def progress_path(self) -> Path:
        """The file to which the worker writes the finished fraction of its epochs."""
        return self.data_path.with_name(f"{self.output_path.stem}.progress")


class TaskResult(NamedTuple):
    """What a worker reports. `outputs` holds a GPU's results until a CPU worker finishes them."""

    outputs: Arrays | None = None
    seconds: float = 0
    trained_on: str = ""
    notices: tuple[str, ...] = ()
    error: DivergenceError | None = None


def get_feature_learner(estimator: Any) -> Any:
    """Return the part of `estimator` that trains on a GPU: all of it, or a suite's features."""
    has_features = type(estimator) is ClassifierSuite and estimator.features is not None
    return estimator.features if has_features else estimator


def supports_fusing(learner: Any) -> bool:
    """Return whether `learner` can be fitted by `prepare_fit`, with its job in a shared list."""
    return getattr(learner, "supports_fusing", False) and not hasattr(learner, "run_fold")


def train_networks(tasks: list[Task]) -> list[TaskResult]:
    """Run everything but the classifiers. Several tasks must all support fusing."""
    data, start, trained_on = (
        _load_data(tasks[0].data_path),
        perf_counter(),
        _check_device(tasks[0]),
    )
    with collect_notices() as notices, tasks[0].spec.deserialize() as estimator:
        if len(tasks) > 1:
            outcomes = _fit_fused(tasks, data)
        else:
            outcomes = [_try_fold(get_feature_learner(estimator), data, tasks[0])]
    result = TaskResult(None, (perf_counter() - start) / len(tasks), trained_on, tuple(notices))
    return [
        result._replace(outputs=each) if isinstance(each, dict) else result._replace(error=each)
        for each in outcomes
    ]


def _fit_fused(tasks: list[Task], data: Data) -> list[Arrays | DivergenceError]:
    from ..optimized.trainer import train_jobs

    models, fits = [], []
    # Loading a user's class redefines it, so all are loaded before any model refers to one.
    learners = [get_feature_learner(task.spec.load_estimator()) for task in tasks]
    for task, learner in zip(tasks, learners, strict=True):
        models.append(model := fold.clone_with_seed(learner, task.split.seed))
        arguments, options = fold.select_fit_arguments(model, data, task.split)
        with write_progress_to(task.progress_path):
            fits.append(model.prepare_fit(*arguments, **options))
    outcomes: list[Arrays | DivergenceError] = []
    histories = train_jobs([fit.job for fit in fits])
    for task, model, fit, history in zip(tasks, models, fits, histories, strict=True):
        if isinstance(history, DivergenceError):
            outcomes.append(history)
        else:
            fit.finish(history)
            outcomes.append(fold.collect_outputs(model, data, task.split))
    return outcomes


def _try_fold(estimator: Any, data: Data, task: Task) -> Arrays | DivergenceError:
    try:
        with write_progress_to(task.progress_path):
            return fold.run_fold(estimator, data, task.split)
    except DivergenceError as error:
        return error
    except Exception as error:
        error.add_note(f"This happened in fold {task.number} of {task.name}.")
        raise


def run_task(task: Task, trained: TaskResult | None = None) -> TaskResult:
    """Run a fold on one thread, or finish one that a GPU has `trained`, and write its file."""
    os.environ.update(SINGLE_THREAD)
    data, start, split = _load_data(task.data_path), perf_counter(), task.split
    trained_on = trained.trained_on if trained else task.device_key and _check_device(task)
    with collect_notices() as notices, task.spec.deserialize() as estimator, threadpool_limits(1):
        if trained and trained.outputs is not None:
            features = PrecomputedFeatures(trained.outputs)
            is_suite = get_feature_learner(estimator) is not estimator
            estimator = ClassifierSuite(features) if is_suite else features
        outcome = _try_fold(estimator, data, task)
    result = TaskResult(notices=(*notices, *(trained.notices if trained else ())))
    if isinstance(outcome, DivergenceError):
        return result._replace(error=outcome)
    settings = {
        "format": FORMAT,
        "name": task.name,
        "number": task.number,
        "variant": task.variant,
        "repeat": split.repeat,
        "seed": split.seed,
        "estimator": task.spec.text,
        "shape": data.X.shape,
        "backend": task.device_key.partition("-")[0],
        "trained_on": trained_on,
        "seconds": round(perf_counter() - start + (trained.seconds if trained else 0), 2),
    }
    arrays = outcome | {"y": data.y, "train": split.train, "val": split.val, "test": split.test}
    unpickled: dict[str, Any] = {
        name: np.array(array.tolist()) if array.dtype == object else array
        for name, array in arrays.items()
    }
    with atomic_write(task.output_path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, settings=json.dumps(settings), **unpickled)
    return result


def _check_device(task: Task) -> str:
    """Return a description of this worker's device, which must be the task's."""
    if (device := get_device()).key != task.device_key:
        raise InputError(
            f"This run is for {task.device_key}, but a worker has {device.key}. "
            "Give all workers the same backend, kind of device and precision."
        )
    # Unpickling a user's class could import Keras first, with TensorFlow's start-up messages.
    import_module("..backend", __package__)
    return str(device)


@lru_cache(maxsize=1)
def _load_data(path: Path) -> Data:
    return joblib.load(path, mmap_mode="r")
