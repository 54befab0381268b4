"""`compare_features`: the paper's protocol for any feature learners, and its results."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np
import pandas as pd

from ..data.classes import find_positive_classes
from ..data.options import AmbiguousInputError, ReadOptions
from ..errors import InputError, format_list
from ..evaluation.adapters import adapt_transformer
from ..evaluation.classifiers import ClassifierSuite
from ..evaluation.fold import Data
from ..evaluation.metrics import build_table4, build_table5, score_folds, select_scored_classes
from ..evaluation.significance import compare_with_reference
from ..evaluation.splits import Split, make_splits
from ..evaluation.store import Fold, cross_validate
from ..utils.files import make_scratch_directory, write_csv, write_pdf, write_text
from .latex import format_table4, format_table5


class Comparison:
    """The scores of several feature sets on the same folds.

    Parameters
    ----------
    results : sequence of Fold
        The results of a `ClassifierSuite` for each feature set.
    folds : int
        The number of folds in each repeat.
    positive : label, optional
        The class whose precision, recall and F1 are reported.

    Attributes
    ----------
    results : list of Fold
        The codes and predictions of each fold and feature set.
    scores : DataFrame
        The accuracy, precision, recall and F1, in percent, of each fold, classifier and feature
        set.
    table4 : DataFrame
        Their means over the folds.
    table5 : DataFrame
        Their means over the folds and classifiers, and the mean ranks.
    """

    def __init__(self, results: Sequence[Fold], folds: int, positive: Any = None) -> None:
        self.results, self.folds = list(results), folds
        self.scores = score_folds(results, positive=positive)
        self.table4, self.table5 = build_table4(self.scores), build_table5(self.scores)

    def test_differences(self, reference: str = "Slicer", metric: str = "accuracy") -> pd.DataFrame:
        """Test whether one feature set's Table 5 score differs from each of the others'.

        Parameters
        ----------
        reference : str, default="Slicer"
            The feature set from which the others are subtracted.
        metric : {"accuracy", "precision", "recall", "f1"}, default="accuracy"
            The score to compare.

        Returns
        -------
        DataFrame
            For each other feature set: the `difference` in points, its 95% Nadeau–Bengio interval
            from `low` to `high`, its `p_value`, and `p_holm` after Holm's correction.
        """
        return compare_with_reference(self.scores, reference, self.folds, metric)

    def format_latex(self) -> dict[str, str]:
        """Format Tables 4 and 5 as booktabs LaTeX, in the paper's layout.

        Returns
        -------
        dict
            The source of `table4` and of `table5`.
        """
        return {"table4": format_table4(self.table4), "table5": format_table5(self.table5)}

    def export(self, directory: str | Path) -> None:
        """Write the tables as CSV and LaTeX, and a plot of each fold's accuracy as PDF.

        Parameters
        ----------
        directory : path
            It receives `scores.csv`, `table4.csv`, `table4.tex`, `table5.csv`, `table5.tex` and
            `accuracy.pdf`.
        """
        from .plots import plot_fold_scores

        directory = Path(directory)
        for name in ("scores", "table4", "table5"):
            write_csv(getattr(self, name), directory / f"{name}.csv")
        for name, latex in self.format_latex().items():
            write_text(latex, directory / f"{name}.tex")
        title = "Accuracy of each fold (dots) and its mean (bars)"
        figure = plot_fold_scores(self.scores, "accuracy", "features", title, by="classifier")
        write_pdf(figure, directory / "accuracy.pdf")


def compare_features(
    features: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    folds: int = 5,
    repeats: int = 5,
    seed: int = 0,
    positive: Any = None,
    output_directory: str | Path | None = None,
    cache_key: str | None = None,
    n_jobs: int = -1,
    splits: Sequence[Split] | None = None,
    **options: Any,
) -> Comparison:
    """Score feature learners as the paper does: by four classifiers, in repeated cross-validation.

    Every learner is fitted inside each fold. A tenth of each training part is set aside, for the
    learners that take `X_val`, so that all are trained on the same rows.

    Parameters
    ----------
    features : dict
        A scikit-learn transformer for each name, or None for the original features. One that
        takes only matrices gets flattened images in [0, 1], or an encoded table.
    X : array or DataFrame
        Images, or a table.
    y : array-like
        The labels of two or more classes.
    groups : array-like, optional
        The patient of each row. By default, each row is a different patient.
    folds, repeats : int, default=5
        The number of folds in each repeat, and of repeats.
    seed : int, default=0
        Decides the splits, and every `random_state` that is None.
    positive : label, optional
        The class whose precision, recall and F1 are reported. By default, two classes use the
        label 1, or the one opposite a name such as "normal", or else the last in sorted order.
        More classes use the macro average.
    output_directory : path, optional
        Results are cached in its `folds` subdirectory, so that an interrupted call resumes.
    cache_key : str, optional
        The version of your own classes and functions, without which they are not cached.
    n_jobs : int, default=-1
        The number of worker processes; −1 is one per core.
    splits : sequence of Split, optional
        Splits to use instead of those that `groups`, `repeats` and `seed` would give. `folds` must
        be their number in each repeat.
    **options
        `scheduler`, `only_folds`, `train` or `on_fit`, as in `evaluation.cross_validate`.

    Returns
    -------
    Comparison
        The scores, with Tables 4 and 5.
    """
    X, y = X if isinstance(X, pd.DataFrame) else np.asarray(X), np.asarray(y)
    groups = None if groups is None else np.asarray(groups)
    _validate_arguments(features, X, y, groups, folds, repeats)
    classes = np.unique(y).tolist()
    if positive is None and len(classes) == 2 and isinstance(classes[0], str):
        with suppress(AmbiguousInputError):
            (positive,) = find_positive_classes(classes, ReadOptions(), "y")
    select_scored_classes(classes, positive)
    splits = splits or make_splits(y, groups, folds=folds, repeats=repeats, seed=seed)
    suites = {name: ClassifierSuite(adapt_transformer(each, X)) for name, each in features.items()}
    with ExitStack() as stack:
        if output_directory is None:  # nothing is kept, so no result can be stale
            output_directory = stack.enter_context(
                make_scratch_directory(gettempdir(), "slicer-ae-")
            )
            cache_key = "temporary"
        store = Path(output_directory).expanduser() / "folds"
        options |= {"cache_key": cache_key, "n_jobs": n_jobs}
        results = cross_validate(Data(X, y, groups), splits, suites, store, **options)
    return Comparison(results, folds, positive)


def _validate_arguments(
    features: Mapping[str, Any], X: Any, y: np.ndarray, groups: Any, folds: int, repeats: int
) -> None:
    if not isinstance(features, Mapping) or not features:
        raise InputError('features must be a dict such as {"Original": None, "PCA": PCA(2)}.')
    if invalid := [n for n, f in features.items() if f is not None and not hasattr(f, "transform")]:
        raise InputError(f"In features, {format_list(invalid)} has no transform method.")
    if X.ndim < 2:
        raise InputError(f"X must be a table or an array of images, but its shape is {X.shape}.")
    for name, values in {"y": y, "groups": groups}.items():
        if values is not None and values.shape != (len(X),):
            raise InputError(f"X has {len(X)} rows, but {name} has the shape {values.shape}.")
    if missing_count := pd.isna(y).sum():
        raise InputError(f"y has {missing_count} missing labels. Leave those rows out.")
    if len(np.unique(y)) < 2:
        raise InputError("y has only one class, and a comparison needs at least two.")
    if folds < 2 or repeats < 1:
        raise InputError(f"folds={folds} must be at least 2, and repeats={repeats} at least 1.")
