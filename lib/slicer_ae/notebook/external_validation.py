"""New files for a saved model, and their overlap with its training data."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.classes import find_positive_classes, match_classes, select_reported_classes
from ..data.image_set import ImageSet
from ..data.manifest import Manifest
from ..data.options import ReadOptions, find_column, split_list
from ..data.overlap import find_overlap
from ..data.rows import Rows, make_rows, read_files
from ..errors import InputError, format_list
from ..estimators.predictor import Predictor, SingleModelPredictor
from ..evaluation import clinical
from .inputs import Inputs


class ExternalData(NamedTuple):
    """Labelled records from another source.

    Attributes
    ----------
    rows : Rows
        With the model's class names.
    manifest : Manifest
    reported_classes : list of str
        The model's classes to report, each against the rest.
    """

    rows: Rows
    manifest: Manifest
    reported_classes: list[str]


def select_model_classes(model: Predictor, positive: str | None) -> list[str]:
    """Return the classes of `model` that `positive` names or, without it, that training named."""
    saved = model.reading_.options
    if positive is None and model.positive is not None:
        return [str(model.positive)]
    options = ReadOptions(positive=positive or saved.positive, negative=saved.negative)
    return select_reported_classes(model.classes_, options)


def apply_run_options(run: Inputs, model: Predictor, classes: list[str]) -> None:
    """Set the run's `keep` on `model`, and any `threshold`, for the one class in `classes`."""
    run.require_threshold_class(classes)
    model.keep = run.keep
    if run.threshold is not None:
        index = list(map(str, model.classes_)).index(classes[0])
        model.positive, model.threshold = model.classes_[index], run.threshold


def read_new_files(
    run: Inputs, model: Predictor, for_prediction: bool
) -> tuple[ImageSet | None, Manifest]:
    """Read `new_images` and `new_cohort` by the model's options, overridden by the run's.

    Parameters
    ----------
    run : Inputs
    model : Predictor
    for_prediction : bool
        Whether labels are unnecessary. The pixels then stay on disk.

    Returns
    -------
    images : ImageSet or None
    manifest : Manifest
    """
    schema, absent = model.reading_, []
    if "table" in model.parts_ and not schema.inputs_from_images and run.new_cohort is None:
        absent.append("-p new_cohort PATH")
    if "image" in model.parts_ and run.new_images is None:
        absent.append("-p new_images PATH")
    if absent:
        raise InputError(f"This model needs {format_list(absent)}.")
    options = schema.options.override(vars(run.read_options))
    return read_files(
        run.new_images,
        run.new_cohort,
        options,
        schema=schema,
        for_prediction=for_prediction,
        spool=for_prediction,
    )


def read_external_data(run: Inputs, model: Predictor) -> ExternalData:
    """Read labelled records from another source, and give them the model's class names.

    Parameters
    ----------
    run : Inputs
    model : Predictor
        The run's `threshold` and `keep` are set on it.

    Returns
    -------
    ExternalData
    """
    images, manifest = read_new_files(run, model, for_prediction=False)
    rows, model_classes = make_rows(images, manifest), [str(name) for name in model.classes_]
    labels = pd.Series(rows.y, dtype="str")
    if labels.nunique() < 2:
        raise InputError(
            "To validate a model, the new records need at least two classes, as directories or in "
            "a label column. For unlabelled records, use slicer-ae predict."
        )
    if set(labels.dropna()) <= set(model_classes):
        apply_run_options(run, model, classes := select_model_classes(model, run.positive))
        return ExternalData(rows, manifest, classes)
    if len(model_classes) > 2:
        raise InputError(
            f"The model's classes are {format_list(model_classes)}, and the new records have "
            f"{format_list(labels.dropna().unique())}. Give them the model's names."
        )
    was_pooled = manifest.options.negative  # the labels then follow the merged options
    options = manifest.options if was_pooled else run.read_options
    is_positive = labels.isin(find_positive_classes(labels, options, "The new data"))
    declared = model.reading_.options.positive if model.positive is None else str(model.positive)
    if declared is None and match_classes(model_classes, split_list(run.positive)):
        declared = run.positive
    (positive,) = find_positive_classes(model_classes, ReadOptions(positive=declared), "The model")
    (negative,) = set(model_classes) - {positive}
    labels = is_positive.map({True: positive, False: negative}).where(labels.notna())
    apply_run_options(run, model, [positive])
    return ExternalData(
        rows._replace(y=labels.to_numpy(object, na_value=None)), manifest, [positive]
    )


def predict_external_data(
    run: Inputs, model: Predictor, external: ExternalData, overlap: pd.DataFrame
) -> pd.DataFrame:
    """Predict the labelled records that do not overlap the training data.

    Parameters
    ----------
    run : Inputs
    model : Predictor
    external : ExternalData
    overlap : DataFrame
        The result of `find_training_overlap`.

    Returns
    -------
    DataFrame
        The table that `evaluation.clinical` takes, with the training prevalence and the
        recalibrated probabilities as baselines.
    """
    rows, manifest, classes = external
    is_scored = pd.notna(rows.y) & ~overlap.any(axis=1).to_numpy()
    records = run.make_records(rows, manifest, (model.development_ or {}).get("subgroups"))
    table = records.assign(repeat=0, label=rows.y)[is_scored]
    table = table.join(model.predictions(rows.X[is_scored])).astype({"predicted": str})
    if rows.follow_up is not None:
        observed = clinical.encode_follow_up(rows.follow_up)
        for column in table.filter(regex="^forecast_").columns.str.removeprefix("forecast_"):
            if source := find_column(observed, column):
                table[f"observed_{column}"] = observed[source]
    for name, prevalence in zip(map(str, model.classes_), model.prior_, strict=True):
        if name not in classes:
            continue
        if not isinstance(model, SingleModelPredictor):  # which records no prevalence
            table[f"p_{name} ({clinical.TRAINING_PREVALENCE})"] = prevalence
        recalibrated = clinical.recalibrate_probabilities(table, name, run.seed)
        if np.isfinite(recalibrated).all():
            table[f"p_{name} ({clinical.RECALIBRATED})"] = recalibrated
    return table


def find_training_overlap(run: Inputs, model: Predictor, rows: Rows) -> pd.DataFrame:
    """Mark the groups of `rows` that also appear in the run's `training_manifest`.

    Parameters
    ----------
    run : Inputs
    model : Predictor
    rows : Rows

    Returns
    -------
    DataFrame
        A boolean column for each kind of overlap that can be checked.
    """
    if run.training_manifest is None:
        return pd.DataFrame(index=rows.names.index)
    overlap = find_overlap(rows, Path(run.training_manifest).expanduser(), model.reading_.scale)
    overlap = overlap.drop(columns=["same id"] * ("ids" in run.keep), errors="ignore")
    groups = np.arange(len(overlap)) if rows.groups is None else rows.groups
    overlap = overlap.groupby(groups).transform("any") if overlap.size else overlap
    if pd.Series(rows.y)[~overlap.any(axis=1).to_numpy()].nunique() < 2:
        raise InputError(
            f"Nearly all of these records are also in {run.training_manifest}. If the two sources "
            "only happen to use the same patient ids, add: -p keep ids"
        )
    return overlap
