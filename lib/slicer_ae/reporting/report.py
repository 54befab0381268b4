"""`report.html`: one self-contained page. `evaluation.clinical` computes its statistics."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..errors import format_list
from ..evaluation import clinical
from ..evaluation.clinical_intervals import Estimate
from ..evaluation.clinical_population import SUBGROUP, compute_standardized_difference
from ..utils.files import write_text
from ..utils.versions import get_versions
from .plots import plot_clinical_curves

NOT_ESTIMABLE = "not estimable"


@dataclass(frozen=True)
class Study:
    """The facts that a report states beside the statistics of its predictions.

    Attributes
    ----------
    name, outcome : str
        What the report calls the data, and the source of the labels.
    reported_classes : sequence of str
        Each is reported against the rest.
    part_names : dict
        The class name of the model's "image" and "table" parts.
    predictors : sequence of str
        The input columns.
    threshold : (str, float) or None
        A class, and the probability from which it is predicted. None is the most probable class.
    prevalences : dict or None
        Each class's training prevalence, if predictions are relative to it.
    counts : dict
        The numbers of records read and excluded. None means not checked.
    characteristics : dict
        For each population, the `summarize_column` of each column.
    is_synthetic : bool
    details : dict
        What only the development template, or only the external one, uses.
    """

    name: str
    outcome: str
    reported_classes: Sequence[str]
    part_names: Mapping[str, str]
    predictors: Sequence[str]
    threshold: tuple[str, float] | None
    prevalences: Mapping[str, float] | None
    counts: Mapping[str, int | None]
    characteristics: Mapping[str, Mapping[str, Any]]
    is_synthetic: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)


def write_report(rows: pd.DataFrame, study: Study, directory: Path, table_name: str) -> Path:
    """Write `report.html`, and a copy in `reports/` that other notebooks do not overwrite.

    Parameters
    ----------
    rows : DataFrame
        Held-out predictions, as `evaluation.clinical` describes them.
    study : Study
    directory : Path
        The run's output directory.
    table_name : {"out_of_fold", "elsewhere"}
        The table that holds `rows`, which names the template and the copy.

    Returns
    -------
    Path
        The copy.
    """
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "interval": format_estimate,
        "decimal": _format_decimal,
        "significant": _format_significant,
        "prose": lambda items: format_list(items, 200),
    }
    records = rows[rows["repeat"] == 0]
    page = environment.get_template(f"{table_name}.html.jinja").render(
        study=study,
        table_name=table_name,
        record_count=len(records),
        group_count=records["group"].nunique(),
        patient_count=records["patient"].nunique() if "patient" in records else None,
        repeat_count=rows["repeat"].nunique(),
        class_counts=records["label"].value_counts().sort_index().to_dict(),
        results={name: _compute_results(rows, name) for name in study.reported_classes},
        forecast_errors=clinical.summarize_forecast_errors(rows).to_dict("index"),
        compute_standardized_difference=compute_standardized_difference,
        versions=get_versions(),
        **study.details,
    )
    write_text(page, path := directory / "reports" / f"{table_name}.html")
    write_text(page, directory / "report.html")
    return path


def format_estimate(values: Sequence[float]) -> str:
    """Format an estimate and its limits as `0.750 (0.700 to 0.800)`, or say what is missing."""
    estimate, low, high = map(_format_decimal, values)
    if estimate == NOT_ESTIMABLE:
        return estimate
    return (
        f"{estimate} (CI {NOT_ESTIMABLE})"
        if low == NOT_ESTIMABLE
        else f"{estimate} ({low} to {high})"
    )


def _compute_results(rows: pd.DataFrame, positive: str) -> dict[str, Any]:
    measures = clinical.compute_measures(rows, positive).drop(columns="class")
    plot_clinical_curves(rows, positive).savefig(png := io.BytesIO(), format="png", dpi=150)
    recalibrated = f"p_{positive} ({clinical.RECALIBRATED})"
    return {
        "measures": {name: Estimate(*values) for name, values in measures.iterrows()},
        "confusion": clinical.compute_confusion_matrix(rows, positive).tolist(),
        "figure": base64.b64encode(png.getvalue()).decode(),
        "baselines": clinical.compare_baselines(rows, positive),
        "subgroups": {
            column.removeprefix(SUBGROUP): clinical.compare_subgroups(rows, positive, column)
            for column in rows
            if column.startswith(SUBGROUP)
        },
        "sites": clinical.compare_subgroups(rows, positive, "site") if "site" in rows else {},
        "recalibrated_brier": (
            clinical.compute_brier_score(rows, positive, recalibrated)
            if recalibrated in rows
            else None
        ),
    }


def _format_decimal(value: float, decimals: int = 3) -> str:
    return f"{value:z.{decimals}f}".replace("-", "−") if np.isfinite(value) else NOT_ESTIMABLE


def _format_significant(value: float) -> str:
    if not np.isfinite(value):
        return NOT_ESTIMABLE
    return _format_decimal(value, max(0, 2 - int(np.floor(np.log10(abs(value) or 1)))))
