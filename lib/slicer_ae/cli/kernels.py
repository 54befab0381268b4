"""Runs notebooks in a child process group, and recognizes the files that it wrote."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import psutil

from ..errors import InputError
from ..notebook.signature import nest_options
from ..utils.files import make_scratch_directory, write_text
from ..utils.progress import PROGRESS_VARIABLE


def has_user_edits(path: Path) -> bool:
    """Return whether `path` holds anything but a notebook exactly as this command wrote it."""
    try:
        notebook = json.loads(path.read_bytes())
        return notebook["metadata"]["slicer_ae"] != _hash_sources(notebook)
    except (ValueError, LookupError, FileNotFoundError):
        return path.exists() and path.stat().st_size > 0


@contextmanager
def start_notebooks(
    jobs: Mapping[Path, dict[str, Any]], show_progress: bool
) -> Iterator[Callable[[Path, Path], None]]:
    """Start executing each notebook of `jobs` with its parameters, in order.

    Yields `wait_for(source, target)`, which waits for the next notebook, writes it to `target`,
    and raises an `InputError` if it failed. Leaving the block stops whatever is still running.
    """
    parent = gettempdir() if len(gettempdir().encode()) < 64 else "/tmp"  # socket paths are short
    with make_scratch_directory(parent, "slicer-ae-") as directory:
        variables = {
            "JUPYTER_PATH": str(directory),
            "PYTHONSAFEPATH": "1",  # a random.py in the working directory must shadow nothing
            PROGRESS_VARIABLE: "1" if show_progress else "",
            "PYTHONWARNINGS": f"{os.environ.get('PYTHONWARNINGS', '')},ignore:resource_tracker",
        }
        command = [sys.executable, "-P", "-m", f"{__package__}.runner", str(os.getpid()), directory]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with psutil.Popen(command, env=os.environ | variables, process_group=0, **pipes) as runner:

            def wait_for(source: Path, target: Path) -> None:
                result = json.loads(runner.stdout.readline() or '{"error": "DeadKernelError"}')
                _save_result(result, directory / source.name, target)

            try:
                json.dump([(str(p), nest_options(p, v)) for p, v in jobs.items()], runner.stdin)
                runner.stdin.close()
                yield wait_for
            finally:
                _kill_runner(runner)


def _kill_runner(runner: psutil.Popen) -> None:
    """Jupyter starts a kernel in a session of its own, so the group's signal does not reach it."""
    with suppress(psutil.Error, ProcessLookupError):
        kernels = runner.children()
        os.killpg(runner.pid, signal.SIGKILL)
        for kernel in kernels:
            kernel.kill()


def _save_result(result: dict[str, str], executed: Path, target: Path) -> None:
    if result.get("error") == "DeadKernelError":
        print(file=sys.stderr)  # a progress bar may be left on this line
        raise InputError(
            f"{executed.stem} stopped, as its Python process died, perhaps for lack of memory. "
            "The same command resumes from the finished folds."
        )
    notebook = json.loads(executed.read_bytes())
    notebook["metadata"]["slicer_ae"] = _hash_sources(notebook)
    write_text(json.dumps(notebook, indent=1, ensure_ascii=False), target)
    match result:
        case {"error": "InputError" | "DivergenceError", "message": message}:
            raise InputError(message)
        case {"error": error, "message": message}:
            raise InputError(f"{executed.stem} failed with {error}: {message}. See {target}")


def _hash_sources(notebook: dict[str, Any]) -> str:
    sources = ["".join(cell["source"]) for cell in notebook["cells"]]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()
