"""`make bench`: ratios of medians, with the sides interleaved. Run nothing else beside it."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import ROOT, measure_case, measure_interleaved, print_speedup, time_call

RELEASED_COMMIT = "6a7c90f"


def benchmark_step():
    for size in (512, 128):
        print_speedup(f"step, {size} px", *measure_case("training_cases.time_steps", size))


def benchmark_custom_loss():
    cases = [partial(measure_case, "training_cases.time_folds", n) for n in ("stock", "custom")]
    plain_case = partial(measure_case, "training_cases.time_plain_folds")
    stock, custom, plain = measure_interleaved(*cases, plain_case)
    print(
        f"five folds: stock loss {stock:.1f} s, custom loss {custom:.1f} s, {custom / stock:.2f}x"
    )
    print_speedup("five folds with a custom loss", plain, custom)


def benchmark_single_row():
    nine, ten = measure_case("training_cases.time_reference_epochs")
    print(
        f"reference epoch, 512 px: 9 images {nine:.2f} s, 10 images {ten:.2f} s, {nine / ten:.2f}x"
    )


def benchmark_comparison():
    for row_count in (200, 1000):
        case = partial(measure_case, "comparison_cases.time_comparison")
        times = measure_interleaved(
            *(partial(case, name, row_count) for name in ("loop", "library"))
        )
        print_speedup(f"compare_features, {row_count} rows", *times)


def benchmark_predicting():
    subprocess.run([sys.executable, ROOT / "tests/benchmarks/predicting.py"], check=True)


def benchmark_lessons():
    def time_lessons(checkout):
        environment = os.environ | {"PYTHONPATH": str(Path(checkout, "lib"))}
        with TemporaryDirectory() as out:
            command = [Path(sys.executable).with_name("slicer-ae"), "run", "--out", out]
            return time_call(subprocess.run, command, env=environment, check=True)

    with TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASED_COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        cases = (partial(time_lessons, checkout) for checkout in (released, ROOT))
        before, now = measure_interleaved(*cases, round_count=2)
    print(f"make: {RELEASED_COMMIT} {before:.0f} s, now {now:.0f} s, {now / before:.2f}x")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    prefix = "benchmark_"
    benchmarks = {k.removeprefix(prefix): v for k, v in globals().items() if k.startswith(prefix)}
    if sys.argv[1:] == ["--list"]:
        print(*benchmarks)
    else:
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name]()
