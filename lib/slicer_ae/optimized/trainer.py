"""Trains and encodes with the optimized implementation, wherever `eligibility` allows it."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from .. import training
from ..backend import Tensor, allow_tensor_float, keras, ops
from ..custom_loss import CustomLossModel
from ..errors import DivergenceError
from ..training import History, Job
from ..utils.notices import notify
from . import backends, eligibility
from .batches import make_batches, round_up_to_bucket, upload_data
from .class_loss import describe_class_loss
from .device import Device, get_device
from .network import FusedForward
from .program import Program, State, read_state, write_state

Outcome = History | DivergenceError
MAX_CPU_PARAMETERS = 2_000_000
_CACHE_SIZE = 6
_programs: dict[Hashable, Any] = {}  # a least-recently-used cache, as tracing takes seconds


def train_job(job: Job) -> History:
    """Train `job.model` as `training.train` would, and return its history."""
    (outcome,) = train_jobs([job])
    if isinstance(outcome, DivergenceError):
        raise outcome
    return outcome


def train_jobs(jobs: list[Job]) -> list[Outcome]:
    """Train every job's model.

    On a GPU, the paper's networks are fused if they share a signature, `epochs` and `batch_size`.
    Returns, for each job, its history or the error with which it diverged.
    """
    device, outcomes = get_device(), dict[int, Outcome]()
    groups = defaultdict(list)
    with allow_tensor_float(device.precision != "float32"):
        for index, job in enumerate(jobs):
            try:
                signature = eligibility.get_job_signature(job)
                loss_hashes = describe_class_loss(
                    job.model, [job.batch_size if device.uses_xla else None]
                )
            except eligibility.IneligibleError as reason:
                outcomes[index] = _train_reference(job, device, reason)
            else:
                is_fusable = device.fuses_folds and eligibility.is_paper_model(job.model)
                settings = job.epochs, job.batch_size, None if is_fusable else index
                groups[signature, loss_hashes, settings].append(index)
        for (*signature_parts, _), indices in groups.items():
            results = _train_or_bisect([jobs[i] for i in indices], device, tuple(signature_parts))
            outcomes.update(zip(indices, results, strict=True))
    return [outcomes[index] for index in range(len(jobs))]


def _train_reference(job: Job, device: Device, reason: object) -> Outcome:
    """Train with `training.train`, through XLA if the device uses it and the model allows it."""
    notify(f"Training with the slower reference implementation, because {reason}.")
    initial_values = [(variable, variable.numpy()) for variable in job.model.variables]
    try:
        return training.train(job, jit_compile=device.uses_xla)
    except DivergenceError as error:
        return error
    except Exception as error:
        if not (device.uses_xla and backends.is_unsupported_by_xla(error)):
            raise
    for variable, value in initial_values:
        variable.assign(value)
    job.optimizer = type(job.optimizer).from_config(job.optimizer.get_config())
    return _train_without_xla(job, device)


def _train_without_xla(job: Job, device: Device) -> Outcome:
    return _train_reference(job, device._replace(kind="cpu"), "XLA cannot compile this model")


def _train_or_bisect(jobs: list[Job], device: Device, signature: Hashable) -> list[Outcome]:
    """Train `jobs` together or, if that diverges or exhausts memory, each half from the start.

    One fold's NaN reaches the other folds through the zeros of the block-diagonal kernels.
    """
    try:
        if device.kind == "gpu" and _is_small_dense_network(jobs[0]):
            with keras.device("cpu:0"):
                return list(_train_fused(jobs, device.get_cpu(), signature))
        return list(_train_fused(jobs, device, signature))
    except DivergenceError as error:
        if len(jobs) == 1:
            return [error]
    except eligibility.IneligibleError as reason:
        return [_train_reference(job, device, reason) for job in jobs]
    except Exception as error:
        if backends.is_unsupported_by_xla(error):
            return [_train_without_xla(job, device) for job in jobs]
        if len(jobs) == 1 or not backends.is_out_of_memory(error):
            raise
    halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
    return [outcome for half in halves for outcome in _train_or_bisect(half, device, signature)]


def _is_small_dense_network(job: Job) -> bool:
    """On a GPU, launching such a network's kernels takes longer than a CPU takes to run them."""
    return job.data[0].ndim == 2 and job.model.count_params() < MAX_CPU_PARAMETERS


def _list_row_counts(fold_rows: list[np.ndarray], batch_size: int) -> set[int]:
    """Return the sizes of all the batches into which `fold_rows` are divided."""
    counts = [(min(len(rows), batch_size), len(rows) % batch_size) for rows in fold_rows]
    return {count for pair in counts for count in pair if count}


def _train_fused(jobs: list[Job], device: Device, signature: Hashable) -> list[History]:
    data, offsets = upload_data(jobs, bucket=device.uses_xla)
    state, first = read_state([job.model for job in jobs]), jobs[0]
    rows = [np.arange(start, end) for start, end in zip(offsets, offsets[1:], strict=False)]
    train_rows, val_rows = rows[::2], rows[1::2]
    # A custom loss may compare a batch's rows, so its validation batches are the reference's.
    has_custom_loss = isinstance(first.model, CustomLossModel)
    row_size = first.data[0][0].size // (4 if device.gpu_names and not has_custom_loss else 1)
    val_batch_size = min(
        training.get_inference_batch_size(row_size), round_up_to_bucket(max(map(len, val_rows)))
    )
    row_counts: tuple[int, ...] = ()
    if has_custom_loss and device.uses_xla:  # XLA traces the loss for each batch size
        counts = _list_row_counts(train_rows, first.batch_size)
        row_counts = tuple(sorted(counts | _list_row_counts(val_rows, val_batch_size or 1)))
    key = signature, device, len(jobs), describe_class_loss(first.model, row_counts)
    program = _get_program(key, partial(Program, first, device, state, data, row_counts))
    program.model = first.model  # a later trace must not call an earlier estimator's loss

    def run_epoch(
        function: Any, state: State, fold_rows: list[np.ndarray], batch_size: int
    ) -> tuple[State, list[dict[str, float]]]:
        sums = 0
        for batches in make_batches(fold_rows, batch_size, program.pads_batches, device.uses_xla):
            state, call_sums = function(state, data, *batches, learning_rates)
            sums += ops.convert_to_numpy(call_sums).astype(float)
        means = sums / np.array([[len(rows)] for rows in fold_rows])
        return state, [dict(zip(program.term_names, row, strict=True)) for row in means.tolist()]

    histories, rngs = [History() for _ in jobs], [np.random.default_rng(job.seed) for job in jobs]
    best_states, active = {}, list(range(len(jobs)))
    for epoch in range(first.epochs):
        learning_rates = ops.array([[_get_learning_rate(job, epoch)] for job in jobs], "float32")
        shuffled = [r[rng.permutation(len(r))] for r, rng in zip(train_rows, rngs, strict=True)]
        state, train_terms = run_epoch(program.train, state, shuffled, first.batch_size)
        val_terms: list[dict[str, float]] = [{}] * len(jobs)
        if first.validation is not None:
            _, val_terms = run_epoch(program.validate, state, val_rows, val_batch_size)
        for fold in active:
            if histories[fold].add_epoch(train_terms[fold], val_terms[fold]):
                best_states[fold] = state._replace(momentum=None, velocity=None)
            jobs[fold].on_epoch()
        active = [f for f in active if histories[f].epochs_since_best < jobs[f].patience]
        if not active:
            break
    for fold, job in enumerate(jobs):
        write_state(best_states[fold], fold, job.model)
    return histories


def _get_learning_rate(job: Job, epoch: int) -> float:
    return job.schedule(epoch) if job.schedule else float(job.optimizer.learning_rate)


def encode(encoder: keras.Model, X: np.ndarray) -> np.ndarray:
    """Return `training.predict_in_batches(encoder, X)`, always computed in float32."""
    device = get_device()._replace(precision="float32")
    if not eligibility.is_paper_encoder(encoder):
        return training.predict_in_batches(encoder, X)
    try:
        signature = eligibility.get_model_signature(encoder)
    except eligibility.IneligibleError:
        return training.predict_in_batches(encoder, X)

    def forward(values: list[Tensor], x: Tensor) -> Tensor:
        by_id = {
            id(v): ops.expand_dims(a, 0) for v, a in zip(encoder.variables, values, strict=True)
        }
        return FusedForward(by_id, device).encode(encoder, x)[0]

    function = bind_weights(forward, encoder, signature, device)
    return training.predict_in_batches(function, X, X[0].size // (8 if device.gpu_names else 1))


def bind_weights(
    forward: Callable[[list[Tensor], Tensor], Tensor],
    network: keras.Model,
    signature: Hashable,
    device: Device,
) -> Callable[[Tensor], Tensor]:
    """Compile `forward(values, x)` once per `signature`, and bind the values of `network`."""
    specs = [keras.KerasTensor(v.shape, v.dtype) for v in network.variables]
    input_signature = specs, keras.KerasTensor(network.input_shape)
    compile_forward = partial(backends.compile_function, forward, device, input_signature)
    program = _get_program((signature, device), compile_forward)
    return partial(program, [ops.convert_to_tensor(v.value) for v in network.variables])


def _get_program(key: Hashable, build: Callable[[], Any]) -> Any:
    program = _programs[key] = _programs.pop(key, None) or build()
    for oldest in list(_programs)[:-_CACHE_SIZE]:
        _programs.pop(oldest, None)
    return program
