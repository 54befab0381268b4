"""Decides whether an estimator's folds can be cached, and under which key.

No analysis can prove that a user's code is unchanged: it may read a file or the environment. So
only estimators made of installed classes and plain data are cached, unless the user supplies a
`cache_key`.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import packages_distributions, version
from inspect import getclosurevars
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator

from ..errors import InputError
from ..estimators.validation import validate_constructor
from ..utils import snapshots
from ..utils.files import PACKAGE_DIRECTORY
from .pickling import pickle_for_worker, track_user_modules

# These modules cannot change what a fold's file holds. Every other module is part of each key.
# The readers decide the data, whose contents are in the key, and estimators use only these of them.
_COMPUTING_READERS = {"data.cells", "data.options", "data.schema"}
_NON_COMPUTING = (
    *("cli", "data", "notebook", "reporting", "bundled"),
    *("evaluation.clinical", "evaluation.significance", "evaluation.executors"),
    *(
        "evaluation.diagnostics",
        "evaluation.fit_progress",
        "evaluation.metrics",
        "evaluation.scheduling",
        "evaluation.store",
        "utils.memory",
        "utils.progress",
    ),
)
_NUMERICAL_PACKAGES = {"numpy", "pandas", "scipy", "sklearn"}
# The library's own estimators import these as they run.
_INDIRECT_DISTRIBUTIONS = ("imbalanced-learn", "pillow", "scikit-image")
_PLAIN_SCALARS = (str, bytes, bool, int, float, complex, type(None), range, slice)


def hash_data(*values: Any) -> str:
    """Return a hash of the contents of arrays, data frames and other plain data."""
    return hashlib.sha256(repr(_Description().describe(values)).encode()).hexdigest()[:20]


def hash_library() -> dict[str, str]:
    """Return the hash of each computing module's source file, by module name."""
    hashes = {}
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        if _is_computing(name := ".".join(parts).removesuffix(".__init__")):
            hashes[name] = snapshots.hash_source(path)
    return hashes


def _is_computing(module_name: str) -> bool:
    name = module_name.partition(".")[2]
    return name in _COMPUTING_READERS or not name.startswith(_NON_COMPUTING)


class EstimatorSpec:
    """An estimator with the code that trains it, in the form in which workers receive it.

    Parameters
    ----------
    estimator : estimator
        A scikit-learn estimator, or an object with a `run_fold` method.
    cache_key : str, optional
        The version of the user's code. It matters only if the estimator depends on such code.

    Attributes
    ----------
    key : str or None
        A hash of the parameters, the library's source and the packages' versions. It is None if
        the estimator is not cacheable.
    user_code : list of str
        The names of the classes, functions and replacements that the key cannot cover.
    uses_keras : bool
        Whether any part of the estimator has a true `uses_keras` attribute.
    text : str
        The estimator's `repr`, with every parameter.
    """

    def __init__(self, estimator: Any, cache_key: str | None = None) -> None:
        description = _Description()
        parameters = description.describe(estimator)
        patches = snapshots.find_patches()
        self.patches = {p: value for p, value in patches.items() if _is_computing(p.module)}
        self.estimator, self.uses_keras = estimator, description.uses_keras
        self.user_code = [*dict.fromkeys(description.user_code), *map(str, self.patches)]
        self.library_hashes = hash_library()
        packages = description.packages | _NUMERICAL_PACKAGES
        versions = {name: _get_version(name) for name in sorted(packages)}
        versions |= {name: version(name) for name in _INDIRECT_DISTRIBUTIONS}
        versions |= {"keras": version("keras")} if self.uses_keras else {}
        user_version = (cache_key, self.user_code) if self.user_code else None
        key = hash_data(repr(parameters), self.library_hashes, versions, user_version)
        self.key = None if self.user_code and cache_key is None else key
        with config_context(print_changed_only=False):
            is_sklearn = isinstance(estimator, BaseEstimator)
            text = estimator.__repr__(N_CHAR_MAX=10**6) if is_sklearn else repr(estimator)
        self.text, self.pickled = " ".join(text.split()), b""

    def serialize(self) -> None:
        """Pickle the estimator and the replaced functions, as they are now, for the workers."""
        # While it is in place, a replacement with the original's name is pickled as that name.
        with snapshots.apply_patches({p: snapshots.get_original(p) for p in self.patches}):
            self.pickled = pickle_for_worker((self.estimator, self.patches))

    def load_estimator(self) -> Any:
        """Return a copy of the serialized estimator, without applying the replacements."""
        return pickle.loads(self.pickled)[0]

    @contextmanager
    def deserialize(self) -> Iterator[Any]:
        """Yield the estimator in a worker, then check that the worker ran the hashed source."""
        with track_user_modules():
            estimator, patches = pickle.loads(self.pickled)
            with snapshots.apply_patches(patches):
                yield estimator
        for name, imported_hash in list(snapshots.imported_hashes.items()):
            if _is_computing(name) and self.library_hashes.get(name) != imported_hash:
                raise InputError(
                    f"A worker imported another version of {name} than this run began with, so "
                    "its fold was not stored. Run again; with Dask, restart the workers first."
                )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"estimator": None, "patches": None}


class _Description:
    """Turns values into nested plain data, and notes which of them it cannot describe fully."""

    def __init__(self) -> None:
        self.user_code: list[str] = []
        self.packages: set[str] = set()
        self.uses_keras = False

    def describe(self, value: Any) -> Any:
        if type(value) in _PLAIN_SCALARS or value is pd.NA or value is pd.NaT:
            return value  # its repr tells 1 from 1.0 and from True
        if isinstance(value, np.generic | np.dtype | pd.Timestamp):
            return repr(value)
        if isinstance(value, pd.DataFrame):
            return [(name, self.describe(column)) for name, column in value.items()]
        if isinstance(value, pd.Series | pd.Index):
            categories = getattr(value.dtype, "categories", None)
            return str(value.dtype), self.describe(categories), self.describe(value.to_numpy())
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OUT":
                return self.describe(value.tolist())
            content = np.ascontiguousarray(value).reshape(-1).view("uint8")
            return value.shape, str(value.dtype), hashlib.sha256(content.data).hexdigest()
        if isinstance(value, dict):
            return self._describe_class(type(value)), [self.describe(i) for i in value.items()]
        if isinstance(value, list | tuple):
            return self._describe_class(type(value)), [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return "set", sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, type):
            return self._describe_class(value)
        if hasattr(value, "get_params"):
            validate_constructor(value)
            self.uses_keras |= bool(getattr(value, "uses_keras", False))
            # Attributes matter too: `set_output` is one, and a frozen estimator keeps its fit.
            state = value.get_params(deep=False) | getattr(value, "__dict__", {})
            return self._describe_class(type(value)), self.describe(dict(sorted(state.items())))
        if isinstance(value, partial):
            return "partial", self.describe([value.func, value.args, value.keywords])
        self.user_code.append(getattr(value, "__name__", type(value).__name__))
        if isinstance(value, FunctionType):  # a closure's plain values are parameters, not code
            constants = [*getclosurevars(value).nonlocals.values(), *(value.__defaults__ or ())]
            return value.__name__, [each for each in constants if type(each) in _PLAIN_SCALARS]
        # Under a `cache_key`, an object's own repr still tells variants apart, but for addresses.
        return self.user_code[-1] if " at 0x" in (text := repr(value)) else text

    def _describe_class(self, cls: type) -> str:
        if cls.__module__ != "builtins":
            path = getattr(sys.modules.get(cls.__module__), "__file__", None)
            if cls.__module__ != "__main__" and path and snapshots.is_installed(path):
                self.packages.add(cls.__module__.partition(".")[0])
            else:
                self.user_code.append(cls.__name__)
        return f"{cls.__module__}.{cls.__qualname__}"


@cache
def _get_version(package: str) -> str:
    if package in sys.stdlib_module_names:
        return ""
    return str(
        getattr(__import__(package), "__version__", None)
        or [version(name) for name in packages_distributions().get(package, [])]
    )
