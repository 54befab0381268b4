"""Refreshes the notebooks' committed outputs, and the figures in figures/.

Only the quick profile is run, with no data directory, so no real X-ray can reach an output.
The dual-loss figures show CovILD, and are not replaced: see CONTRIBUTING.md.
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from slicer_ae import cli
from slicer_ae.utils.files import NOTEBOOK_DIRECTORY

ROOT = Path(__file__).parents[1]
RUN = ROOT / "runs" / "publish"


def copy_outputs(source: Path) -> None:
    """Give the notebook `source` the outputs of its run, and nothing else of papermill's."""
    notebook = nbformat.read(source, 4)
    executed = {cell.id: cell for cell in nbformat.read(RUN / "notebooks" / source.name, 4).cells}
    for count, cell in enumerate((c for c in notebook.cells if c.cell_type == "code"), start=1):
        # A progress bar that has closed leaves an output with no data.
        outputs = [output for output in executed[cell.id].outputs if output.get("data") != {}]
        cell.execution_count, cell.outputs = count, outputs
        for output in outputs:
            if "execution_count" in output:
                output.execution_count = count
    nbformat.write(notebook, source)


def main(numbers: list[str]) -> None:
    paths = sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb"))
    output_directory = os.path.relpath(RUN)  # notebooks print it, and outputs hold no absolute path
    with TemporaryDirectory() as empty:
        os.environ["SLICER_AE_DATA"] = empty
        for source in (path for path in paths if path.name[:2] in numbers or not numbers):
            if cli.main(["run", source.name[:2], "--out", output_directory]):
                sys.exit(1)
            copy_outputs(source)
    for figure in (RUN / "figures").glob("slicer_*.png"):
        shutil.copy(figure, ROOT / "figures")


if __name__ == "__main__":
    main(sys.argv[1:])
