"""The warning for constructor parameters that have no effect on a fit."""

import warnings
from collections.abc import Collection
from dataclasses import fields
from typing import Any


def warn_ignored_parameters(estimator: Any, names: Collection[str], reason: str) -> None:
    """Issue one `UserWarning` that lists each of `names` whose value is not its default.

    Parameters
    ----------
    estimator : dataclass instance
        The estimator whose `fit` calls this function.
    names : collection of str
        The parameters that this fit ignores.
    reason : str
        A clause that says why they are ignored.
    """
    ignored = [
        f"{field.name}={getattr(estimator, field.name)!r}"
        for field in fields(estimator)
        if field.name in names and getattr(estimator, field.name) != field.default
    ]
    if ignored:
        message = f"{type(estimator).__name__} ignores {', '.join(ignored)}, because {reason}."
        warnings.warn(message, UserWarning, stacklevel=3)
