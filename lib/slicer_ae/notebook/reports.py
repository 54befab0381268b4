"""Collects a run's facts for the reports of notebooks 12 and 13, and announces the results."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.manifest import Manifest
from ..data.options import find_column
from ..data.overlap import count_absent_files
from ..data.request import FOLLOW_UP, INPUT
from ..errors import format_list
from ..estimators.predictor import Predictor, SingleModelPredictor
from ..estimators.preprocessing import ColumnEncoder, find_frequent_levels, pool_infrequent_levels
from ..evaluation import clinical
from ..evaluation.clinical_population import Definition, define_column, summarize_column
from ..reporting.report import Study, format_estimate, write_report
from .external_validation import ExternalData
from .run import Run
from .summary import has_distribution_shift

_NAMED_OUTCOMES = {
    "NHEFS": "death, or hypertension (140 mmHg systolic or 90 diastolic, or more), at follow-up",
    "MI complications": "any of twelve complications of myocardial infarction, including death",
}
_OVERLAP_CHECKS = {"same id": "patient identifier", "same picture": "image content"}
# For each notebook: its table of measures, its report's copy, and what its AUC is called.
_OUTPUTS = {
    "12": ("own_measures", "out_of_fold", "Cross-validated"),
    "13": ("elsewhere_measures", "elsewhere", "External"),
}


def summarize_development(run: Run, held_out: pd.DataFrame) -> dict[str, Any]:
    """Summarize the training data and the cross-validation, for a `Predictor`'s `development_`.

    Parameters
    ----------
    run : Run
    held_out : DataFrame
        The result of `clinical.collect_out_of_fold`.

    Returns
    -------
    dict
        Summary statistics, with no row, id or file name.
    """
    manifest = _select_labelled(run.joined[1])
    definitions = _define_characteristics(run, manifest)
    repeats = f", repeated {run.repeats} times" if run.repeats > 1 else ""
    return {
        "outcome": _describe_outcome(manifest),
        "design": (
            "leave-one-site-out cross-validation"
            if run.site
            else f"{run.folds}-fold cross-validation{repeats}"
        ),
        "record_count": len(manifest.rows),
        "measures": {
            name: clinical.compute_measures(held_out, name).drop(columns="class").T.to_dict("list")
            for name in run.reported_classes
        },
        "definitions": definitions,
        "characteristics": _summarize_columns(manifest.columns, definitions),
        "subgroups": run.define_subgroups(run.joined[1]),
    }


def write_development_report(
    run: Run,
    predictor: Predictor,
    held_out: pd.DataFrame,
    importance: pd.DataFrame,
    name: str,
    is_synthetic: bool = False,
) -> dict[str, Any]:
    """Write notebook 12's report and its table of participants.

    Parameters
    ----------
    run : Run
    predictor : Predictor
        The estimator that was cross-validated.
    held_out, importance : DataFrame
        The results of `clinical.collect_out_of_fold` and `collect_importance`.
    name : str
        What the report calls the data.
    is_synthetic : bool, default=False

    Returns
    -------
    dict
        The result of `summarize_development`.
    """
    development, manifest = summarize_development(run, held_out), _select_labelled(run.joined[1])
    definitions, labels = development["definitions"], manifest.rows["label"]
    characteristics = {"All records": development["characteristics"]} | {
        f"Outcome “{label}”": _summarize_columns(manifest.columns[labels == label], definitions)
        for label in sorted(set(labels))
    }
    parts = {"image": predictor.images, "table": predictor.table}
    ranges = importance.groupby(["class", "predictor"])["brier_increase"].agg(
        ["mean", "min", "max"]
    )
    ranked = ranges.sort_values("mean", ascending=False).reset_index().groupby("class")
    study = Study(
        name=name,
        outcome=development["outcome"],
        reported_classes=run.reported_classes,
        part_names={key: type(part).__name__ for key, part in parts.items() if part is not None},
        predictors=list(manifest.get_columns(INPUT)),
        threshold=_get_threshold(predictor),
        prevalences=labels.value_counts(normalize=True).to_dict(),
        counts=_count_records(run.joined[1]),
        characteristics=characteristics,
        is_synthetic=is_synthetic or run.images == "phantoms",
        details={
            "design": development["design"],
            "site": run.site,
            "seed": run.seed,
            "settings": _describe_settings(run, predictor),
            "is_calibrated": True,
            "parameter_count": _count_parameters(manifest),
            "importance": {label: table.to_dict("records") for label, table in ranked},
        },
    )
    _save_participants(run, "out_of_fold", labels, manifest.columns[list(definitions)], name)
    write_report(held_out, study, run.output_directory, "out_of_fold")
    return development


def write_external_report(
    run: Run,
    model: Predictor,
    external: ExternalData,
    overlap: pd.DataFrame,
    predictions: pd.DataFrame,
    name: str,
    is_synthetic: bool = False,
) -> None:
    """Write notebook 13's report and its table of participants.

    Parameters
    ----------
    run : Run
    model : Predictor
    external : ExternalData
    overlap, predictions : DataFrame
        The results of `find_training_overlap` and `predict_external_data`.
    name : str
        What the report calls the data.
    is_synthetic : bool, default=False
    """
    manifest, development = external.manifest, model.development_
    analysed = manifest.columns.loc[predictions.index]
    if development:
        sources = {each: find_column(analysed, each) for each in development["definitions"]}
        definitions = {each: development["definitions"][each] for each in sources if sources[each]}
        columns = analysed[[sources[each] for each in definitions]].set_axis(
            list(definitions), axis=1
        )
        characteristics = {
            "Development": {each: development["characteristics"][each] for each in definitions}
        }
    else:
        definitions, characteristics, sources = _define_characteristics(run, manifest), {}, {}
        columns = analysed[list(definitions)]
    characteristics["External validation"] = _summarize_columns(columns, definitions)
    overlap_count = int(pd.notna(external.rows.y).sum()) - len(predictions)
    encoder, path = model.get_encoder(), Path(str(run.model)).expanduser()
    class_names = predictions["label"].groupby(manifest.rows["label"]).first()
    is_single = isinstance(model, SingleModelPredictor)
    study = Study(
        name=name,
        outcome=_describe_outcome(manifest),
        reported_classes=external.reported_classes,
        part_names={key: type(part).__name__ for key, part in model.parts_.items()},
        predictors=encoder.names_ if encoder else [],
        threshold=_get_threshold(model),
        prevalences=None
        if is_single
        else dict(zip(map(str, model.classes_), model.prior_, strict=True)),
        counts=_count_records(manifest)
        | {"Excluded: also in the development data": overlap_count if overlap.size else None},
        characteristics=characteristics,
        is_synthetic=is_synthetic or run.new_images == "phantoms",
        details={
            "development": development,
            "model_name": path.name,
            "model_hash": sha256(path.read_bytes()).hexdigest()[:12],
            "is_calibrated": hasattr(model, "head_"),
            "renamed_classes": {old: new for old, new in class_names.items() if old != new},
            "is_shifted": has_distribution_shift(predictions),
            "overlap_checks": [_OVERLAP_CHECKS[check] for check in overlap],
            "absent_file_count": run.training_manifest
            and count_absent_files(Path(run.training_manifest).expanduser()),
            "unseen_counts": model.count_unseen_levels(external.rows.X.loc[predictions.index]),
            "absent_columns": [each for each in sources if not sources[each]],
        },
    )
    _save_participants(run, "elsewhere", predictions["label"], columns, name)
    write_report(predictions, study, run.output_directory, "elsewhere")


def describe_reports(directory: Path, notebook_numbers: Sequence[str]) -> list[str]:
    """Give the AUCs that notebooks have just written to `directory`, and the reports' paths.

    Parameters
    ----------
    directory : Path
    notebook_numbers : sequence of str
        In the order of execution. Only "12" and "13" write reports.

    Returns
    -------
    list of str
    """
    numbers, lines = [number for number in notebook_numbers if number in _OUTPUTS], []
    for number in numbers:
        table_name, _, kind = _OUTPUTS[number]
        measures = pd.read_csv(
            directory / "tables" / f"{table_name}.csv", converters={"class": str}
        )
        auc = measures.set_index("measure").loc["AUC"]
        estimate = format_estimate(auc[["estimate", "low", "high"]].tolist())
        lines.append(f"{kind} AUC for class {auc['class']}, with its 95% CI: {estimate}")
    for number, (_, report_name, _) in _OUTPUTS.items():
        path = directory / "reports" / f"{report_name}.html"
        if numbers and number == numbers[-1]:
            lines.append(f"Notebook {number}'s report: {directory / 'report.html'} (copy: {path})")
        elif numbers and path.exists():
            lines.append(f"Notebook {number}'s report: {path}")
    return lines


def _select_labelled(manifest: Manifest) -> Manifest:
    return manifest.select_rows(manifest.rows["label"].notna().to_numpy())


def _get_threshold(model: Predictor) -> tuple[str, float] | None:
    return None if model.threshold is None else (str(model.positive), model.threshold)


def _define_characteristics(run: Run, manifest: Manifest) -> dict[str, Definition]:
    names = [*manifest.get_columns(INPUT), *run.define_subgroups(manifest)]
    groups = manifest.rows["group"].to_numpy()
    return {name: define_column(manifest.columns[name], groups, 2) for name in names}


def _summarize_columns(
    columns: pd.DataFrame, definitions: Mapping[str, Definition]
) -> dict[str, Any]:
    return {name: summarize_column(columns[name], each) for name, each in definitions.items()}


def _save_participants(
    run: Run, table_name: str, labels: pd.Series, columns: pd.DataFrame, caption: str
) -> None:
    table = labels.to_frame("label").join(columns.add_prefix("column: "))
    run.save_table(table, f"{table_name}_participants", caption)


def _count_records(manifest: Manifest) -> dict[str, int | None]:
    """Count the records read, and those excluded for each reason."""
    dropped = manifest.dropped_counts
    counts: dict[str, int | None] = {"Records read": len(manifest.rows) + sum(dropped.values())}
    if manifest.listing and manifest.listing.skipped_files:
        counts["Other files, not read as images"] = len(manifest.listing.skipped_files)
    counts["Duplicate records (retained)"] = manifest.duplicate_count
    reasons = {**dropped, "outcome unknown": manifest.rows["label"].isna().sum()}
    return counts | {f"Excluded: {reason}": int(count) for reason, count in reasons.items()}


def _count_parameters(manifest: Manifest) -> int:
    """Count the coefficients that a regression on the inputs would have, without its intercept."""
    if (inputs := manifest.get_columns(INPUT)).empty:
        return 0
    frequent_levels = find_frequent_levels(inputs, np.asarray(manifest.rows["group"]))
    encoder = ColumnEncoder().fit(pool_infrequent_levels(inputs, frequent_levels))
    return sum(len(levels) - 1 if levels else 1 for levels in encoder.levels_)


def _describe_outcome(manifest: Manifest) -> str:
    if not manifest.tables and not manifest.listing and manifest.source in _NAMED_OUTCOMES:
        return _NAMED_OUTCOMES[str(manifest.source)]
    classes = format_list(f"“{name}”" for name in sorted(manifest.rows["label"].dropna().unique()))
    if columns := list(manifest.get_columns("label")):
        return f"the variable “{columns[0]}”, with the classes {classes}"
    if manifest.listing is None and (columns := list(manifest.get_columns(FOLLOW_UP))):
        return f"a composite of any of {format_list(columns, 50)} at follow-up"
    return f"the label of each image, with the classes {classes}"


def _describe_settings(run: Run, predictor: Predictor) -> str:
    settings = []
    if predictor.images is not None:
        settings += [f"images of {run.image_size}×{run.image_size} pixels"]
        settings += [f"a ridge penalty of {run.mu / run.zeta:g} for the support vector machine"]
    if predictor.table is not None and run.classifier == "autoencoder":
        settings += [
            f"{run.latent_size} latent variables",
            f"loss weights of {run.alpha:g} for classification and {run.beta:g} for reconstruction",
            f"at most {run.max_epochs} training epochs",
        ]
    return format_list(settings)
