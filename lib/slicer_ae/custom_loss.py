"""The model that trains a `Slicer` subclass's own class loss."""

from collections.abc import Callable
from typing import Any

from .backend import Tensor, keras, ops
from .errors import InputError
from .models import AutoencoderModel, Outputs, SlicerModel, tracked


class CustomLossModel(SlicerModel):
    """Eq. 3 with another per-row error in Eq. 2: Eq. 1 + μ/2·wᵀw + ζ·Σ error.

    Parameters
    ----------
    *parts, **settings
        As for `SlicerModel`.
    compute_errors : callable
        Takes (signs, scores, codes), and returns one error for each row.
    """

    def __init__(self, *parts: Any, compute_errors: Callable[..., Tensor], **settings: Any) -> None:
        super().__init__(*parts, **settings)
        self.compute_errors = compute_errors
        self.lssvm.name = "class_loss"  # the tracker of the second term
        self.class_loss_variables: list[keras.Variable] = []

    def compute_class_loss(
        self, signs: Tensor, scores: Tensor, codes: Tensor, weights: Tensor
    ) -> Tensor:
        """Return μ/2·wᵀw + ζ·Σ weight·error for one batch."""
        errors = self.compute_errors(signs, scores, codes)
        if len(errors.shape) != 1:
            raise InputError(
                f"compute_class_errors must return one value per row, not the shape {errors.shape}."
            )
        # The zero term gives the head a gradient when the errors ignore it, or Keras would warn.
        total = ops.sum(weights * errors) + 0 * ops.sum(scores)
        return self.mu / 2 * ops.sum(ops.square(self.head.kernel)) + self.zeta * total

    def compute_loss(
        self, x: Tensor, y: Tensor, y_pred: Outputs, sample_weight: Tensor, training: bool = True
    ) -> Tensor:
        """Return the loss of a batch, and add its two terms to the history."""
        weights = 1.0 if sample_weight is None else sample_weight
        if not training:  # as in a training batch, however the validation rows are batched
            weights *= self.batch_size / ops.cast(ops.shape(x)[0], self.compute_dtype)
        class_loss = self.compute_class_loss(y, y_pred["scores"], y_pred["code"], weights)
        reconstruction = AutoencoderModel.compute_loss(self, x, y, y_pred, None)
        return reconstruction + tracked(self.lssvm, class_loss, x)

    def get_loss_input_widths(self) -> list[int]:
        """Return the column counts of the signs, the scores and the codes."""
        return [self.head.units, self.head.units, self.head.kernel.shape[0]]

    def track_loss_variables(self) -> None:
        """Make every `keras.Variable` that the class loss reads a weight of this model.

        A variable that outlives a fit, such as a global one, is reset to its first value.
        Otherwise one fold would start from what another had learned from its test rows.
        """
        shapes = [(self.batch_size, n) for n in self.get_loss_input_widths()]
        arguments = [*map(ops.ones, shapes), 1.0]
        try:
            with _ReadRecorder() as recorder:
                self.compute_class_loss(*arguments)
        except ValueError:  # a variable that is created on first use needs an ordinary call
            self.compute_class_loss(*arguments)
            with _ReadRecorder() as recorder:
                self.compute_class_loss(*arguments)
        own_ids = {id(variable) for variable in self.variables}
        for variable in recorder.variables.values():
            if id(variable) not in own_ids:
                variable.assign(vars(variable).setdefault("first_value", variable.numpy()))
            self.class_loss_variables.append(variable)


class _ReadRecorder(keras.StatelessScope):
    """Records the variables that are read in its block, and discards any assignment to them."""

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[int, keras.Variable] = {}

    def get_current_value(self, variable: keras.Variable) -> Tensor:
        self.variables[id(variable)] = variable
        return super().get_current_value(variable)
