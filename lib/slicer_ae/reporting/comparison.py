"""The results of `compare_features` and `compare_classifiers`: tables, tests and exports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..evaluation import metrics
from ..evaluation.significance import collect_splits, compare_with_reference
from ..evaluation.store import Fold
from ..utils.files import write_csv, write_pdf, write_text
from . import latex


class Comparison:
    """The scores of several feature sets on the same folds.

    Parameters
    ----------
    results : sequence of Fold
        The results of a `ClassifierSuite` for each feature set, all on the same splits.
    folds : int, optional
        The number of folds in each repeat. If it is given, it must agree with the splits.
    positive : label, optional
        The class whose precision, recall and F1 are reported.
    recorded_scores : DataFrame, optional
        Further rows of `scores`, for the same splits.

    Attributes
    ----------
    results : list of Fold
        The codes and predictions of each fold and feature set.
    splits : dict of Split
        The splits, by fold number.
    scores : DataFrame
        The accuracy, precision, recall and F1, in percent, of each fold, classifier and feature
        set.
    table4 : DataFrame
        Their means over the folds.
    table5 : DataFrame
        Their means over the folds and classifiers, and the mean ranks. All three tables name the
        class in a column `positive`, unless it is the 1 of 0 and 1, or scores are macro averages.
    """

    _name_column, _table_names = "features", ("table4", "table5")

    def __init__(
        self,
        results: Sequence[Fold],
        folds: int | None = None,
        positive: Any = None,
        *,
        recorded_scores: pd.DataFrame | None = None,
    ) -> None:
        self.results = list(results)
        self.splits = collect_splits(self.results)
        if not self.results:
            raise InputError("results is empty.")
        classes = np.unique(self.results[0].y).tolist()
        test_size = np.mean([len(split.test) for split in self.splits.values()])
        if folds and round(actual := len(self.results[0].y) / test_size) != folds:
            raise InputError(f"folds={folds}, but the splits have {actual:.0f}. Leave it out.")
        positive = metrics.select_positive_class(classes, positive)
        scores = metrics.score_folds(self.results, positive=positive)
        if recorded_scores is not None:
            scores = pd.concat([recorded_scores[recorded_scores["fold"].isin(self.splits)], scores])
            scores = scores.sort_values("fold", kind="stable", ignore_index=True)
        is_implied = positive is None or (classes, positive) == ([0, 1], 1)
        self.scores, self.table4, self.table5 = (
            table if is_implied else table.assign(positive=str(positive))
            for table in (scores, metrics.build_table4(scores), metrics.build_table5(scores))
        )

    def test_differences(
        self, reference: str | None = None, metric: str = "accuracy"
    ) -> pd.DataFrame:
        """Test whether one method's mean score differs from each of the others'.

        Parameters
        ----------
        reference : str, optional
            The method from which the others are subtracted. The default is "Slicer" if there is
            one, and otherwise the first.
        metric : str, default="accuracy"
            The column of `scores` to compare. A feature set's score is its classifiers' mean.

        Returns
        -------
        DataFrame
            For each other method: the `difference`, its 95% Nadeau–Bengio interval from `low` to
            `high`, its `p_value`, and `p_holm` after Holm's correction.
        """
        reference = self._select_reference(reference)
        return compare_with_reference(
            self.scores, reference, self.splits, metric, self._name_column
        )

    def format_latex(self, decimals: int = 3) -> dict[str, str]:
        """Format the tables of means as booktabs LaTeX.

        Parameters
        ----------
        decimals : int, default=3
            The number of decimals of a percentage.

        Returns
        -------
        dict
            The source of each table, by the name of its attribute.
        """
        return {
            "table4": latex.format_table4(self.table4, decimals),
            "table5": latex.format_table5(self.table5, decimals),
        }

    def export(
        self,
        directory: str | Path,
        *,
        decimals: int = 3,
        reference: str | None = None,
        metric: str = "accuracy",
    ) -> None:
        """Write the tables and the significance test as CSV and LaTeX, and a plot as PDF.

        Parameters
        ----------
        directory : path
            It receives `scores.csv` and `accuracy.pdf`, and a `.csv` and a `.tex` file for
            `differences` and for each table of means.
        decimals : int, default=3
            The number of decimals of a percentage in LaTeX. AUC and Brier scores have at least
            three, and the CSV files are not rounded.
        reference, metric
            As in `test_differences`.
        """
        from .plots import plot_fold_scores

        if not isinstance(decimals, int | np.integer) or not 0 <= decimals <= 15:
            raise InputError(f"decimals must be an integer from 0 to 15, not {decimals!r}.")
        directory, reference = Path(directory), self._select_reference(reference)
        differences = self.test_differences(reference, metric)
        digits = decimals if metric in metrics.METRICS else max(3, decimals)
        caption = f"{reference} minus each method, in {metric}, with the Nadeau–Bengio correction"
        sources = self.format_latex(decimals)
        sources["differences"] = latex.format_differences(differences, caption, digits)
        tables = {name: getattr(self, name) for name in ("scores", *self._table_names)}
        tables["differences"] = differences.assign(reference=reference, metric=metric)
        for name, table in tables.items():
            write_csv(table, directory / f"{name}.csv")
        for name, source in sources.items():
            write_text(source, directory / f"{name}.tex")
        title = "Accuracy of each fold (dots) and its mean (bars)"
        panels = "classifier" if "classifier" in self.scores else None
        figure = plot_fold_scores(self.scores, "accuracy", self._name_column, title, panels)
        write_pdf(figure, directory / "accuracy.pdf")

    def _select_reference(self, reference: Any) -> str:
        names = self.scores[self._name_column].tolist()
        default = "Slicer" if "Slicer" in names else names[0]
        return default if reference is None else str(reference)


class ClassifierComparison(Comparison):
    """The scores of several classifiers on the same folds.

    Parameters
    ----------
    results : sequence of Fold
        The results of each classifier, all on the same splits.

    Attributes
    ----------
    results, splits
        As in `Comparison`.
    scores : DataFrame
        The `accuracy` in percent, the `auc` and the `brier` score of each `fold` and `model`.
    table : DataFrame
        Their means over the folds.
    """

    _name_column, _table_names = "model", ("table",)  # type: ignore[assignment]

    def __init__(self, results: Sequence[Fold]) -> None:
        self.results = list(results)
        self.splits = collect_splits(self.results)
        columns = ["accuracy", "auc", "brier"]
        self.scores = metrics.score_probabilities(self.results)[["fold", "model", *columns]]
        self.table = self.scores.groupby("model", sort=False)[columns].mean().reset_index()

    def format_latex(self, decimals: int = 3) -> dict[str, str]:
        """Format `table` as booktabs LaTeX, as `Comparison.format_latex` does."""
        return {"table": latex.format_classifier_table(self.table, decimals)}
