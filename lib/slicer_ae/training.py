"""Gradient descent in seeded batches, keeping the epoch with the lowest validation loss."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from .backend import Tensor, allow_tensor_float, keras, make_batch_step, ops
from .errors import DivergenceError
from .models import as_floats
from .utils.private_api import seed_scope

__all__ = ["History", "Job", "predict_in_batches", "seed_scope", "train"]


@dataclass
class Job:
    """A model and what to train it on: arrays of `(x[, y[, row weights]])`."""

    model: keras.Model
    optimizer: keras.optimizers.Optimizer
    data: Any
    validation: Any = None  # None keeps the last epoch
    _: KW_ONLY
    epochs: int
    batch_size: int
    seed: int  # of the batches' order
    patience: float = math.inf  # early stopping: the most epochs after the best one
    schedule: Callable[[int], float] | None = None  # epoch, from 0 → learning rate
    on_epoch: Callable[[], Any] = lambda: None


@dataclass
class History:
    """Each term of the loss by epoch, and the best epoch so far, counted from 1."""

    terms: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int = 0

    def add_epoch(self, train_terms: dict[str, float], val_terms: dict[str, float]) -> bool:
        """Record an epoch's loss terms, and return whether it is the best epoch so far."""
        for name, value in (train_terms | {f"val_{k}": v for k, v in val_terms.items()}).items():
            self.terms.setdefault(name, []).append(value)
            if not math.isfinite(value):
                raise DivergenceError(
                    f"Training diverged in epoch {len(self.terms[name])}: the loss is no longer a "
                    "finite number. Lower the learning rate or the weights of the loss terms."
                )
        losses = self.terms.get("val_loss")
        self.best_epoch = int(np.argmin(losses)) + 1 if losses else len(self.terms["loss"])
        return self.epochs_since_best == 0

    @property
    def epochs_since_best(self) -> int:
        """The number of epochs after the best one."""
        return len(self.terms["loss"]) - self.best_epoch


def train(job: Job, jit_compile: bool = False) -> History:
    """Trains `job.model`, and keeps its best epoch: our choice, as Slicer's paper does not say."""
    model, history, rng = job.model, History(), np.random.default_rng(job.seed)
    model.compile(job.optimizer, jit_compile=jit_compile)
    run_training = make_epoch_runner(model, "train", job.data, job.batch_size)
    if job.validation is not None:
        batch_size = get_inference_batch_size(job.data[0][0].size)
        run_validation = make_epoch_runner(model, "test", job.validation, batch_size)
    for epoch in range(job.epochs):
        if job.schedule:
            job.optimizer.learning_rate = job.schedule(epoch)
        train_terms, val_terms = run_training(rng.permutation(len(job.data[0]))), {}
        if job.validation is not None:
            val_terms = run_validation(np.arange(len(job.validation[0])))
        if history.add_epoch(train_terms, val_terms):
            best_weights = model.get_weights()
        job.on_epoch()
        if history.epochs_since_best >= job.patience:
            break
    job.optimizer.finalize_variable_values(model.trainable_weights)  # if it averages them
    if job.validation is not None:
        model.set_weights(best_weights)
    return history


def make_epoch_runner(
    model: keras.Model, kind: str, data: Any, batch_size: int
) -> Callable[[np.ndarray], dict[str, float]]:
    """Return a function that runs the "train" or "test" step on each batch of the given rows."""
    row_count = len(data[0])
    step = make_batch_step(model, kind, row_count < batch_size or row_count % batch_size == 0)

    def run_epoch(order: np.ndarray) -> dict[str, float]:
        means: dict[str, float] = {}  # of each term of the loss
        for rows in np.split(order, range(batch_size, row_count, batch_size)):
            batch = keras.tree.map_structure(lambda array, rows=rows: array[rows], data)
            for name, value in step(batch).items():
                means[name] = means.get(name, 0) + float(value) * len(rows) / row_count
        return means

    return run_epoch


def get_inference_batch_size(row_size: int) -> int:
    """Return at least 2, as oneDNN convolves a batch of one image 500 times more slowly."""
    return int(np.clip(2**18 // row_size, 2, 1024))


def predict_in_batches(
    network: Callable[[Tensor], Tensor], X: np.ndarray, row_size: int = 0
) -> np.ndarray:
    """Apply `network` in batches of one shape, so that no row's result depends on the others."""
    batch_size, parts = get_inference_batch_size(row_size or X[0].size), []
    for start in range(0, len(X), batch_size):
        rows = X[start : start + batch_size]
        batch = np.concatenate([rows, np.zeros((batch_size - len(rows), *X.shape[1:]), X.dtype)])
        with allow_tensor_float(False):
            parts.append(ops.convert_to_numpy(network(as_floats(batch)))[: len(rows)])
    return np.concatenate(parts)
