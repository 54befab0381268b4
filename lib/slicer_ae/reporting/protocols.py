"""`compare_features` and `compare_classifiers`: each paper's protocol, for any estimators."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np

from ..errors import InputError, format_list
from ..evaluation.adapters import adapt_estimator
from ..evaluation.arguments import resolve_splits, validate_data, validate_estimators
from ..evaluation.classifiers import ClassifierSuite
from ..evaluation.fold import Data
from ..evaluation.metrics import select_positive_class
from ..evaluation.significance import has_same_rows
from ..evaluation.splits import Split
from ..evaluation.store import Fold, cross_validate
from ..utils.files import make_scratch_directory
from .comparison import ClassifierComparison, Comparison
from .tables import load_recorded_run


def compare_features(
    features: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    folds: Any = 5,
    repeats: int | None = None,
    seed: int = 0,
    positive: Any = None,
    recorded: str | None = None,
    output_directory: str | Path | None = None,
    cache_key: str | None = None,
    n_jobs: int | None = -1,
    splits: Sequence[Any] | None = None,
    **options: Any,
) -> Comparison:
    """Score feature learners as Slicer's paper does: by four classifiers, in cross-validation.

    Every learner is fitted inside each fold, as a Pipeline would fit it. A tenth of each training
    part is set aside, for the learners that take `X_val`, so that all are trained on the same rows.

    Parameters
    ----------
    features : dict
        A scikit-learn transformer for each name, or None for the original features: the pixels, or
        the standardized table. A transformer that takes only matrices gets flattened images in
        [0, 1]. It gets a table as given, unless a message says that it was encoded or imputed.
    X : array or DataFrame
        Images, or a table.
    y : array-like
        The labels of two or more classes.
    groups : array-like, optional
        The patient of each row. By default, each row is a different patient.
    folds : int, splitter or iterable, default=5
        The number of stratified folds in each repeat, a scikit-learn splitter, or (train, test)
        pairs of row indices.
    repeats : int, optional
        The number of repeats of a number of `folds`. The default is 5.
    seed : int, default=0
        Decides the splits, and every `random_state` that is None.
    positive : label, optional
        The class whose precision, recall and F1 are reported. Two classes need it, unless one is
        plainly negative, as 0 or "normal" is. Without it, more classes use the macro average.
    recorded : {"covidgr-512"}, optional
        Adds the scores of our 25 recorded runs, and uses their splits. `X` and `y` must have the
        rows of `load_images("covidgr")`, in that order and at any size.
    output_directory : path, optional
        Results are cached in its `folds` subdirectory, so that an interrupted call resumes.
    cache_key : str, optional
        The version of your own classes and functions, without which they are not cached.
    n_jobs : int or None, default=-1
        The number of worker processes; −1 is one per core, and None is 1.
    splits : sequence of Split or of (train, test) pairs, optional
        Splits to use instead of those that `folds` and `repeats` would give.
    **options
        `scheduler`, `only_folds`, `train` or `on_fit`, as in `evaluation.cross_validate`.

    Returns
    -------
    Comparison
        The scores, with Tables 4 and 5.
    """
    features, data = (
        validate_estimators(features, "features", "transform"),
        validate_data(X, y, groups),
    )
    positive = select_positive_class(np.unique(data.y).tolist(), positive)
    recorded_scores, is_default = None, (folds, repeats, seed, splits is None) == (5, None, 0, True)
    if recorded is not None:
        recorded_scores, recorded_splits, recorded_y = load_recorded_run(recorded)
        if not np.array_equal(data.y == positive, recorded_y):
            raise InputError(
                f"y differs from the {len(recorded_y)} labels of {recorded}, so the scores cannot "
                'be paired. Pass all rows of load_images("covidgr"), in order, with P as positive.'
            )
        if duplicates := sorted(features.keys() & set(recorded_scores["features"])):
            raise InputError(f"{recorded} has {format_list(duplicates)} already. Rename yours.")
        if is_default:
            splits = recorded_splits
    splits = resolve_splits(data, folds, repeats, seed, splits, validation=True)
    if recorded is not None and not (
        len(splits) <= len(recorded_splits) and all(map(has_same_rows, splits, recorded_splits))
    ):
        raise InputError(
            f"These splits differ from those of {recorded}. Omit folds, repeats, seed and splits."
        )
    suites = {
        name: ClassifierSuite(adapt_estimator(name, transformer, data, splits[0]))
        for name, transformer in features.items()
    }
    results = _run_folds(data, splits, suites, output_directory, cache_key, n_jobs, options)
    return Comparison(results, positive=positive, recorded_scores=recorded_scores)


def compare_classifiers(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    follow_up: Any = None,
    groups: Any = None,
    folds: Any = 5,
    repeats: int | None = None,
    seed: int = 0,
    output_directory: str | Path | None = None,
    cache_key: str | None = None,
    n_jobs: int | None = -1,
    splits: Sequence[Any] | None = None,
    **options: Any,
) -> ClassifierComparison:
    """Score classifiers by accuracy, AUC and Brier score, in repeated cross-validation.

    Parameters
    ----------
    models : dict
        A scikit-learn classifier for each name. Each gets all of a fold's training rows, and gets
        `X` as a transformer of `compare_features` would.
    X : DataFrame or array
        The baseline table, or images.
    y : array-like
        The labels of two or more classes.
    follow_up : DataFrame, optional
        Later measurements. Their training rows go to each model whose `fit` takes `follow_up`, and
        to a `DualLossAutoencoder` inside a pipeline or a search.
    groups, folds, repeats, seed, output_directory, cache_key, n_jobs, splits, **options
        As in `compare_features`.

    Returns
    -------
    ClassifierComparison
        A `Comparison` whose scores are those of each fold and model.
    """
    models = validate_estimators(models, "models", "predict")
    data = validate_data(X, y, groups, follow_up)
    splits = resolve_splits(data, folds, repeats, seed, splits, validation=False)
    for number, split in enumerate(splits):
        if set(data.y[split.test]) != set(data.y):
            raise InputError(
                f"The test rows of split {number} lack a class, so they have no AUC. Use fewer "
                "folds, or a stratified splitter."
            )
    models = {name: adapt_estimator(name, model, data, splits[0]) for name, model in models.items()}
    results = _run_folds(data, splits, models, output_directory, cache_key, n_jobs, options)
    return ClassifierComparison(results)


def _run_folds(
    data: Data,
    splits: Sequence[Split],
    estimators: Mapping[str, Any],
    output_directory: str | Path | None,
    cache_key: str | None,
    n_jobs: int | None,
    options: dict[str, Any],
) -> list[Fold]:
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise InputError(f"n_jobs={n_jobs!r} must be 1 or more, or -1 for every core.")
    with ExitStack() as stack:
        if output_directory is None:  # nothing is kept, so no result can be stale
            scratch = make_scratch_directory(gettempdir(), "slicer-ae-")
            output_directory, cache_key = stack.enter_context(scratch), "temporary"
        store = Path(output_directory).expanduser() / "folds"
        options = options | {"cache_key": cache_key, "n_jobs": n_jobs or 1}
        return cross_validate(data, splits, estimators, store, **options)
