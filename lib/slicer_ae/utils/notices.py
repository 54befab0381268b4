"""One-line messages about a slower or uncached path, shown wherever the user is looking."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .progress import PROGRESS_VARIABLE, is_in_notebook

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def notify(message: str) -> None:
    """Print `message` to standard error or a notebook cell, unless `collect_notices` is active."""
    if (messages := _collected.get()) is not None:
        messages.append(message)
        return
    print(message, file=sys.stdout if is_in_notebook() else sys.stderr, flush=True)
    if is_in_notebook() and os.environ.get(PROGRESS_VARIABLE):
        print(message, file=sys.__stderr__, flush=True)


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """Collect messages in a list instead of printing them, so that a worker can return them."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)
