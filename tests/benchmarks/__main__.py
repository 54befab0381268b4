"""`make bench`: speed and memory, as ratios within one run. Run nothing else beside it."""

import subprocess
import sys
from statistics import median

from measuring import ROOT, measure_case, print_speedup

ONEDNN = {"on": {"TF_ENABLE_ONEDNN_OPTS": "1"}, "off": {"TF_ENABLE_ONEDNN_OPTS": "0"}}


def benchmark_step():
    for size in (512, 64):
        print_speedup(f"step, {size} px", *measure_case("training_cases.time_steps", size)[0])


def benchmark_epoch():
    (whole, steps), _ = measure_case("training_cases.time_epochs_in_workers", 512)
    print(f"epoch in workers, 512 px: {whole:.2f} s, {whole / steps:.2f}x its training steps alone")


def benchmark_folds():
    ours, _ = measure_case("training_cases.time_folds", 64)
    for state, env in ONEDNN.items():
        plain, _ = measure_case("training_cases.time_plain_folds", 64, env=env)
        print_speedup(f"five folds, 64 px, plain with oneDNN {state}", plain, ours)


def benchmark_comparison():
    for row_count in (200, 1000):
        case = "comparison_cases.time_comparison"
        runs = [
            [measure_case(case, n, row_count)[0] for n in ("loop", "library")] for _ in range(3)
        ]
        print_speedup(f"compare_features, {row_count} rows", *map(median, zip(*runs, strict=True)))


def benchmark_improved():
    (paper, improved), _ = measure_case("cases.time_improved_fit")
    print(f"fit, 64 px: paper {paper:.1f} s, improved {improved:.1f} s")


def benchmark_dual():
    (ours, epochs), _ = measure_case("cases.time_dual_loss")
    plain, _ = measure_case("cases.time_plain_dual_loss", epochs)
    print_speedup("dual loss, 25 folds of NHEFS", plain, ours)
    (small, large), peak = measure_case("cases.time_dual_loss_scaling")
    print(f"3 epochs: 17,000 rows {small:.1f} s, 170,000 rows {large:.1f} s; {peak:.1f} GB")


def benchmark_memory():
    (tenth, last), _ = measure_case("cases.measure_memory_growth")
    print(f"50 fits: {tenth:.0f} MB after the 10th, {last:.0f} MB after the 50th")


def benchmark_loading():
    (plain, ours, few, many, growth, result), _ = measure_case("cases.time_loading")
    print_speedup("2,700×2,500 JPEGs to 512 px", plain, ours)
    print(f"200 images {few:.2f} s, 2,000 images {many:.2f} s")
    print(f"  {growth:.0f} MB for a {result:.0f} MB result")


def benchmark_reading():
    subprocess.run([sys.executable, ROOT / "tests/benchmarks/reading.py"], check=True)


def benchmark_predicting():
    subprocess.run([sys.executable, ROOT / "tests/benchmarks/predicting.py"], check=True)


def benchmark_interfaces():
    for name, seconds in measure_case("cases.time_interfaces")[0].items():
        print(f"{name}: {seconds:.2f} s")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    prefix = "benchmark_"
    benchmarks = {k.removeprefix(prefix): v for k, v in globals().items() if k.startswith(prefix)}
    if sys.argv[1:] == ["--list"]:
        print(*benchmarks)
    else:
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name]()
