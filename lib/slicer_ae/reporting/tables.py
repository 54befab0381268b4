"""Loads the published and recorded tables, and displays and summarizes tables of scores."""

import html
import json

import numpy as np
import pandas as pd

from ..errors import InputError
from ..evaluation.significance import Splits, compare_with_reference
from ..evaluation.splits import Split, read_splits
from ..utils.files import RESOURCE_DIRECTORY

RESULTS_DIRECTORY = RESOURCE_DIRECTORY / "data" / "results"


def load_published(name: str) -> pd.DataFrame:
    """Return the table `name` as a paper printed it."""
    return pd.read_csv(RESOURCE_DIRECTORY / "data" / "published" / f"{name}.csv")


def load_recorded(name: str) -> pd.DataFrame:
    """Return the table `name` of every recorded run, with the run's name in the column `data`."""
    files = sorted(RESULTS_DIRECTORY.glob(f"*/{name}.csv"))
    tables = {file.parent.name: pd.read_csv(file) for file in files}
    return pd.concat(tables, names=["data"]).reset_index(0).reset_index(drop=True)


def load_recorded_captions(name: str) -> str:
    """Return a line with the data and settings of each run that recorded the table `name`."""
    notes = sorted(RESULTS_DIRECTORY.glob(f"*/{name}.json"))
    return "\n".join(
        f"{note.parent.name}: {json.loads(note.read_bytes())['caption']}" for note in notes
    )


def load_recorded_splits(run_name: str) -> list[Split]:
    """Return the splits of the recorded run `run_name`, such as "covidgr-512", by fold number."""
    return read_splits(RESULTS_DIRECTORY / run_name / "splits.npz")[0]


def load_recorded_run(run_name: str) -> tuple[pd.DataFrame, list[Split], np.ndarray]:
    """Return the scores, splits and 0/1 labels of a run that a user's method can be added to."""
    if run_name != "covidgr-512":
        raise InputError(f'recorded cannot be {run_name!r}. The one such run is "covidgr-512".')
    splits, y = read_splits(RESULTS_DIRECTORY / run_name / "splits.npz")
    return pd.read_csv(RESULTS_DIRECTORY / run_name / "slicer_folds.csv"), splits, np.asarray(y)


def compare_recorded(
    scores: pd.DataFrame, reference: str, metric: str = "accuracy", by: str = "features"
) -> pd.DataFrame:
    """Apply `compare_with_reference` to each run in `load_recorded`'s `scores`, on its own splits.

    Returns
    -------
    DataFrame
        Indexed by the run's name and the other method's.
    """
    tables = {
        name: compare_with_reference(rows, reference, load_recorded_splits(name), metric, by)
        for name, rows in scores.groupby("data")
    }
    return pd.concat({name: table.set_index(by) for name, table in tables.items()}, names=["data"])


def summarize_comparison(
    scores: pd.DataFrame, splits: Splits, source: str, reference: str = "Slicer"
) -> str:
    """Describe how the accuracy of `reference` differs from that of each other feature set."""
    if source == "synthetic phantoms":
        return "No verdict: these images are synthetic, so their scores are not evidence."
    subsets = {"all four classifiers": scores, "without the GP": scores.query("classifier != 'GP'")}
    lines = [f"{reference} minus each baseline, in points of accuracy (95% CI; Holm-adjusted p):"]
    for name, subset in subsets.items():
        for row in compare_with_reference(subset, reference, splits).itertuples():
            direction = "better" if row.difference > 0 else "worse"
            conclusion = direction if row.p_holm < 0.05 else "not significant"
            estimate = (
                f"{row.difference:+.1f} ({row.low:+.1f} to {row.high:+.1f}; {row.p_holm:.3f})"
            )
            lines.append(f"  {row.features}, {name}: {estimate}, {conclusion}")
    return "\n".join(lines)


def show_table(table: pd.DataFrame | pd.Series, caption: str, decimals: int = 3) -> None:
    """Display `table` under `caption`, as HTML for readers and as text for nbval."""
    from IPython.display import display  # scripts use this module without IPython

    table = pd.DataFrame(table)
    options = {
        "float_format": f"{{:.{decimals}f}}".format,
        "na_rep": "–",
        "index": any(table.index.names) or table.index.dtype.kind not in "iu",
    }
    with pd.option_context("display.max_colwidth", None):
        text, body = table.to_string(**options), table.to_html(border=0, **options)
    title = html.escape(caption).replace("\n", "<br>")
    page = f'<div class="tex2jax_ignore mathjax_ignore"><p><small>{title}</small></p>{body}</div>'
    display({"text/plain": f"{caption}\n{text}", "text/html": page}, raw=True)
