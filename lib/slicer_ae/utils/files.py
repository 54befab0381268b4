"""The locations of the package's resources, and safe ways to write files."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from uuid import uuid4

if TYPE_CHECKING:
    import pandas as pd

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel carries notebooks/, data/ and docs/ inside the package. A checkout has them at its root.
RESOURCE_DIRECTORY = (
    PACKAGE_DIRECTORY / "bundled"
    if (PACKAGE_DIRECTORY / "bundled").is_dir()
    else PACKAGE_DIRECTORY.parents[1]
)
NOTEBOOK_DIRECTORY = RESOURCE_DIRECTORY / "notebooks"


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that then replaces `path`, so that no partial file is visible."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(text: str, path: str | Path) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with atomic_write(path) as temporary:
        temporary.write_text(text, "utf-8")


def write_pdf(figure: Any, path: str | Path) -> None:
    """Write a matplotlib `figure` with embedded TrueType fonts, which publishers require."""
    from matplotlib import rc_context

    with atomic_write(path) as temporary, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, format="pdf")


@contextmanager
def make_scratch_directory(parent: str | Path, prefix: str) -> Iterator[Path]:
    """Yield a private directory in `parent`, which is deleted even if this process is killed."""
    with TemporaryDirectory(dir=parent, prefix=prefix, ignore_cleanup_errors=True) as directory:
        cleanup = ["/bin/sh", "-c", 'trap "" INT TERM HUP; read _; rm -rf -- "$0"', directory]
        with subprocess.Popen(cleanup, stdin=subprocess.PIPE, start_new_session=True):
            yield Path(directory)


def write_csv(table: "pd.DataFrame", path: str | Path) -> None:
    """Write `table` atomically, with an apostrophe before text that would run as a formula."""

    def escape_formula(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
        return f"'{cell}" if is_formula and not re.fullmatch(r"[+-]?[\d.]+", cell) else cell

    escaped = table.apply(
        lambda column: column if column.dtype.kind in "biuf" else column.map(escape_formula)
    )
    with atomic_write(path) as temporary:
        escaped.rename(columns=escape_formula).to_csv(temporary, index=False)
