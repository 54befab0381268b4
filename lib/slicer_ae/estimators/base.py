"""The estimators' base classes: parameter validation, and a Keras model's life cycle."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_origin

import numpy as np
import pandas as pd
from pydantic import Field, TypeAdapter, ValidationError
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ..errors import InputError, format_list
from ..optimized.device import get_device
from ..utils.progress import is_in_notebook, make_epoch_callback, make_progress_bar
from . import serialization
from .validation import convert_frame, validate_constructor

if TYPE_CHECKING:
    from ..training import History, Job

Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Flag = Annotated[bool, Field()]


class PendingFit(NamedTuple):
    """A fit whose network is still to be trained.

    Attributes
    ----------
    job : training.Job
        The model and its data.
    finish : callable
        Takes the job's `History`, and completes the estimator's fit.
    """

    job: "Job"
    finish: Callable[["History"], None]


class Saveable(BaseEstimator):
    """An estimator that can be written to a file without pickle."""

    def save(self, path: str | Path) -> None:
        """Write the fitted estimator to one file, which `slicer_ae.load` opens.

        Parameters
        ----------
        path : path
            The file to write.
        """
        check_is_fitted(self)
        serialization.save(self, path)


@dataclasses.dataclass(eq=False, repr=False)
class Network(TransformerMixin, Saveable):
    """An estimator around a Keras model. Subclasses override `build_*` and `train_model`.

    Those methods import Keras themselves, so that importing an estimator stays fast.
    """

    uses_keras = True

    def build_optimizer(self) -> Any:
        """Create the optimizer.

        Returns
        -------
        keras.optimizers.Optimizer
            Adam, with `learning_rate` and any `weight_decay`.
        """
        from ..backend import keras

        decay = getattr(self, "weight_decay", 0) or None
        return keras.optimizers.Adam(float(self.learning_rate), weight_decay=decay)

    def train_model(self, job: "Job") -> "History":
        """Train as `training.train` does, with the optimized implementation if it applies.

        Parameters
        ----------
        job : training.Job
            The model, its optimizer and its data.

        Returns
        -------
        training.History
            The loss terms of each epoch.
        """
        from ..optimized.trainer import train_job

        return train_job(job)

    @cached_property
    def model_(self) -> Any:
        """The trained Keras model, with its `encoder` and `decoder`."""
        if "weights_" not in vars(self):
            fitted = self.__sklearn_is_fitted__()
            raise AttributeError("it has no single model_" if fitted else "fit it to get a model_")
        get_device()  # hides any GPU that the backend cannot use
        from ..training import seed_scope

        with seed_scope(0):
            model = self._assemble_model()
        model.set_weights([np.asarray(weight) for weight in self.weights_])
        return model

    def transform(self, X: Any) -> np.ndarray:
        """Encode each row.

        Parameters
        ----------
        X : array-like
            Images or a table, as in `fit`.

        Returns
        -------
        array of shape (n_samples, n_components)
            The codes.
        """
        return self._encode(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the components of the code.

        Parameters
        ----------
        input_features : ignored
            Present for compatibility with scikit-learn.

        Returns
        -------
        array of str
            The lower-case class name followed by each component's index.
        """
        check_is_fitted(self)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{n}" for n in range(self.n_components_)], dtype=object)

    def to_keras(self) -> Any:
        """Export the encoder in stock Keras layers.

        Returns
        -------
        keras.Model
            A copy that takes what `transform` takes, and loads without this library.
        """
        from .export import export_encoder

        check_is_fitted(self)
        return export_encoder(self.model_.encoder, self.columns_, getattr(self, "input_shape_", ()))

    def _assemble_model(self) -> Any:
        raise NotImplementedError

    def _preprocess_inputs(self, X: Any) -> np.ndarray:
        """Validate `X`, and return the array that the network takes."""
        raise NotImplementedError

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        from ..optimized import trainer

        return trainer.encode(self.model_.encoder, self._preprocess_inputs(X))

    def _start_fit(self) -> int:
        """Validate the parameters, delete any earlier fit, and return this fit's seed."""
        for field in dataclasses.fields(self):
            if get_origin(field.type) is Annotated:
                _validate_parameter(field.name, getattr(self, field.name), field.type)
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _create_fit(self, data: Any, validation: Any, seed: int, **options: Any) -> PendingFit:
        """Build the model and its training job. `options` are those of `training.Job`."""
        get_device()  # reports unsupported Keras settings before they cause an obscure error
        from ..training import Job, seed_scope

        with seed_scope(seed):
            parts = self._assemble_model(), self.build_optimizer()
        job = Job(*parts, data, validation, seed=seed, batch_size=self.batch_size, **options)
        job.on_epoch = make_epoch_callback(job.epochs)

        def finish(history: "History") -> None:
            self.history_, self.best_epoch_ = history.terms, history.best_epoch
            self.model_, self.weights_ = job.model, job.model.get_weights()
            self.n_components_ = job.model.encoder.output_shape[1]

        return PendingFit(job, finish)

    def _run_fit(self, fit: PendingFit) -> None:
        with ExitStack() as stack:
            if is_in_notebook():  # a script or a worker stays silent
                name = type(self).__name__
                bar = make_progress_bar(total=fit.job.epochs, desc=name, unit="epoch")
                fit.job.on_epoch = stack.enter_context(bar).update
            history = self.train_model(fit.job)
        fit.finish(history)

    def _train(self, data: Any, validation: Any, seed: int, **options: Any) -> None:
        self._run_fit(self._create_fit(data, validation, seed, **options))

    def _check_table(self, X: Any, reset: bool) -> pd.DataFrame:
        """Validate a table. A data frame's columns are matched by name, and an array's by order."""
        if not isinstance(X := convert_frame(X), pd.DataFrame):
            return pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan"))
        if X.empty:
            raise InputError(f"X is empty: it has {len(X)} rows and {X.shape[1]} columns.")
        if not reset and hasattr(self, "feature_names_in_"):
            if absent := [name for name in self.feature_names_in_ if name not in X]:
                raise InputError(f"X lacks {format_list(absent)}, which the model was fitted on.")
            X = X[self.feature_names_in_]
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def __sklearn_clone__(self) -> Any:
        validate_constructor(self)
        return super().__sklearn_clone__()

    def __sklearn_is_fitted__(self) -> bool:
        return "history_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:  # it may have been changed since the fit
            state["weights_"] = state.pop("model_").get_weights()
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _validate_parameter(name: str, value: Any, annotation: Any) -> None:
    plain = value.item() if isinstance(value, np.generic) else value
    try:
        TypeAdapter(annotation).validate_python(plain, strict=True)
    except ValidationError as error:
        raise InputError(f"{name} cannot be {value!r}. {error.errors()[0]['msg']}.") from None
