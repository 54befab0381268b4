"""Runs a benchmark case in a process of its own, and interleaves several cases."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[2]


def measure_case(case, *arguments):
    """Return the result of "module.function"."""
    module, function = case.split(".")
    script = ROOT / "tests" / "benchmarks" / f"{module}.py"
    command = [sys.executable, script, function, json.dumps(arguments)]
    path = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{case} failed:\n{result.stderr[-3000:]}")
    return json.loads(result.stdout.splitlines()[-1])


def measure_interleaved(*cases, round_count=3):
    """Call each of `cases` in turn, `round_count` times, and return the median result of each."""
    rounds = [[case() for case in cases] for _ in range(round_count)]
    return [median(results) for results in zip(*rounds, strict=True)]


def run_case(functions):
    """Call the function that `measure_case` named on the command line, and print its result."""
    print(json.dumps(functions[sys.argv[1]](*json.loads(sys.argv[2]))))


def time_call(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def print_speedup(name, plain, ours):
    print(f"{name}: plain {plain:.4g} s, ours {ours:.4g} s, {plain / ours:.1f}x")
