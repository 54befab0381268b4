"""An epoch of training or validation as one call to the device, for one fold or for several."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backend import Tensor, keras, ops
from ..training import Job
from . import backends
from .device import Device
from .eligibility import is_paper_model
from .network import FusedForward


class State(NamedTuple):
    """Everything that training changes. The first axis of each tensor is the fold."""

    weights: Tensor  # all trainable weights in one vector, so that Adam takes few operations
    non_trainable: list[Tensor]  # moving statistics, seeds, loss coefficients and frozen weights
    momentum: Tensor
    velocity: Tensor
    step_count: Tensor


def read_state(models: list[keras.Model]) -> State:
    """Stack the variables of `models`, with Adam's moments at zero."""

    def read_model(model: keras.Model) -> State:
        weights = np.concatenate([v.numpy().ravel() for v in model.trainable_variables])
        non_trainable = [v.numpy() for v in model.non_trainable_variables]
        return State(weights, non_trainable, 0 * weights, 0 * weights, np.zeros(1, "float32"))

    states = [read_model(model) for model in models]
    return keras.tree.map_structure(lambda *parts: ops.array(np.stack(parts)), *states)


def write_state(state: State, fold: int, model: keras.Model) -> None:
    """Assign the values that `state` holds for `fold` to the variables of `model`."""
    sizes = [math.prod(v.shape) for v in model.trainable_variables]
    values = np.split(ops.convert_to_numpy(state.weights)[fold], np.cumsum(sizes)[:-1])
    values += [ops.convert_to_numpy(value)[fold] for value in state.non_trainable]
    variables = model.trainable_variables + model.non_trainable_variables
    for variable, value in zip(variables, values, strict=True):
        variable.assign(np.reshape(value, variable.shape))


class Program:
    """Compiled, pure functions of a `State`, for all jobs with one graph signature.

    They are traced from the architecture of `job.model`; the weights come from `state`.

    Parameters
    ----------
    job : Job
        Any job with the signature.
    device : Device
        The device to compile for.
    state, data
        Examples of the arguments, for their shapes. `data` is (inputs, each row's index into
        `inputs`, targets).
    row_counts : tuple of int
        As in `FusedForward`.

    Attributes
    ----------
    train, validate : callable
        Each takes (state, data, rows, batch_count, learning_rates). `rows` has the shape (batches,
        folds, batch size), with −1 for padding, and only its first `batch_count` batches are run.
        Each returns the new state, and every loss term summed over each fold's rows.
    term_names : list of str
        The names of those loss terms.
    pads_batches : bool
        Whether `rows` may contain padding.
    """

    def __init__(
        self, job: Job, device: Device, state: State, data: Any, row_counts: tuple[Any, ...] = ()
    ) -> None:
        self.row_counts = row_counts
        self.model, self.adam, self.device = job.model, job.optimizer.get_config(), device
        self.is_fused = is_paper_model(job.model)
        self.pads_batches = self.is_fused and device.uses_xla
        self.term_names = ["loss", *(metric.name for metric in job.model.metrics)]
        self._update = self._apply_adam
        if self.is_fused:
            self._update = backends.compile_elementwise(self._apply_adam, device)  # type: ignore
        fold_count, spec = len(state.weights), keras.KerasTensor
        input_signature = (
            keras.tree.map_structure(lambda t: spec(t.shape, t.dtype), state),
            keras.tree.map_structure(lambda t: spec((None, *t.shape[1:]), t.dtype), data),
            spec((None, fold_count, None), "int32"),
            spec((), "int32"),
            spec((fold_count, 1)),
        )
        self.train, self.validate = (
            backends.compile_function(partial(self._run_epoch, training), device, input_signature)
            for training in (True, False)
        )

    def _run_epoch(
        self,
        training: bool,
        state: State,
        data: Any,
        rows: Tensor,
        batch_count: Tensor,
        learning_rates: Tensor,
    ) -> tuple[State, Tensor]:
        inputs, input_indices, targets = data

        def run_batch(index: Tensor, carry: tuple[State, Tensor]) -> tuple[State, Tensor]:
            (state, sums), batch_rows = carry, rows[index]
            mask = ops.cast(batch_rows >= 0, "float32")
            batch_rows = ops.maximum(batch_rows if self.is_fused else batch_rows[0], 0)
            take = partial(ops.take, indices=batch_rows, axis=0)
            x = ops.take(inputs, take(input_indices), axis=0)
            batch = x, *keras.tree.map_structure(take, targets)
            loss = partial(self._compute_loss, training, state.non_trainable, batch, mask)
            row_counts = ops.sum(mask, axis=1, keepdims=True)
            if not training:
                return state, sums + row_counts * loss(state.weights)[1][0]
            gradient, (terms, non_trainable) = backends.compute_gradient(loss, state.weights)
            updated = self._update(state._replace(non_trainable=[]), gradient, learning_rates)
            updated = updated._replace(non_trainable=non_trainable)
            if self.pads_batches:  # a fold with fewer batches than the others skips the update
                select = partial(_select_by_fold, row_counts > 0)
                updated = keras.tree.map_structure(select, updated, state)
            return updated, sums + row_counts * terms

        sums = ops.zeros((state.weights.shape[0], len(self.term_names)))
        return ops.fori_loop(0, batch_count, run_batch, (state, sums))

    def _compute_loss(
        self, training: bool, non_trainable: list[Tensor], batch: Any, mask: Tensor, weights: Tensor
    ) -> tuple[Tensor, tuple[Tensor, list[Tensor]]]:
        """Return the sum of the folds' losses, with each fold's terms and new `non_trainable`."""
        model, fold_count = self.model, weights.shape[0]
        trainable = model.trainable_variables
        parts = backends.split_columns(weights, [math.prod(v.shape) for v in trainable])
        fold_axis = (fold_count,) if self.is_fused else ()
        pairs = [
            (variable, ops.reshape(value, (*fold_axis, *variable.shape)))
            for variable, value in zip(
                trainable + model.non_trainable_variables, [*parts, *non_trainable], strict=True
            )
        ]
        if self.is_fused:
            values = {id(variable): value for variable, value in pairs}
            mask = mask if self.pads_batches else None
            forward = FusedForward(values, self.device, training, mask, self.row_counts)
            terms = forward.compute_losses(model, *batch)
            non_trainable = [values[id(v)] for v in model.non_trainable_variables]
        else:  # any other network runs as written, for one fold
            pairs += [(v, ops.zeros(v.shape, v.dtype)) for v in model.metrics_variables]
            x, y, row_weights = keras.utils.unpack_x_y_sample_weight(batch)
            with keras.StatelessScope(pairs) as scope:
                loss = model.compute_loss(x, y, model(x, training=training), row_weights, training)
                terms = {"loss": loss} | {metric.name: metric.result() for metric in model.metrics}
            non_trainable = [
                ops.expand_dims(scope.get_current_value(v), 0)
                for v in model.non_trainable_variables
            ]
        stacked = ops.stack([terms[name] for name in self.term_names], axis=-1)
        return ops.sum(terms["loss"]), (ops.reshape(stacked, (fold_count, -1)), non_trainable)

    def _apply_adam(self, state: State, gradient: Tensor, learning_rates: Tensor) -> State:
        beta_1, beta_2, decay = (self.adam[name] for name in ("beta_1", "beta_2", "weight_decay"))
        step_count = state.step_count + 1
        momentum = state.momentum + (gradient - state.momentum) * (1 - beta_1)
        velocity = state.velocity + (ops.square(gradient) - state.velocity) * (1 - beta_2)
        step_size = learning_rates * ops.sqrt(1 - beta_2**step_count) / (1 - beta_1**step_count)
        weights = state.weights * (1 - decay * learning_rates) if decay else state.weights
        weights -= step_size * momentum / (ops.sqrt(velocity) + self.adam["epsilon"])
        return State(weights, state.non_trainable, momentum, velocity, step_count)


def _select_by_fold(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return ops.where(
        ops.reshape(condition, (-1, *[1] * (len(if_true.shape) - 1))), if_true, if_false
    )
