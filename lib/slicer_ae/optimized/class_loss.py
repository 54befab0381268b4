"""A user's class loss inside a compiled program: its value for each fold, and its signature."""

from collections.abc import Sequence
from typing import Any

from ..backend import Tensor, keras, ops
from ..custom_loss import CustomLossModel
from ..errors import InputError
from . import backends
from .eligibility import IneligibleError


def describe_class_loss(model: Any, row_counts: Sequence[int | None]) -> tuple[str, ...]:
    """Return a hash of the graph of `model`'s custom loss and its gradient, for each batch size.

    The loss is traced anew on every call, which takes milliseconds. Whatever it reads, such as a
    field, a global or a file, becomes a constant of that graph. So equal hashes mean equal
    computations, and a program that is cached under them cannot be stale.
    """
    if not isinstance(model, CustomLossModel):
        return ()
    variables = list(model.class_loss_variables)
    trainable = [index for index, variable in enumerate(variables) if variable.trainable]

    def differentiate(signs: Tensor, scores: Tensor, codes: Tensor, values: list[Tensor]) -> Any:
        def compute_loss(inputs: list[Tensor]) -> tuple[Tensor, Any]:
            all_values = dict(enumerate(values)) | dict(zip(trainable, inputs[2:], strict=True))
            result = _call_loss(model, list(all_values.values()), signs, *inputs[:2], signs[:, 0])
            return result[0], result

        return backends.compute_gradient(
            compute_loss, [scores, codes, *(values[i] for i in trainable)]
        )

    widths = model.get_loss_input_widths()
    value_specs = [keras.KerasTensor(variable.shape, variable.dtype) for variable in variables]
    try:
        return tuple(
            backends.hash_graph(
                differentiate, [*(keras.KerasTensor((n, w)) for w in widths), value_specs]
            )
            for n in row_counts
        )
    except InputError:
        raise
    except (
        Exception
    ) as error:  # such as a Python `if` on a tensor, which only Keras's tracing allows
        raise IneligibleError(
            f"the class loss cannot be traced ({type(error).__name__})"
        ) from error


def compute_fold_losses(
    model: CustomLossModel,
    values: dict[int, Tensor],
    batch: Sequence[Tensor],
    mask: Tensor,
    row_counts: Sequence[Any],
) -> Tensor:
    """Return each fold's class loss, and write any state that it assigns back into `values`.

    Parameters
    ----------
    model : CustomLossModel
    values, mask, row_counts
        As in `FusedForward`.
    batch : sequence of tensors
        The signs, scores, codes and row weights, each with the leading axes (folds, batch).
    """
    variables, results = list(model.class_loss_variables), []
    for fold in range(batch[1].shape[0]):
        own_values, rows = [values[id(v)][fold] for v in variables], [part[fold] for part in batch]
        if mask is None:
            results.append(_call_loss(model, own_values, *rows))
        else:
            results.append(_call_unpadded(model, own_values, rows, ops.sum(mask[fold]), row_counts))
    for index, variable in enumerate(variables):
        if not variable.trainable:
            values[id(variable)] = ops.stack([new_values[index] for _, new_values in results])
    return ops.stack([loss for loss, _ in results])


def _call_loss(model: Any, values: list[Tensor], *rows: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the loss with `values` in the loss's variables, and their values afterwards."""
    variables = list(model.class_loss_variables)
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        loss = model.compute_class_loss(*rows)
    return loss, [scope.get_current_value(variable) for variable in variables]


def _call_unpadded(
    model: Any,
    values: list[Tensor],
    rows: list[Tensor],
    row_count: Tensor,
    row_counts: Sequence[int],
) -> Any:
    """Evaluate the loss for each possible number of real rows, and select the actual one.

    A loss that compares rows with each other must not see the padding, even at a weight of 0.
    """
    result = ops.zeros(()), values
    for count in (count for count in row_counts if count <= rows[0].shape[0]):
        is_actual = ops.equal(row_count, count)

        def select(if_actual: Tensor, otherwise: Tensor, is_actual: Tensor = is_actual) -> Tensor:
            return ops.where(is_actual, if_actual, otherwise)

        # A NaN gradient of an unused evaluation ends at this selection.
        inputs = [select(x, ops.stop_gradient(x)) for x in (*values, *(r[:count] for r in rows))]
        outputs = _call_loss(model, inputs[: len(values)], *inputs[len(values) :])
        result = keras.tree.map_structure(select, outputs, result)
    return result
