"""Runs a benchmark case in a process of its own, and reports its time and memory."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import psutil

ROOT = Path(__file__).parents[2]


def measure_case(case, *arguments, env=None):
    """Return the result of "module.function", and its largest process's peak memory in GB."""
    module, function = case.split(".")
    script = ROOT / "tests" / "benchmarks" / f"{module}.py"
    command = [sys.executable, script, function, json.dumps(arguments)]
    path = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment, peak = os.environ | {"PYTHONPATH": path} | (env or {}), 0
    with TemporaryFile("w+") as errors:
        process = psutil.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(p.memory_info().rss for p in [process, *process.children(True)]))
            time.sleep(0.2)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{case} failed:\n{errors.read()[-3000:]}")
    return json.loads(process.stdout.read().splitlines()[-1]), peak / 1e9


def run_case(functions):
    """Call the function that `measure_case` named on the command line, and print its result."""
    print(json.dumps(functions[sys.argv[1]](*json.loads(sys.argv[2]))))


def time_call(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def print_speedup(name, plain, ours):
    print(f"{name}: plain {plain:.4g} s, ours {ours:.4g} s, {plain / ours:.1f}x")
