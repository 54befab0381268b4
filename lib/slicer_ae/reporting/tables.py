"""Loads the published and recorded tables, and displays and summarizes tables of scores."""

import html
import json

import pandas as pd

from ..evaluation.significance import compare_with_reference
from ..utils.files import RESOURCE_DIRECTORY


def load_published(name: str) -> pd.DataFrame:
    """Return the table `name` as a paper printed it."""
    return pd.read_csv(RESOURCE_DIRECTORY / "data" / "published" / f"{name}.csv")


def load_recorded(name: str) -> pd.DataFrame:
    """Return the table `name` of every recorded run, with the run's name in the column `data`."""
    files = sorted((RESOURCE_DIRECTORY / "data" / "results").glob(f"*/{name}.csv"))
    tables = {file.parent.name: pd.read_csv(file) for file in files}
    return pd.concat(tables, names=["data"]).reset_index(0).reset_index(drop=True)


def load_recorded_captions(name: str) -> str:
    """Return a line with the data and settings of each run that recorded the table `name`."""
    notes = sorted((RESOURCE_DIRECTORY / "data" / "results").glob(f"*/{name}.json"))
    return "\n".join(
        f"{note.parent.name}: {json.loads(note.read_bytes())['caption']}" for note in notes
    )


def summarize_comparison(
    scores: pd.DataFrame, folds: int, source: str, reference: str = "Slicer"
) -> str:
    """Describe how the accuracy of `reference` differs from that of each other feature set."""
    if source == "synthetic phantoms":
        return "No verdict: these images are synthetic, so their scores are not evidence."
    subsets = {"all four classifiers": scores, "without the GP": scores.query("classifier != 'GP'")}
    lines = [f"{reference} minus each baseline, in points of accuracy (95% CI; Holm-adjusted p):"]
    for name, subset in subsets.items():
        for row in compare_with_reference(subset, reference, folds).itertuples():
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
