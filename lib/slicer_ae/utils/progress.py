"""Progress bars for the command's terminal, for a live notebook and for a console."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from tqdm import tqdm

PROGRESS_VARIABLE = "SLICER_AE_PROGRESS"  # set by the command, whose kernels share its terminal
LOG_INTERVAL_SECONDS = 60
# Between two writes, or two reads, of a progress file. A write can outlast an epoch on a table.
UPDATE_INTERVAL_SECONDS = 0.5
_progress_path: ContextVar[Path | None] = ContextVar("progress_path", default=None)


def make_progress_bar(**options: Any) -> Any:
    """Return a `tqdm` with these `options` that writes where the user is looking."""
    if PROGRESS_VARIABLE in os.environ:
        is_disabled = not os.environ[PROGRESS_VARIABLE]
        options |= {"file": sys.__stderr__, "ncols": 79, "disable": is_disabled}
    elif is_in_notebook():
        options |= {"file": _NotebookLine(), "ncols": 79, "ascii": False, "position": 0}
    stream: Any = options.get("file", sys.stderr)
    if not isinstance(stream, _NotebookLine) and not stream.isatty():
        intervals = dict.fromkeys(("mininterval", "delay"), LOG_INTERVAL_SECONDS)
        options = intervals | options | {"file": _LogLines(stream), "position": 0}
    return _ProgressBar(leave=False, smoothing=0, miniters=0, **options)


@contextmanager
def write_progress_to(path: Path) -> Iterator[None]:
    """Make each training job that is created in this block write its progress to `path`."""
    token = _progress_path.set(path)
    try:
        yield
    finally:
        _progress_path.reset(token)


def make_epoch_callback(epoch_count: int) -> Callable[[], Any]:
    """Return an `on_epoch` that writes the finished fraction of `epoch_count`, if a path is set.

    It writes at most once in `UPDATE_INTERVAL_SECONDS`.
    """
    path, finished_count, last_write_time = _progress_path.get(), 0, time.monotonic()

    def write_fraction() -> None:
        nonlocal finished_count, last_write_time
        finished_count += 1
        if path and time.monotonic() - last_write_time >= UPDATE_INTERVAL_SECONDS:
            path.write_text(str(finished_count / epoch_count))
            last_write_time = time.monotonic()

    return write_fraction


def is_in_notebook() -> bool:
    """Return whether this process is a Jupyter kernel."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _NullLock(nullcontext[None]):
    """Has the interface of a lock, and never blocks."""

    def acquire(self) -> None: ...

    def release(self) -> None: ...


class _ProgressBar(tqdm):
    """A `tqdm` without its global lock or its monitor thread. The caller serializes updates.

    A KeyboardInterrupt during any bar's redraw leaves that lock acquired, so that every later
    redraw from another thread would deadlock.
    """

    monitor_interval = 0


_ProgressBar.set_lock(_NullLock())


class _LogLines:
    """Writes each update as a line, for a `stream` that is redirected to a file."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=self.stream, flush=True)


class _NotebookLine:
    """A cell output that is updated in place. A widget would break once the notebook is saved."""

    handle: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        # The text is sent only in updates, which nbval does not compare.
        self.handle = self.handle or display({}, raw=True, display_id=True)
        self.handle.update({"text/plain": text.strip()} if text.strip() else {}, raw=True)
