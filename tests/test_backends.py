"""The optimized implementation on JAX, with TensorFlow hidden.

These tests are long. Their file sorts early, so that they do not leave a core idle at the end.
"""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["test_optimized.py", "test_class_loss.py"])
def test_file_passes_with_jax_alone(name, jax_alone):
    path = Path(__file__).with_name(name)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path]
    subprocess.run(command, env=jax_alone, check=True)
