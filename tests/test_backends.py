"""The optimized implementation on JAX, with TensorFlow hidden.

This test is long. Its file sorts early, so that it does not leave a core idle at the end.
"""

import subprocess
import sys
from pathlib import Path


def test_the_optimized_implementation_passes_its_tests_with_jax_alone(jax_alone):
    path = Path(__file__).with_name("test_optimized.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path]
    subprocess.run(command, env=jax_alone, check=True)
