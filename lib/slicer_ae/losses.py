"""The losses, one function per equation. Slicer's Eq. 3 is in `models.SlicerModel`.

"The second paper" is the dual-loss autoencoder's, on long COVID. Slicer needs nothing of it.
"""

from .backend import Tensor, ops


def cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    """The mean binary cross-entropy, from logits."""
    return ops.mean(ops.binary_crossentropy(targets, logits, from_logits=True))


def image_loss(images: Tensor, logits: Tensor) -> Tensor:
    """Slicer's Eq. 1: the mean of −x·log(x̂) − (1 − x)·log(1 − x̂), for x̂ = sigmoid(logits)."""
    return cross_entropy(images, logits)


def squared_error(targets: Tensor, outputs: Tensor) -> Tensor:
    """For tables, Eq. 1's stand-in and the second paper's Lr: the mean over known cells."""
    missing = ops.isnan(targets)
    errors = ops.where(missing, 0.0, outputs - ops.where(missing, 0.0, targets))
    known = ops.sum(1 - ops.cast(missing, outputs.dtype))
    return ops.sum(ops.square(errors)) / ops.maximum(known, 1)


def lssvm_loss(
    signs: Tensor, scores: Tensor, w: Tensor, *, mu: Tensor, zeta: Tensor, weights: Tensor = 1.0
) -> Tensor:
    """Slicer's Eq. 2: μ/2·wᵀw + ζ/2·Σ(y − score)², where y is ±1 and a score is wᵀf(x) + b.

    The error is summed over the batch, so its weight grows with batch size. `signs` and `scores`
    are (rows, heads). An unlabelled row has weight 0. The paper prints y − wᵀf(x) + b, which is
    the same loss, as b is learned.
    """
    errors = ops.sum(ops.square(signs - scores), axis=-1)
    return mu / 2 * ops.sum(ops.square(w)) + zeta / 2 * ops.sum(weights * errors)


def class_loss(labels: Tensor, logits: Tensor) -> Tensor:
    """The second paper's Lc, for (rows, 1) labels in {0, 1} or, with more classes, one-hot rows."""
    if logits.shape[-1] == 1:
        return cross_entropy(labels, logits)
    return ops.mean(ops.categorical_crossentropy(labels, logits, from_logits=True))


def dual_loss(
    classification: Tensor, reconstruction: Tensor, *, alpha: Tensor, beta: Tensor
) -> Tensor:
    """The second paper's L = α·Lc + β·Lr."""
    return alpha * classification + beta * reconstruction
