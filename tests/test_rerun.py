"""A notebook that is run again with another parameter shows what a fresh kernel shows."""

import copy

import nbclient
import nbformat
import pytest
from short_notebooks import NOTEBOOKS, override_parameters

SMALL = {"image_size": 16, "epochs": 1, "max_epochs": 2, "folds": 2, "repeats": 1, "n_jobs": 1}


def collect_outputs(path, directory, seeds):
    """The last round's text and pictures, after a round of all cells for each of `seeds`."""
    notebook, rounds = nbformat.read(path, 4), []
    for seed in seeds:
        rounds.append(each := copy.deepcopy(notebook))
        override_parameters(each, path, SMALL | {"seed": seed})
    notebook.cells = [cell for each in rounds for cell in each.cells if cell.cell_type == "code"]
    directory.mkdir()
    resources = {"metadata": {"path": directory}}
    nbclient.NotebookClient(notebook, resources=resources, coalesce_streams=True).execute()
    return [
        output.get("text") or {kind: output.data.get(kind) for kind in ("text/html", "image/png")}
        for cell in notebook.cells[-len(notebook.cells) // len(seeds) :]
        for output in cell.outputs
    ]


@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=[] if p.name[:2] == "01" else pytest.mark.slow) for p in NOTEBOOKS],
    ids=lambda path: path.name[:2],
)
def test_a_second_run_equals_a_fresh_one(path, tmp_path):
    again, fresh = (
        collect_outputs(path, tmp_path / "again", [0, 1]),
        collect_outputs(path, tmp_path / "fresh", [1]),
    )
    assert fresh and again == fresh
