"""A run's output directory: one run writes to it at a time, and every write is atomic."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError
from ..utils.files import atomic_write, write_csv, write_pdf, write_text
from ..utils.progress import PROGRESS_VARIABLE
from ..utils.versions import get_versions

_OUTPUT_NAMES = "notebooks/ figures/ tables/ folds/ models/ example/ reports/ html/ report.html"
_locks = ExitStack()


def prepare_output_directory(out: str) -> Path:
    """Create the directory `out`, with a `.gitignore`, as its outputs may show patients."""
    directory = Path(out).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not any(directory.glob("[!.]*")):
            (directory / ".slicer-ae-run").touch()
        _ignore_outputs(directory)
    except OSError as error:
        raise InputError(
            f"Cannot write to the output directory {directory}: {error.strerror}."
        ) from None
    return directory


def _ignore_outputs(directory: Path) -> None:
    """Ignore everything in a run's own directory, and only the outputs in any other."""
    path = directory / ".gitignore"
    lines = path.read_bytes().splitlines() if path.exists() else []
    if not lines and (directory / ".slicer-ae-run").exists():
        write_text("*\n", path)
    elif b"*" not in lines:
        patterns = [f"/{name}".encode() for name in _OUTPUT_NAMES.split()]
        if missing := [pattern for pattern in patterns if pattern not in lines]:
            with path.open("ab") as file:  # the user's lines stay as they are
                file.write(b"\n" * bool(lines) + b"\n".join(missing) + b"\n")


@contextmanager
def lock_directory(directory: Path, shared: bool) -> Iterator[None]:
    """Lock `directory`. Jobs that write only their own folds take a `shared` lock."""
    with (directory / ".slicer-ae-lock").open("a+") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another run is writing to {directory}. Wait for it, or choose another --out."
            ) from None
        except OSError:  # some clusters' file systems have no locks
            pass
        yield


def hold_lock(directory: Path, shared: bool) -> None:
    """Lock `directory` until this process ends, unless the command holds the lock for it."""
    if PROGRESS_VARIABLE not in os.environ:
        _locks.close()
        _locks.enter_context(lock_directory(directory, shared))


def write_figure(figure: Any, directory: Path, name: str) -> None:
    """Write `figures/name.png` and `figures/name.pdf` in a run's output directory."""
    with atomic_write(directory / "figures" / f"{name}.png") as temporary:
        figure.savefig(temporary, format="png", dpi=130)
    write_pdf(figure, directory / "figures" / f"{name}.pdf")


def read_table_parameters(directory: Path, name: str) -> str | None:
    """Return the parameters in the note of `tables/name.csv`, if a run has written one."""
    path = directory / "tables" / f"{name}.json"
    return json.loads(path.read_bytes()).get("parameters") if path.exists() else None


def write_table(
    table: pd.DataFrame | None, directory: Path, name: str, note: dict[str, Any]
) -> None:
    """Write `tables/name.csv` and its note in a run's output directory."""
    write_table_and_note(table, directory / "tables" / f"{name}.csv", note)


def write_table_and_note(table: pd.DataFrame | None, csv: Path, note: dict[str, Any]) -> None:
    """Write `table` to `csv`, and `note` with the versions beside it. None deletes both."""
    note_path = csv.with_suffix(".json")
    note_path.unlink(missing_ok=True)  # so that a note never describes another run's table
    if table is None:
        return csv.unlink(missing_ok=True)
    write_csv(table, csv)
    text = json.dumps(note | {"versions": get_versions()}, indent=2, ensure_ascii=False)
    write_text(f"{text}\n", note_path)
