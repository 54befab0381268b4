"""Each exercise's hint, then its test cases. A case is the arguments and the expected result."""

from typing import Any

import numpy as np
import pandas as pd
from numpy import array as A

from ..reporting.tables import load_published

EXERCISES: dict[str, list[Any]] = {
    "compute_compression_ratio": [
        "divide the number of pixels by the length of the code",
        (512, 128, 2048.0),
        (96, 50, 184.32),
    ],
    "compute_accuracy_ceiling": [
        "only the images in one row of the table are misclassified",
        (load_published("slicer_table1"), 91.0798),
        (pd.DataFrame({"severity": ["Mild", None, "Normal-PCR+"], "images": [7, 30, 3]}), 92.5),
    ],
    "compute_lssvm_loss": [
        "the errors are summed, not averaged, and b is part of the score",
        (A([1, -1]), A([[1, 2], [0, 1]]), A([0.5, -1]), 0.5, 0.2, 2, 4.375),
        (A([1, 1, -1]), A([[2], [0], [1]]), A([3]), -2, 3, 0.4, 17.9),
    ],
    "count_block_weights": [
        "three convolutions and two batch normalizations",
        (8, 16, 3728.0),
        (5, 3, 272.0),
    ],
    "compute_loss_floor": [
        "the best that a decoder can do is to return p itself; take the mean",
        (A([0.5, 0.1]), 0.5091),
        (A([0.9, 0.3, 0.99]), 0.3306),
    ],
    "compute_precision_recall": [
        "count the true positives, and avoid dividing by zero",
        (A([1, 1, 1, 0]), A([1, 0, 0, 1]), [0.5, 0.3333]),
        (A([1, 1, 0, 0, 0]), A([1, 1, 1, 1, 1]), [0.4, 1.0]),
        (A([1, 0]), A([0, 0]), [0.0, 0.0]),
    ],
    "compute_leaked_fraction": [
        "np.isin compares two arrays; count test rows, not training rows or patients",
        (A([*"aabccd"]), A([0, 2, 3]), A([1, 4, 5]), 0.6667),
        (A([*"aaabcde"]), A([0, 3, 4]), A([1, 2, 5, 6]), 0.5),
        (A([*"aaaab"]), A([0]), A([1, 2, 3, 4]), 0.75),
    ],
    "average_without_gp": [
        "drop three rows, then average by feature set, in the table's order",
        (load_published("slicer_table4"), [62.6707, 62.4287, 62.302]),
        (load_published("slicer_table4")[3:], [64.957, 64.4545, 64.1565]),
    ],
    "rank_accuracies": [
        "pandas can rank; check the direction, and how ties are ranked",
        ([50.0, 50.0, 62.0], [2.5, 2.5, 1.0]),
        ([70.0, 55.0, 61.0], [1.0, 3.0, 2.0]),
    ],
    "compute_masked_error": [
        "a NaN is not counted at all, in the sum or in the number of cells",
        (A([1, np.nan, 0]), A([0.2, 0.9, 0.5]), 0.445),
        (A([np.nan, np.nan, 3, 1]), A([1, 2, 0, 0]), 5.0),
    ],
    "correct_for_prevalence": [
        "by Bayes's rule, the odds are multiplied by the prior odds",
        (0.8, 0.2, 0.5),
        (0.9, 0.3, 0.7941),
        (0.4, 0.5, 0.4),
    ],
    "compute_explained_variance": [
        "the variances are the eigenvalues of the covariance matrix",
        (A([[2, 1], [-2, -1], [0, 1], [0, -1]]), 0.8727),
        (A([[5, 6, 1], [7, 9, 1], [6, 6, 2], [9, 9, 0]]), 0.8878),
    ],
    "compute_interval_ratio": [
        "an interval grows with the square root of the variance",
        (25, 5, 2.6926),
        (10, 10, 1.453),
    ],
    "compute_log_similarity": [
        "d² adds up over the pixels; avoid the exponential",
        (512, 0.1, 1, -569.2385),
        (64, 0.2, 3, -3.953),
    ],
    "compute_gigabytes_saved": [
        "a gigabyte is a thousand million bytes",
        (100_000, 2000, 78.4),
        (30_000, 9000, 5.04),
    ],
    "compute_shortcut_accuracy": [
        "a PA view that is negative counts as right too",
        (A(["AP", "AP", "PA", "PA"]), A([1, 0, 0, 0]), 0.75),
        (A(["AP", "PA", "PA", "PA", "AP"]), A([0, 1, 0, 1, 1]), 0.4),
    ],
    "compute_stratified_auc": [
        "score each view's rows on their own, then take the plain mean",
        (A([*"AAAPPP"]), A([1, 1, 0, 1, 0, 0]), A([1, 1, 1, 0, 0, 0]), 0.5),
        (A([*"AAAAPP"]), A([1, 0, 1, 0, 1, 0]), A([9, 8, 7, 6, 1, 2]), 0.375),
    ],
    "compute_kl_divergence": [
        "it is 0 at mean 0 and variance 1, and adds up over the axes",
        (A([0, 1]), A([1, 0.5]), 0.5966),
        (A([2, -1, 0]), A([3, 1, 0.1]), 3.652),
    ],
    "compute_balanced_accuracy": [
        "average the recall of each class",
        (A([1, 0, 0, 0]), A([0, 0, 0, 0]), 0.5),
        (A([1, 1, 0, 0, 0, 0]), A([1, 1, 1, 1, 1, 0]), 0.625),
    ],
    "recalibrate_probability": [
        "convert to log-odds, apply a and b, and convert back",
        (0.9, -1, 0.5, 0.5246),
        (0.2, 0.3, 2, 0.0778),
    ],
    "compute_half_life": [
        "take the logarithm of both sides",
        (0.5, 0.5, 2.4094),
        (0.003, 2, 115.1776),
    ],
    "compute_row_errors": [
        "the LSSVM's error has a factor of one half, and the other two depend on y × score",
        (1, 3.0, [2.0, 0.0, 0.0486]),
        (-1, 0.5, [1.125, 1.5, 0.9741]),
    ],
    # The loss, then its gradient with respect to the code: see `exercises.grade_exercise`.
    "compute_adversarial_loss": [
        "use losses.cross_entropy twice, and an expression that equals code, with slope −1. "
        "The check compares the loss and its gradient, for a discriminator that returns its input",
        (1.0, 0.0, [2.0064, -0.7311]),
        (-2.0, 0.5, [0.601, -0.1192]),
    ],
}
