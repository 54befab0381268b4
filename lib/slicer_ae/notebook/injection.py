"""Combines a notebook's own parameter values with a profile and with papermill's values."""

import sys
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from ..errors import InputError
from ..utils.notices import notify
from .config import PROFILE_NAMES, Parameters, load_profile
from .signature import (
    get_used_parameters,
    list_assigned_names,
    list_notebooks,
    read_signature,
    require_used,
)

_INJECTED_HEADER = "# Parameters\n"


class Injection(NamedTuple):
    """What papermill passed to the running notebook."""

    values: dict[str, Any]  # every injected variable, with its current value
    declared_names: set[str]  # the variables of the notebook's own `parameters` cell


def read_injected_parameters() -> Injection | None:
    """Return papermill's parameters, or None if this kernel has run no injected cell.

    Papermill has no interface for this. It inserts a cell that starts with "# Parameters" directly
    after the `parameters` cell, so this function looks for that cell in IPython's input history.
    No other code reads that history or the notebook's variables.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cells = shell.history_manager.input_hist_raw if shell else []
    for index in reversed(range(1, len(cells))):
        if shell and cells[index].startswith(_INJECTED_HEADER):
            names = list_assigned_names(cells[index]) & shell.user_ns.keys()
            values = {name: shell.user_ns[name] for name in sorted(names)}
            return Injection(values, list_assigned_names(cells[index - 1]))
    return None


def resolve_parameters(
    values: Mapping[str, Any], profile: str, notebook: str | None, injection: Injection | None
) -> dict[str, Any]:
    """Return the parameters of a run. The arguments are those of `Run`, and papermill's."""
    injected, declared_names = injection or Injection({}, set())
    _reject_misspellings(injected.keys() - declared_names)
    injected = {**injected, **injected.get("options", {})}
    injected = {name: value for name, value in injected.items() if name in Parameters.model_fields}
    path = list_notebooks().get(notebook or "")
    explicit_names = injected.keys() | (read_signature(path).option_names if path else set())
    resolved, defaults = injected | dict(values), load_profile("quick")
    kept_names = explicit_names & resolved.keys()
    changes = {
        name: value
        for name, value in load_profile(profile).items()
        if name not in kept_names and resolved.get(name, defaults[name]) == defaults[name] != value
    }
    if changes:
        notify(f"Profile {profile} sets {', '.join(f'{k}={v}' for k, v in changes.items())}.")
    resolved |= changes
    if path and injected:
        used = get_used_parameters(path, Parameters(**resolved).images is not None)
        added_by_user = declared_names - read_signature(path).parameter_names
        require_used(_list_chosen_names(injected), {path: used | added_by_user})
    return resolved


def _reject_misspellings(undeclared_names: set[str]) -> None:
    """Papermill only warns of an unknown name. One that resembles none of ours is the user's."""
    known = [*Parameters.model_fields, "options", "profile"]
    for name in sorted(undeclared_names.difference(known)):
        for match in get_close_matches(name.lower(), known, n=1, cutoff=0.7):
            raise InputError(
                f"There is no parameter {name}. Did you mean {match}? If {name} is a parameter "
                "of your own, declare it in the notebook's parameters cell."
            )


def _list_chosen_names(injected: Mapping[str, Any]) -> set[str]:
    """Leave out the values that `papermill -f PROFILE` passed, which suit every notebook."""
    names = set(injected)
    for profile in map(load_profile, PROFILE_NAMES):
        if profile.keys() <= injected.keys():
            names -= {name for name, value in profile.items() if injected[name] == value}
    return names
