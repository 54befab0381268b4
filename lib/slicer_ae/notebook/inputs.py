"""The data that a run's parameters name: read, split and captioned."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.cells import IMAGE
from ..data.classes import clean_labels, select_reported_classes
from ..data.cohorts import Cohort, load_cohort
from ..data.image_set import ImageSet
from ..data.images import load_images
from ..data.listing import offer_file_exclusion
from ..data.manifest import Manifest
from ..data.options import (
    OPTION_NAMES,
    Ambiguity,
    AmbiguousInputError,
    ReadOptions,
    find_column,
    format_option,
    match_names,
    require_column,
)
from ..data.rows import Rows, gather_new, make_rows, read_files
from ..errors import InputError, format_list
from ..estimators.preprocessing import ColumnEncoder, find_frequent_levels, pool_infrequent_levels
from ..estimators.unseen_levels import validate_levels
from ..evaluation.clinical_population import (
    MAX_LEVELS,
    SUBGROUP,
    Definition,
    assign_levels,
    define_column,
)
from ..evaluation.fold import Data
from ..evaluation.splits import Split, make_published_splits, make_site_splits, make_splits
from .config import Parameters, load_profile

NO_IDS = "no patient ids, so folds may share a patient"
ONE_ROW_PER_PATIENT = "each row taken as one patient"
DEFAULT_SUBGROUPS = ["sex", "gender", "age", "race", "ethnicity", "view", "site", "hospital"]


class Sources(NamedTuple):
    """What notebook 12 and `check` read: images, a cohort or both. Neither means the example.

    Attributes
    ----------
    images, cohort : str or None
    """

    images: str | None
    cohort: str | None


class Experiment(NamedTuple):
    """The input of Slicer's protocol.

    Attributes
    ----------
    data : Data
    splits : list of Split
        Each has validation rows.
    name : str
        The name of the data set.
    caption : str
        The data set, settings and folds, in one line.
    """

    data: Data
    splits: list[Split]
    name: str
    caption: str


def select_sources(profile_name: str | None, given: Mapping[str, Any]) -> Sources:
    """Decide whether a command reads images, a cohort or both, by which of them were given.

    A profile names one of each, for separate lessons, so its two are never joined.

    Parameters
    ----------
    profile_name : str or None
        The `--profile`.
    given : mapping
        The parameters from the command line.

    Returns
    -------
    Sources
    """
    parameters = Parameters(**load_profile(profile_name or "quick") | dict(given))
    sources = Sources(parameters.images, parameters.cohort)
    if any(
        declared := Sources(*(getattr(sources, n) if n in given else None for n in Sources._fields))
    ):
        return declared
    if "images" in given or "cohort" in given:  # as none, which leaves the profile's other source
        return sources
    return Sources(None if profile_name in (None, "quick") else sources.images, None)


class Inputs(Parameters):
    """Parameters, with the data that they name. Each source is read once, when first used."""

    @property
    def read_options(self) -> ReadOptions:
        """The parameters that say how to read the files."""
        return ReadOptions(**self.model_dump(include=OPTION_NAMES))

    @cached_property
    def xrays(self) -> ImageSet:
        """`images`, read without any cohort."""
        if self.images is None:
            raise InputError("images is none, and this notebook needs images.")
        options = self.model_dump(include=OPTION_NAMES - {"inputs", "follow_up", "visits"})
        images = load_images(self.images, self.image_size, **options)
        return images.drop_unlabelled() if self.missing else images

    @cached_property
    def image_data(self) -> Data:
        """The X-rays, with y = 1 for the positive classes and 0 for the negative."""
        xrays, rows = self.xrays, self.xrays.manifest.rows
        positive, groups = xrays.manifest.find_positive_classes(), xrays.groups
        if len(unlabelled := rows["file"][rows["label"].isna()]):
            problem = f"{self.images} gives no label for {format_list(unlabelled)}. Label them, or:"
            raise AmbiguousInputError(Ambiguity(problem, offer_file_exclusion(unlabelled)))
        return Data(xrays.X, rows["label"].isin(positive).to_numpy(int), groups)

    @property
    def has_published_folds(self) -> bool:
        """Whether `image_splits` are the paper's own partitions."""
        return bool(self.xrays.partitions) and self.folds == 5 and self.repeats <= 5

    @cached_property
    def image_splits(self) -> list[Split]:
        """The splits of `image_data`, with validation rows."""
        data = self.image_data
        if self.has_published_folds:
            return make_published_splits(
                self.xrays.partitions[: 5 * self.repeats], data.groups, self.seed
            )
        names = np.array(
            [format_list(sorted(set(self.xrays.y[data.y == n]))) for n in (0, 1)], object
        )
        return self.splits(names[data.y], data.groups)

    @cached_property
    def patients(self) -> Cohort:
        """`cohort`, read without any images."""
        if self.cohort is None:
            raise InputError("cohort is none, and this notebook needs a cohort.")
        return load_cohort(self.cohort, **vars(self.read_options))

    @cached_property
    def cohort_data(self) -> Data:
        """The cohort, with y = 1 for the positive classes and 0 for the negative."""
        cohort = self.patients
        return Data(
            cohort.X, cohort.y, cohort.groups, cohort.follow_up if cohort.follow_up.size else None
        )

    @cached_property
    def cohort_splits(self) -> list[Split]:
        """The splits of `cohort_data`. The model holds out its own validation rows."""
        return self.splits(self.patients.y, self.patients.groups, validation=False)

    @cached_property
    def experiment(self) -> Experiment:
        """The input of Tables 4 and 5: `images`, or `cohort` if `images` is None."""
        if self.images is not None:
            return Experiment(
                self.image_data, self.image_splits, self.xrays.name, self.image_caption
            )
        cohort = self.patients
        folds = self._describe_folds("seeded folds", cohort.manifest, ONE_ROW_PER_PATIENT)
        groups = np.arange(len(cohort.y)) if cohort.groups is None else cohort.groups
        data, splits = Data(cohort.X, cohort.y, groups), self.splits(cohort.y, cohort.groups)
        caption = f"{cohort.name}, {self._describe_training()}; {folds}"
        return Experiment(data, splits, cohort.name, caption)

    @property
    def sources(self) -> Sources:
        """What `joined` reads."""
        return Sources(self.images, self.cohort)

    @cached_property
    def joined(self) -> tuple[ImageSet | None, Manifest]:
        """`images` and `cohort` read together, with any ambiguities left in the manifest."""
        return read_files(*self.sources, self.read_options, self.image_size)

    @cached_property
    def own_rows(self) -> Rows:
        """`joined`, as the rows of a `Predictor`."""
        return make_rows(*self.joined)

    @cached_property
    def new_rows(self) -> Rows | None:
        """`new_images` and `new_cohort`, read as `own_rows` were."""
        if not (self.new_images or self.new_cohort):
            return None
        schema = self.own_rows.X.schema
        assert schema is not None
        options = self.model_dump(include={"exclude", "skip_missing"})
        rows = gather_new(schema, self.new_images, self.new_cohort, **options)
        if absent := [name for name in self.own_rows.X if not find_column(rows.X, name)]:
            raise InputError(
                f"The new rows lack {format_list(absent)}. Check new_images and new_cohort."
            )
        schema.require_compatible(rows.X.schema or schema)
        self._validate_new_levels(rows.X)
        return rows

    def _validate_new_levels(self, X: pd.DataFrame) -> None:
        """Reject recoded columns of the new rows now, as the trained model would later."""
        is_labelled = pd.notna(self.own_rows.y)
        training = self.own_rows.X[is_labelled].drop(columns=IMAGE, errors="ignore")
        if training.size:
            groups = self.joined[1].rows["group"].to_numpy()[is_labelled]
            pooled = pool_infrequent_levels(training, find_frequent_levels(training, groups))
            aligned = X.rename(columns={find_column(X, name): name for name in training})
            validate_levels(aligned, ColumnEncoder().fit(pooled), self.keep)

    @cached_property
    def reported_classes(self) -> list[str]:
        """The classes of `own_rows` to report, each against the rest."""
        options = ReadOptions(positive=self.positive, negative=self.negative)
        classes = select_reported_classes(self.own_rows.y, options)
        self.require_threshold_class(classes)
        return classes

    def require_threshold_class(self, classes: list[str]) -> None:
        """Raise an `InputError` if `threshold` is set and `classes` has several members."""
        if self.threshold is not None and len(classes) > 1:
            raise InputError(
                f"threshold={self.threshold} applies to one class, but could mean "
                f"{format_list(classes)}. Add, say: {format_option('positive', classes[-1])}"
            )

    @cached_property
    def sites(self) -> pd.Series | None:
        """The `site` of each of `own_rows`."""
        if self.site is None:
            return None
        manifest = self.joined[1]
        column = require_column(manifest.columns, self.site, manifest.source)
        if column in self.own_rows.X:
            raise InputError(
                f"site={column} is also among the inputs, but a model cannot learn the effect of a "
                f"site that is left out. Add: {format_option('exclude', column)}"
            )
        sites = clean_labels(manifest.columns[column], self.missing)
        labelled = sites[pd.notna(self.own_rows.y)]
        if labelled.isna().any() or labelled.nunique() < 2:
            raise InputError(
                f"site={column} needs at least 2 values and no empty cell, but has "
                f"{labelled.nunique()} values and {labelled.isna().sum()} empty cells."
            )
        return sites

    @cached_property
    def own_splits(self) -> list[Split]:
        """The splits of the labelled `own_rows`: one for each `site`, or else stratified folds."""
        rows, is_labelled = self.own_rows, pd.notna(self.own_rows.y)
        if self.classifier == "logistic" and not set(rows.X) - {IMAGE}:
            raise InputError("classifier=logistic models input columns. Give cohort and inputs.")
        y, groups = rows.y[is_labelled], None if rows.groups is None else rows.groups[is_labelled]
        if self.sites is None:
            return self.splits(y, groups, validation=False)
        return make_site_splits(y, groups, self.sites[is_labelled].to_numpy(), self.seed)

    def define_subgroups(self, manifest: Manifest) -> dict[str, Definition]:
        """Divide each column of `subgroups`, or of `DEFAULT_SUBGROUPS`, into a few levels.

        Parameters
        ----------
        manifest : Manifest

        Returns
        -------
        dict
            The result of `define_column`, by column.
        """
        columns, groups = manifest.columns, manifest.rows["group"].to_numpy()
        for name in self.subgroups:
            if not match_names(columns, [name]):
                require_column(columns, name, manifest.source)
        names = match_names(columns, self.subgroups or DEFAULT_SUBGROUPS)
        return {name: define_column(columns[name], groups, MAX_LEVELS) for name in names}

    def make_records(
        self, rows: Rows, manifest: Manifest, saved: Mapping[str, Definition] | None = None
    ) -> pd.DataFrame:
        """Describe each row for a report.

        Parameters
        ----------
        rows : Rows
        manifest : Manifest
            The manifest that `rows` were made from.
        saved : dict, optional
            A model's development subgroups, which apply wherever `manifest` has their column.

        Returns
        -------
        DataFrame
            Each row's names, group, any `site`, and subgroups.
        """
        definitions = self.define_subgroups(manifest)
        for name, definition in (saved or {}).items():
            if column := find_column(manifest.columns, name):
                definitions[column] = definition
        levels = {
            f"{SUBGROUP}{name}": assign_levels(manifest.columns[name], definition)
            for name, definition in definitions.items()
        }
        sites = {} if self.sites is None else {"site": self.sites}
        return rows.names.assign(group=manifest.rows["group"], **sites, **levels)

    def splits(self, y: Any, groups: Any, validation: bool = True) -> list[Split]:
        """Split rows by this run's `folds`, `repeats` and `seed`.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            The classes to stratify by.
        groups : array-like of shape (n_rows,) or None
            Rows of one group stay on one side of every split.
        validation : bool, default=True
            Whether to hold out validation rows from each training set.

        Returns
        -------
        list of Split
        """
        return make_splits(
            y, groups, folds=self.folds, repeats=self.repeats, seed=self.seed, validation=validation
        )

    @property
    def image_caption(self) -> str:
        """The images, settings and folds, in one line."""
        kind = "the paper's partitions" if self.has_published_folds else "seeded folds"
        folds = self._describe_folds(kind, self.xrays.manifest, NO_IDS)
        return f"{self.xrays.name}, {self.image_size} px, {self._describe_training()}; {folds}"

    def _describe_training(self) -> str:
        return (
            f"{self.epochs} epochs, batch {self.batch_size}, code {self.n_components}, "
            f"μ {self.mu:g}, ζ {self.zeta:g}"
        )

    @property
    def cohort_caption(self) -> str:
        """The cohort, settings and folds, in one line."""
        folds = self._describe_folds("seeded folds", self.patients.manifest, ONE_ROW_PER_PATIENT)
        return (
            f"{self.patients.name}, α {self.alpha:g}, β {self.beta:g}, "
            f"latent size {self.latent_size}, at most {self.max_epochs} epochs; {folds}"
        )

    def _describe_folds(self, kind: str, manifest: Manifest, without_ids: str) -> str:
        subset = f", only {format_list(self.only_folds)}" if self.only_folds else ""
        grouping = "split by patient" if manifest.has_patients else without_ids
        return f"{kind} ({self.repeats}×{self.folds}{subset}), seed {self.seed}, {grouping}"
