"""The parameters that a notebook takes: those of its `parameters` cell, and its `options`."""

import json
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, format_list
from ..utils.files import NOTEBOOK_DIRECTORY

OPTIONS_KEY = "slicer_ae_options"  # the notebook metadata that lists the keys of `options`
FALLBACK_KEY = "slicer_ae_image_fallback"  # the metadata that says what replaces `images=None`
# In a notebook that reads either the images or the cohort, each set applies to only that source.
IMAGE_PARAMETERS = {"image_size", "file", "pattern", "skip_missing", "scale"}
COHORT_PARAMETERS = {"cohort", "inputs", "follow_up", "visits"}
EXECUTION_PARAMETERS = {"out", "n_jobs", "scheduler", "train"}  # they change no result


class NotebookSignature(NamedTuple):
    """The inputs of one notebook."""

    parameter_names: frozenset[str]  # its variables and `option_names`
    option_names: frozenset[str]  # the keys of its `options` dictionary
    image_fallback: str | None  # what it reads if `images` is None: "cohort" or "digits"


@cache
def read_signature(path: Path) -> NotebookSignature:
    """Parse the `parameters` cell and the metadata of the notebook `path`."""
    notebook = json.loads(path.read_bytes())
    cells = [c for c in notebook["cells"] if "parameters" in c["metadata"].get("tags", ())]
    names = list_assigned_names("\n".join("".join(cell["source"]) for cell in cells))
    option_names = frozenset(notebook["metadata"].get(OPTIONS_KEY, ()))
    image_fallback = notebook["metadata"].get(FALLBACK_KEY)
    parameter_names = (option_names | names) - {"options", "profile"}
    return NotebookSignature(parameter_names, option_names, image_fallback)


def list_assigned_names(source: str) -> set[str]:
    """Return the variables that the cell `source` assigns at the start of a line."""
    return set(re.findall(r"^(\w+)(?::[^=\n]+)? *=(?!=)", source, re.M))


def list_notebooks() -> dict[str, Path]:
    """Return the path of every notebook, by its two-digit number."""
    return {path.name[:2]: path for path in sorted(NOTEBOOK_DIRECTORY.glob("[0-9][0-9]_*.ipynb"))}


def get_used_parameters(path: Path, has_images: bool) -> set[str]:
    """Return the parameters that affect the notebook `path`, with or without `images`."""
    names, _, image_fallback = read_signature(path)
    if image_fallback == "cohort":
        return set(names) - (COHORT_PARAMETERS if has_images else IMAGE_PARAMETERS)
    return set(names)


def require_used(given: Collection[str], used: Mapping[Path, set[str]]) -> None:
    """Raise an `InputError` if a `given` parameter is not `used` by any of those notebooks."""
    if not (unused := set(given).difference(EXECUTION_PARAMETERS, *used.values())):
        return
    alternatives = [
        number
        for number, path in list_notebooks().items()
        if path not in used and unused <= read_signature(path).parameter_names
    ]
    message = (
        f"{format_list(sorted(unused))} would have no effect on notebook "
        f"{format_list([path.name[:2] for path in used])}. Remove it"
        + (f", or run one that takes it: {', '.join(alternatives)}." if alternatives else ".")
    )
    if "cohort" in unused and any(read_signature(path).image_fallback == "cohort" for path in used):
        message += " To use the cohort in place of the images, set images to none."
    raise InputError(message)


def nest_options(path: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """Move the `values` that the notebook `path` has no variable for into `options`."""
    option_names = read_signature(path).option_names
    variables = {name: value for name, value in values.items() if name not in option_names}
    options = {name: value for name, value in values.items() if name in option_names}
    return variables | ({"options": options} if options else {})
