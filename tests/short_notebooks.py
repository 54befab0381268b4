"""Copies the notebooks for nbval, with less training: `short_notebooks.py OUTPUT_DIRECTORY`.

No output that nbval compares depends on trained weights, because those differ between CPUs.
"""

import sys
from pathlib import Path

import nbformat
from slicer_ae.notebook.config import load_profile
from slicer_ae.notebook.signature import nest_options, read_signature

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
EPOCH_COUNT = 2
OVERRIDES = {"epochs": EPOCH_COUNT, "max_epochs": 20}


def find_tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def override_parameters(notebook, path, values):
    """Append to the parameters cell of `notebook`, read from `path`, the `values` that it takes."""
    parameter_names = read_signature(path).parameter_names
    overrides = nest_options(path, {k: v for k, v in values.items() if k in parameter_names})
    for cell in find_tagged(notebook, "parameters"):
        cell.source += "".join(f"\n{name} = {value!r}" for name, value in overrides.items())


def replace_text(text, old, new):
    """Replace `old`, which must occur: otherwise nbval would silently train at full length."""
    if old not in text:
        raise ValueError(f"The notebook does not contain {old!r}. Update short_notebooks.py.")
    return text.replace(old, new)


def shorten_notebook(path):
    text, overrides = path.read_text("utf-8"), OVERRIDES | {"repeats": 1}
    if path.name.startswith("03"):  # its Table 3 prints `epochs`, so only its `fit` call changes
        return nbformat.reads(replace_text(text, "epochs=run.epochs", f"epochs={EPOCH_COUNT}"), 4)
    if path.name.startswith("04"):  # it prints its splits, under a caption with the epoch count
        caption, profile = "phantoms, {image_size} px, {epochs} epochs", load_profile("quick")
        text = replace_text(text, *(caption.format_map(p) for p in (profile, profile | OVERRIDES)))
        overrides = OVERRIDES
    override_parameters(notebook := nbformat.reads(text, 4), path, overrides)
    return notebook


if __name__ == "__main__":
    for path in NOTEBOOKS:
        nbformat.write(shorten_notebook(path), Path(sys.argv[1], path.name))
