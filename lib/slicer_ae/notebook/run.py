"""The object that a notebook starts from: its inputs, estimators and experiments."""

import logging
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ..estimators.dual_loss import DualLossAutoencoder
from ..estimators.paper import Autoencoder
from ..estimators.slicer import Slicer
from ..evaluation.classifiers import ClassifierSuite
from ..evaluation.fold import Data
from ..evaluation.splits import Split
from ..evaluation.store import Fold, cross_validate
from ..reporting.comparison import ClassifierComparison, Comparison
from ..reporting.protocols import compare_classifiers, compare_features
from ..utils.files import write_text
from . import outputs
from .injection import read_injected_parameters, resolve_parameters
from .inputs import Experiment, Inputs


class Run(Inputs):
    """A notebook's parameters, with the data and the estimators that they name.

    Parameters
    ----------
    notebook : str, optional
        The number of the notebook that this is, or is a copy of, such as "05". Under papermill, a
        parameter that would have no effect on that notebook is an error.
    profile : {"quick", "real", "paper"}, default="quick"
        Replaces the `values` that are still the quick profile's, unless papermill injected them.
    **values
        Any parameters of `profiles/quick.yaml`. With `only_folds`, nothing but those folds is
        saved. Under papermill, injected parameters that the notebook does not pass are added.
    """

    _reports_replacement: bool = False  # nobody watches a batch run's cells

    def __init__(self, notebook: str | None = None, profile: str = "quick", **values: Any) -> None:
        injection = read_injected_parameters()
        super().__init__(**resolve_parameters(values, profile, notebook, injection))
        self._reports_replacement = injection is not None
        logging.getLogger("tensorflow").addFilter(_is_relevant_log_record)
        if injection is not None:
            outputs.hold_lock(self.output_directory, shared=self.only_folds is not None)

    def make_autoencoder(self, **changes: Any) -> Autoencoder:
        """Return this run's `Autoencoder`, with the keyword `changes` applied."""
        return Autoencoder(
            **self.model_dump(include={"n_components", "epochs", "batch_size"}) | changes
        )

    def make_slicer(self, **changes: Any) -> Slicer:
        """Return this run's `Slicer`, with the keyword `changes` applied."""
        return Slicer(
            **self.make_autoencoder().get_params() | {"mu": self.mu, "zeta": self.zeta} | changes
        )

    def make_dual_loss(self, **changes: Any) -> DualLossAutoencoder:
        """Return this run's `DualLossAutoencoder`, with the keyword `changes` applied."""
        names = {"alpha", "beta", "latent_size", "max_epochs"}
        return DualLossAutoencoder(**self.model_dump(include=names) | changes)

    def make_features(self) -> dict[str, Any]:
        """Return the transformer of each of the paper's three feature sets, by name."""
        return {
            "Original": None,
            "Autoencoder": self.make_autoencoder(),
            "Slicer": self.make_slicer(),
        }

    def make_suites(self) -> dict[str, ClassifierSuite]:
        """Return a `ClassifierSuite` for each of the paper's three feature sets, by name."""
        return {name: ClassifierSuite(each) for name, each in self.make_features().items()}

    def compare_features(
        self,
        features: Mapping[str, Any],
        experiment: Experiment | None = None,
        cache_key: str | None = None,
    ) -> Comparison:
        """Call `slicer_ae.compare_features` with this run's data, splits, cache and workers.

        Parameters
        ----------
        features : dict
            A transformer for each name, or None for the original features.
        experiment : Experiment, optional
            The data and splits. The default is this run's `experiment`.
        cache_key : str, optional
            The version of your own classes and functions, without which they are not cached.

        Returns
        -------
        Comparison
        """
        data, splits, *_ = experiment or self.experiment
        options = self._get_comparison_options(splits, cache_key)
        comparison = compare_features(features, data.X, data.y, groups=data.groups, **options)
        self._record_devices(comparison.results)
        return comparison

    def compare_classifiers(
        self,
        models: Mapping[str, Any],
        *,
        use_follow_up: bool = True,
        splits: list[Split] | None = None,
        cache_key: str | None = None,
    ) -> ClassifierComparison:
        """Call `slicer_ae.compare_classifiers` with this run's cohort, splits, cache and workers.

        Parameters
        ----------
        models : dict
            A classifier for each name.
        use_follow_up : bool, default=True
            Whether the models that take the follow-up get it.
        splits : list of Split, optional
            The default is this run's `cohort_splits`.
        cache_key : str, optional
            The version of your own classes and functions, without which they are not cached.

        Returns
        -------
        ClassifierComparison
        """
        X, y, groups, follow_up = self.cohort_data
        options = self._get_comparison_options(splits or self.cohort_splits, cache_key)
        options |= {"groups": groups, "follow_up": follow_up if use_follow_up else None}
        comparison = compare_classifiers(models, X, y, **options)
        self._record_devices(comparison.results)
        return comparison

    def _get_comparison_options(self, splits: list[Split], cache_key: str | None) -> dict[str, Any]:
        options = self.model_dump(include={"only_folds", "train", "n_jobs", "scheduler"})
        return options | {
            "splits": splits,
            "output_directory": self.output_directory,
            "cache_key": cache_key,
        }

    def cross_validate(
        self, data: Data, splits: list[Split], estimators: Mapping[str, Any], **options: Any
    ) -> list[Fold]:
        """Cross-validate, with the results cached in this run's `folds` directory.

        Parameters
        ----------
        data, splits, estimators, **options
            As in `evaluation.cross_validate`. `cache_key` is one of the options.

        Returns
        -------
        list of Fold
            One for each split and estimator.
        """
        options |= self.model_dump(include={"train", "n_jobs", "scheduler"})
        only = self.only_folds and [number for number in self.only_folds if number < len(splits)]
        options.setdefault("only_folds", only)
        folds = cross_validate(data, splits, estimators, self.output_directory / "folds", **options)
        self._record_devices(folds)
        return folds

    def _record_devices(self, folds: list[Fold]) -> None:
        self.trained_on.update(filter(None, (fold.settings["trained_on"] for fold in folds)))

    @cached_property
    def trained_on(self) -> set[str]:
        """The devices behind the folds that this run has used."""
        return set()

    @cached_property
    def output_directory(self) -> Path:
        """The directory `out`, which is created on first use."""
        return outputs.prepare_output_directory(self.out)

    def save_figure(self, figure: Any, name: str) -> None:
        """Write `figure` to `figures/name.png`."""
        if self.only_folds is None:
            outputs.write_figure(figure, self.output_directory, name)

    def save_table(self, table: pd.DataFrame | None, name: str, caption: str) -> None:
        """Write `tables/name.csv` with a note of its provenance. A `table` of None deletes both."""
        if self.only_folds is not None:
            return
        note = self.make_note(caption)
        if self._reports_replacement:
            previous = outputs.read_table_parameters(self.output_directory, name)
            if previous not in (None, note["parameters"]):
                self._reports_replacement = False
                message = f"Replacing the tables in {self.output_directory}, made with {previous}."
                print(f"{message} To keep both, choose another out.", file=sys.__stderr__)
        outputs.write_table(table, self.output_directory, name, note)

    def save_comparison(self, comparison: Comparison, caption: str) -> None:
        """Write the Tables 4 and 5 of `comparison` to `tables/`, as CSV and as LaTeX."""
        if self.only_folds is None:
            for name, latex in comparison.format_latex().items():
                self.save_table(getattr(comparison, name), f"slicer_{name}", caption)
                write_text(latex, self.output_directory / "tables" / f"slicer_{name}.tex")

    def make_note(self, caption: str) -> dict[str, Any]:
        """Return the provenance that is saved beside a table with this `caption`."""
        parameters, devices = self.as_options(), sorted(self.trained_on)
        return {"caption": caption, "parameters": parameters, "trained_on": devices}


def _is_relevant_log_record(record: logging.LogRecord) -> bool:
    """TensorFlow warns of retracing whenever a lesson trains several new models in a row."""
    return "triggered tf.function retracing" not in record.getMessage()
