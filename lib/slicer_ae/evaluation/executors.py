"""Runs tasks in single-threaded processes, in one process for each GPU, or on Dask.

With one thread per worker, `n_jobs` never changes a score. The pools are loky's, whose workers do
not import the user's script, so that it needs no `__main__` guard.
"""

import multiprocessing.resource_tracker
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any
from unittest.mock import patch

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ..errors import InputError
from ..optimized.device import Device, get_device, get_free_gpu_memory, get_gpu_ids
from ..utils.memory import get_free_memory
from ..utils.private_api import increase_loky_leak_threshold
from ..utils.processes import defer_interrupt, exit_with_parent
from .fold import Data
from .scheduling import count_workers, estimate_worker_memory, group_tasks
from .tasks import SINGLE_THREAD, Task, TaskResult, run_task, train_networks

Results = Generator[tuple[Task, TaskResult]]
# Without the last two, JAX prints a traceback when it finds its GPU hidden.
_CPU_ONLY = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "SLICER_AE_PRECISION": "",
    "JAX_PLATFORMS": "cpu",
    "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
}
IDLE_TIMEOUT_SECONDS = 60  # an idle worker then exits, which frees its memory
_pools: dict[str, tuple[str | None, ProcessPoolExecutor]] = {}  # (key, pool), by "cpu" or GPU id
_gpu_memory: dict[str, float] = {}


def get_worker_device(scheduler: str | None) -> Device:
    """Return the device of the local workers, or of those at a Dask `scheduler` address."""
    if not scheduler:
        return get_device()
    with _connect_to_dask(scheduler) as client:
        return client.submit(get_device, pure=False).result()


def run_tasks(tasks: Sequence[Task], data: Data, *, n_jobs: int, scheduler: str | None) -> Results:
    """Yield each task with its result, as it finishes. Closing the generator stops the workers."""
    for spec in {task.spec for task in tasks}:
        spec.serialize()
    return _run_on_dask(tasks, scheduler) if scheduler else _run_locally(tasks, data, n_jobs)


def _run_locally(tasks: Sequence[Task], data: Data, n_jobs: int) -> Results:
    device = get_device() if any(task.device_key for task in tasks) else None
    environment = {"KERAS_BACKEND": device.backend} if device else {}
    memory = estimate_worker_memory(data, {id(t.spec): t.spec.estimator for t in tasks}.values())
    worker_count = count_workers(min(n_jobs, len(tasks)), memory)
    library_hashes = tasks[0].spec.library_hashes
    cpu_environment = environment | _CPU_ONLY | SINGLE_THREAD
    cpu_pool = _get_pool("cpu", worker_count, cpu_environment, library_hashes)
    gpu_key = device.key if device and device.kind != "cpu" else None
    cpu_queue = deque[Any]((task,) for task in tasks if task.device_key != gpu_key)
    gpu_queue, gpu_pools = deque[list[Task]](), []
    if device and (gpu_tasks := [task for task in tasks if task.device_key == gpu_key]):
        gpu_ids = get_gpu_ids(device)
        gpu_memory = min(map(_get_usable_gpu_memory, gpu_ids), default=get_free_memory() / 2)
        gpu_queue += group_tasks(gpu_tasks, data, len(gpu_ids) or 1, gpu_memory, device.fuses_folds)
        for gpu_id in (gpu_ids or ["-1"])[: len(gpu_queue)]:
            gpu_environment = environment | {"CUDA_VISIBLE_DEVICES": gpu_id}
            gpu_pools.append(_get_pool(gpu_id, 1, gpu_environment, library_hashes))

    running: dict[Future[Any], tuple[Any, Any]] = {}  # future: (pool, its task or group)

    def submit(pool: ProcessPoolExecutor, function: Any, *arguments: Any) -> None:
        with defer_interrupt():  # `_stop_pools` must know every future
            running[pool.submit(function, *arguments)] = pool, arguments[0]

    try:
        while running or cpu_queue or gpu_queue:
            # Tasks wait in our queues, not in a pool's: see `_stop_pools`.
            busy = [pool for pool, _ in running.values()]
            for pool in gpu_pools:
                if gpu_queue and pool not in busy:
                    submit(pool, train_networks, gpu_queue.popleft())
            for _ in range(min(len(cpu_queue), worker_count - busy.count(cpu_pool))):
                submit(cpu_pool, run_task, *cpu_queue.popleft())
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool, submitted = running.pop(future)
                if pool is cpu_pool:
                    yield submitted, future.result()
                    continue
                for task, result in zip(submitted, future.result(), strict=True):
                    if result.error:
                        yield task, result
                    else:  # first, so that no trained network waits behind the pixel baselines
                        cpu_queue.appendleft((task, result))
    except BaseException as error:
        _stop_pools([_pools.pop(name)[1] for name in list(_pools)], running)
        if isinstance(error, BrokenProcessPool):
            raise InputError(
                "A worker stopped, perhaps for lack of memory. Finished folds are kept: "
                "run again to continue, with a lower n_jobs if it recurs."
            ) from None
        raise


def _get_usable_gpu_memory(gpu_id: str) -> float:
    """Return a GPU's free bytes, as they were before this process's worker took some of them."""
    if gpu_id not in _pools or gpu_id not in _gpu_memory:
        _gpu_memory[gpu_id] = get_free_gpu_memory(gpu_id)
    return _gpu_memory[gpu_id]


def _get_pool(
    name: str, worker_count: int, environment: dict[str, str], library_hashes: dict[str, str]
) -> ProcessPoolExecutor:
    """Reuse the pool `name`, with its compiled programs, unless its code or context is outdated.

    `joblib.Parallel` would run a single job in this process, with this process's threads.
    """
    context = os.environ | environment, os.getcwd(), sys.path
    key = joblib.hash([worker_count, library_hashes, context])
    if name in _pools and _pools[name][0] != key:
        _stop_pools([_pools.pop(name)[1]], ())
    if name not in _pools:
        # Otherwise a random.py in the working directory would shadow the standard library's.
        safe_path = {"PYTHONSAFEPATH": "1"}
        options: dict[str, Any] = {"initializer": _initialize_worker, "initargs": (os.getpid(),)}
        options |= {"timeout": IDLE_TIMEOUT_SECONDS, "env": environment | safe_path}
        with patch.dict(os.environ, safe_path):  # for the resource trackers' processes
            multiprocessing.resource_tracker.ensure_running()
            _pools[name] = key, ProcessPoolExecutor(worker_count, **options)
    return _pools[name][1]


def _stop_pools(pools: Iterable[ProcessPoolExecutor], futures: Iterable[Future[Any]]) -> None:
    """Kill the workers. loky prints a KeyError if it has a task that it has not yet dispatched."""
    deadline = time.monotonic() + 5
    while not all(f.running() or f.done() for f in futures) and time.monotonic() < deadline:
        time.sleep(0.005)
    for pool in pools:
        pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    """Leave SIGINT to the parent, and exit when the parent does."""
    increase_loky_leak_threshold()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent_pid)


def _connect_to_dask(scheduler: str) -> Any:
    try:
        from distributed import Client

        return Client(scheduler, timeout=10)
    except ImportError as error:
        raise InputError(
            'scheduler needs Dask. In the checkout: pip install -c constraints.txt -e ".[dask]"'
        ) from error
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}.") from error


def _run_on_dask(tasks: Sequence[Task], scheduler: str) -> Results:
    with _connect_to_dask(scheduler) as client:
        from distributed import as_completed

        futures = {client.submit(_call, _Opaque(task), pure=False): task for task in tasks}
        for future in as_completed(futures):
            yield futures[future], future.result()


class _Opaque:
    """Hides a task from Dask, which would look for its own keys and calls inside any tuple."""

    def __init__(self, task: Task) -> None:
        self.task = task


def _call(argument: _Opaque) -> TaskResult:
    return run_task(argument.task)
