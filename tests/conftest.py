import os
from pathlib import Path

import pytest
import slicer_ae  # noqa: F401  (it must precede TensorFlow)
from hypothesis import settings
from slicer_ae.estimators.pretrained import NoWeights

# The tests' networks take longer to compile than to train. nbval runs with the default level.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
REAL_DATA = os.environ.get("SLICER_AE_DATA")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except NoWeights as error:
        pytest.skip(str(error))


@pytest.fixture(autouse=True, scope="session")
def isolate_data(tmp_path_factory):
    """Disable data downloads and hide the user's data directory, for fixtures of every scope."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SLICER_AE_MIRROR", "offline:")
        monkeypatch.setenv("SLICER_AE_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def data_home(tmp_path_factory, monkeypatch):
    """An empty data directory for each test."""
    monkeypatch.setenv("SLICER_AE_DATA", str(home := tmp_path_factory.mktemp("data")))
    return home


@pytest.fixture
def jax_alone(tmp_path_factory):
    """The environment for a process in which TensorFlow seems not to be installed."""
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    return os.environ | {"KERAS_BACKEND": "jax", "PYTHONPATH": path}


@pytest.fixture
def real_data(monkeypatch):
    def need(name):
        if not REAL_DATA or not Path(REAL_DATA, name).exists():
            pytest.skip(f"$SLICER_AE_DATA has no {name}: see data/README.md")
        monkeypatch.setenv("SLICER_AE_DATA", REAL_DATA)

    return need
