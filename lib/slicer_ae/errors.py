"""The errors that report invalid input, and helpers for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid input. The message names the cause and the fix, and Jupyter shows no traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


class DivergenceError(InputError):
    """The training loss became infinite or NaN."""


def format_list(items: Iterable[object], most: int = 12) -> str:
    """Format `items` as `a, b and c`, truncated after `most` items."""
    names = [str(item) for item in items]
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def suggest_name(name: str, known: Iterable[object]) -> str:
    """Return a sentence with the closest match to `name` in `known`, or with all of `known`."""
    names = [str(item) for item in known]
    close = get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"There are: {format_list(names, 30)}."
