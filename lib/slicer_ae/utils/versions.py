"""The versions of Python and of the packages that can change a result."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

PACKAGES = ("slicer-ae", "tensorflow", "jax", "keras", "scikit-learn", "numpy", "pandas")


def get_versions() -> dict[str, str]:
    """Return the version of Python and of each installed member of `PACKAGES`."""
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
