"""Records each library module as it is imported, so that later changes to it can be found.

Two things are recorded: a hash of its source file, and the objects that its names refer to.
"""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .files import PACKAGE_DIRECTORY

ABSENT: Any = type("Absent", (), {})  # the original of a method that a class only inherited
imported_hashes: dict[str, str] = {}  # by module name
_snapshots: dict[tuple[str, str], tuple[Any, dict[str, Any]]] = {}  # (owner, its members)


class Patch(NamedTuple):
    """The location of a replaced object: a module, a class in it or "", and an attribute."""

    module: str
    class_name: str
    attribute: str

    def __str__(self) -> str:
        return ".".join(filter(None, self)).removeprefix(f"{PACKAGE_DIRECTORY.name}.")


def hash_source(path: str | Path) -> str:
    """Return the SHA-256 hash of a source file, whatever its line endings."""
    return hashlib.sha256(Path(path).read_text("utf-8").encode()).hexdigest()


@cache
def is_installed(path: str) -> bool:
    """Return whether the file `path` belongs to Python, an installed package or this library."""
    file = Path(path)
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    if file.is_relative_to(sysconfig.get_path("stdlib")) or file.is_relative_to(PACKAGE_DIRECTORY):
        return True
    roots = [Path(entry) for entry in sys.path if file.is_relative_to(entry)]
    return any(str(file.relative_to(root)) in _list_installed_files(root) for root in roots)


@cache
def _list_installed_files(directory: Path) -> set[str]:
    """Return the files that pip recorded in `directory`, as after `pip install --target`."""
    records = (path.read_text("utf-8") for path in directory.glob("*.dist-info/RECORD"))
    return {line.partition(",")[0] for record in records for line in record.splitlines()}


def take_snapshot(module: ModuleType) -> None:
    """Record the members of `module`, and those of the classes that it provides."""
    is_library = module.__name__.startswith(PACKAGE_DIRECTORY.name)
    members = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    owners: dict[str, Any] = {"": (module, members)}
    for name, value in members.items():
        if isinstance(value, type) and (value.__module__ == module.__name__ or not is_library):
            owners[name] = value, _get_members(value)
    for class_name, (owner, members) in owners.items():
        if not is_library:  # Keras can be patched before this library imports it
            members = {k: ABSENT if _is_user_function(v) else v for k, v in members.items()}
        _snapshots[module.__name__, class_name] = owner, members


def _get_members(cls: type) -> dict[str, Any]:
    """Return the methods that `cls` defines, and its upper-case constants."""
    kinds = FunctionType | property | staticmethod | classmethod
    return {
        name: value
        for name, value in vars(cls).items()
        if isinstance(value, kinds) or callable(value) or name.isupper()
    }


def _is_user_function(value: Any) -> bool:
    if not isinstance(value, FunctionType):
        return False
    path = value.__globals__.get("__file__")
    return not is_installed(path) if path else value.__globals__.get("__name__") == "__main__"


def find_patches() -> dict[Patch, Any]:
    """Return every recorded member that now refers to another object, with that object."""
    patches = {}
    for (module_name, class_name), (owner, originals) in list(_snapshots.items()):
        current = _get_members(owner) if class_name else vars(owner)
        for name in current if class_name else originals:
            if name in current and current[name] is not originals.get(name, ABSENT):
                patches[Patch(module_name, class_name, name)] = current[name]
    return patches


def get_original(patch: Patch) -> Any:
    """Return the object that `patch` replaced, or `ABSENT`."""
    return _snapshots[patch.module, patch.class_name][1].get(patch.attribute, ABSENT)


@contextmanager
def apply_patches(patches: Mapping[Patch, Any]) -> Iterator[None]:
    """Set each location to its value, or delete it if that is `ABSENT`, until the block ends."""

    def assign(patch: Patch, value: Any) -> Any:
        module = import_module(patch.module)
        owner = getattr(module, patch.class_name) if patch.class_name else module
        previous = vars(owner).get(patch.attribute, ABSENT)
        if value is ABSENT:
            delattr(owner, patch.attribute)
        else:
            setattr(owner, patch.attribute, value)
        return previous

    # A module that is imported later would record, and keep, a replacement as its original.
    for module_name in {patch.module for patch in patches}:
        import_module(module_name)
    previous = {patch: assign(patch, value) for patch, value in patches.items()}
    try:
        yield
    finally:
        for patch, value in reversed(previous.items()):
            assign(patch, value)


class _RecordingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        imported_hashes[module.__name__] = hash_source(self.path)
        super().exec_module(module)
        take_snapshot(module)


class RecordingFinder:
    """An entry for `sys.meta_path` that records this library's modules as they are imported."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the import specification of a module of this library, or None for any other."""
        if not name.startswith(f"{PACKAGE_DIRECTORY.name}."):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _RecordingLoader(name, spec.origin)
        return spec


def record_imports() -> None:
    """Install `RecordingFinder`."""
    sys.meta_path.insert(0, RecordingFinder)
