"""What was read and what was predicted, as text, a contact sheet and the manifest's file."""

import textwrap
from collections import defaultdict
from hashlib import sha256
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom

from ..data.cells import parse_flags
from ..data.image_set import ImageSet
from ..data.manifest import Manifest
from ..errors import format_list
from ..estimators.predictor import Predictor
from ..reporting.plots import plot_image_grid
from ..utils.files import write_csv, write_text
from . import outputs
from .inputs import NO_IDS, ONE_ROW_PER_PATIENT, Inputs

_MAX_COLUMNS = 200  # named for each role and type
_MAX_CLASSES, _IMAGES_PER_CLASS = 6, 8  # of the contact sheet


def summarize_manifest(manifest: Manifest) -> str:
    """Describe the files, classes, patients and duplicates, then the columns by role and type.

    Parameters
    ----------
    manifest : Manifest

    Returns
    -------
    str
    """
    rows, listing = manifest.rows, manifest.listing
    counts = rows["label"].value_counts().sort_index()
    classes = format_list(f"{name} ({n})" for name, n in counts.items()) or "none"
    unlabelled_count, duplicate_count = rows["label"].isna().sum(), manifest.duplicate_count
    patients = NO_IDS if listing else ONE_ROW_PER_PATIENT
    if manifest.has_patients:
        patients = f"{rows['patient'].nunique()}, from {manifest.options.patient}"
    lines = {
        "Images" if listing else "Rows": str(len(rows)),
        "Classes": classes + f"; {unlabelled_count} with no class" * bool(unlabelled_count),
        "Patients": "not declared" if manifest.needs_patient else patients,
        "Duplicates": str(duplicate_count)
        + ", each grouped with its original" * bool(duplicate_count),
        "Groups": f"{rows['group'].nunique()}, each kept whole in every split",
        "Left out": "; ".join(f"{n} ({reason})" for reason, n in manifest.dropped_counts.items()),
        "Encoding": "; ".join(
            f"{t.encoding} ({t.path.name})" for t in manifest.tables if t.encoding
        ),
    }
    if manifest.scale:
        lines["Grey scale"] = f"{manifest.scale}, for files that do not specify white"
    if listing and (skipped := listing.skipped_files):
        lines["Skipped files"] = f"{len(skipped)}: {format_list(skipped, 5)}"
    columns = defaultdict(list)
    for name, role in manifest.roles.items():
        columns[f"{role.capitalize()} ({infer_column_type(manifest.columns[name])})"].append(name)
    lines |= {kind: format_list(names, _MAX_COLUMNS) for kind, names in sorted(columns.items())}
    width = max(map(len, lines)) + 2
    return "\n".join(
        textwrap.fill(
            text,
            100,
            initial_indent=name.ljust(width),
            subsequent_indent=" " * width,
            break_on_hyphens=False,
        )
        for name, text in lines.items()
        if text
    )


def infer_column_type(column: pd.Series) -> str:
    """Return `empty`, `yes/no`, `number` or `text`."""
    if not column.count():
        return "empty"
    if parse_flags(column) is not None:
        return "yes/no"
    return "number" if column.dtype.kind in "iuf" else "text"


def plot_contact_sheet(images: ImageSet, manifest: Manifest) -> Figure:
    """Plot a row of evenly spaced images for each class, as the networks will see them.

    Parameters
    ----------
    images : ImageSet
    manifest : Manifest
        It gives the images' classes.

    Returns
    -------
    Figure
    """
    labels, rows = manifest.rows["label"].fillna("no class"), {}
    for name in sorted(labels.value_counts().index[:_MAX_CLASSES]):
        members = np.flatnonzero(labels == name)
        indices = np.linspace(0, len(members) - 1, min(_IMAGES_PER_CLASS, len(members))).astype(int)
        rows[textwrap.fill(name, 14, max_lines=2, placeholder="…")] = images.X[members[indices]]
    return plot_image_grid(rows, f"{images.name}, {images.X.shape[1]} px", side=1.2)


def write_manifest(run: Inputs, manifest: Manifest, model_path: Path | None = None) -> Path:
    """Write `tables/manifest.csv` or, if that file must be kept, `manifest-2.csv` and so on.

    A file is kept if it was edited, if it is this run's input, or if it records a model's
    training rows and this call does not.

    Parameters
    ----------
    run : Inputs
    manifest : Manifest
    model_path : Path, optional
        The model that was trained on these rows. A second copy is written beside it.

    Returns
    -------
    Path
        The file in `tables/`.
    """
    frame, inputs = manifest.to_frame(), {table.path.resolve() for table in manifest.tables}
    purpose = "training" if model_path else "check"

    def write_safely(preferred: Path) -> Path:
        for number in count(1):
            path = preferred.with_stem(f"{preferred.stem}-{number}") if number > 1 else preferred
            stamp_path = path.with_name(f".{path.name}.stamp")
            if not path.exists():
                break
            replaceable = {
                f"{p} {sha256(path.read_bytes()).hexdigest()}" for p in ("check", purpose)
            }
            is_unedited = stamp_path.exists() and stamp_path.read_text() in replaceable
            if is_unedited and path.resolve() not in inputs:
                break
        write_csv(frame, path)
        write_text(f"{purpose} {sha256(path.read_bytes()).hexdigest()}", stamp_path)
        return path

    if model_path:
        write_safely(model_path.with_name(f"{model_path.stem}_manifest.csv"))
    return write_safely(outputs.prepare_output_directory(run.out) / "tables" / "manifest.csv")


def has_distribution_shift(predictions: pd.DataFrame) -> bool:
    """Return whether over 15% of `predictions` are unfamiliar, and significantly more than 5%."""
    if "unfamiliar" not in predictions:
        return False
    flagged, total = predictions["unfamiliar"].sum(), len(predictions)
    return bool(flagged / total > 0.15 and binom.sf(flagged - 1, total, 0.05) < 0.01)


def describe_unseen_levels(counts: dict[str, int]) -> list[str]:
    """Return a sentence for each column in `counts`, a result of `count_unseen_levels`."""
    return [
        f"{name} has a level that was absent or infrequent in training, in {count} of the records."
        for name, count in counts.items()
    ]


def describe_predictions(model: Predictor, predictions: pd.DataFrame) -> list[str]:
    """Report how many rows are out of distribution, or why the model cannot tell.

    Parameters
    ----------
    model : Predictor
    predictions : DataFrame
        The result of `model.predictions`.

    Returns
    -------
    list of str
        Sentences for whoever reads the predictions.
    """
    if "unfamiliar" not in predictions:
        is_format1 = model.format_ == 1
        reason = "it was saved by version 0.1" if is_format1 else "it is not a Predictor"
        absent = "the unfamiliar column" + " or calibrated probabilities" * is_format1
        return [f"This model cannot give {absent}, as {reason}. Notebook 12 trains one that can."]
    flagged, total = predictions["unfamiliar"].sum(), len(predictions)
    finding = f"{flagged} of {total} records ({flagged / total:.0%}) are unlike the training data"
    if has_distribution_shift(predictions):
        return [
            f"WARNING: {finding}, where about 5% is usual.",
            "Do not rely on the predictions until the model has been checked on labelled records "
            "from this source, as in notebook 13.",
        ]
    return [f"{finding}; about 5% is usual."]
