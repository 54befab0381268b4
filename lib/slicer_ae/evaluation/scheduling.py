"""How many workers the memory allows, and which folds a GPU trains together."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import joblib

from ..data.cells import IMAGE
from ..optimized.device import Device, get_max_fused_folds
from ..utils.memory import estimate_training_memory, get_free_memory, require_memory
from .cache_key import EstimatorSpec
from .classifiers import ClassifierSuite
from .fold import Data
from .tasks import Task, get_feature_learner, supports_fusing

MAX_CPU_COLUMNS = 5_000
_PER_FOLD_PARAMETERS = {"mu", "zeta", "learning_rate", "random_state"}


def estimate_worker_memory(data: Data, estimators: Iterable[Any]) -> float:
    """Return the bytes that the most demanding of `estimators` may need for one fold."""
    row_count, value_count = len(data.y), data.X.size
    needs = [0.7e9 + 40 * value_count if data.X.ndim == 2 else 0.7e9]
    for estimator in estimators:
        if (batch_size := _get_batch_size(estimator)) and data.X.ndim > 2:
            needs.append(estimate_training_memory(data.X.shape, batch_size))
        if isinstance(estimator, ClassifierSuite):  # a Gaussian process holds n × n matrices
            needs.append(0.7e9 + 50 * row_count**2 + 5 * value_count * (estimator.features is None))
    return max(needs)


def count_workers(n_jobs: int, worker_memory: float) -> int:
    """Resolve `n_jobs`, where −1 means one worker per core as far as memory allows."""
    if n_jobs < 0:
        memory_limit = int(get_free_memory() // worker_memory)
        n_jobs = max(1, min(joblib.cpu_count() + 1 + n_jobs, memory_limit))
    advice = "Lower n_jobs, image_size or batch_size."
    require_memory(n_jobs * worker_memory, f"Running {n_jobs} fold(s) at a time", advice)
    return n_jobs


def select_device(device: Device, spec: EstimatorSpec, data: Data) -> Device:
    """Return the CPU for the library's networks on a narrow table, and otherwise `device`.

    Those networks are so small that one on each core is faster than a queue for the GPU.
    """
    is_table = data.X.ndim == 2 and IMAGE not in getattr(data.X, "columns", ())
    is_small = is_table and data.X.shape[1] <= MAX_CPU_COLUMNS and not spec.user_code
    return device.get_cpu() if device.kind == "gpu" and is_small else device


def group_tasks(
    tasks: Sequence[Task], data: Data, gpu_count: int, gpu_memory: float, fuses_folds: bool = True
) -> list[list[Task]]:
    """Return groups of fusable tasks, of even sizes that fit `gpu_memory` and leave no GPU idle."""
    by_architecture = defaultdict(list)
    for index, task in enumerate(tasks):
        learner = get_feature_learner(task.spec.estimator)
        key: Any = index
        if fuses_folds and data.X.ndim > 2 and supports_fusing(learner):
            shared = {
                k: v for k, v in learner.get_params().items() if k not in _PER_FOLD_PARAMETERS
            }
            key = type(learner), repr(shared)
        by_architecture[key].append(task)
    groups, image_size = [], data.X[:1].size
    for members in by_architecture.values():
        step_memory = 500 * (_get_batch_size(members[0].spec.estimator) or 8) * image_size
        gpu_limit = (0.8 * gpu_memory - 2 * data.X.size) / step_memory
        host_limit = get_free_memory() / 2 / gpu_count / data.X.size  # each job copies its rows
        max_size = max(1, int(min(gpu_limit, host_limit, get_max_fused_folds(image_size))))
        group_count = min(len(members), gpu_count * math.ceil(len(members) / max_size / gpu_count))
        size, extra = divmod(len(members), group_count)
        starts = [n * size + min(n, extra) for n in range(group_count + 1)]
        groups += [members[start:end] for start, end in zip(starts, starts[1:], strict=False)]
    # In the order of the folds, so that an interrupted run has finished whole folds.
    return sorted(groups, key=lambda group: group[0].number)


def _get_batch_size(estimator: Any) -> int:
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    sizes = [v for k, v in parameters.items() if k.endswith("batch_size") and isinstance(v, int)]
    return max(sizes, default=0)
