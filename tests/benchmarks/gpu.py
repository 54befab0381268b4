"""`make gpu`: time a training step against plain Keras, then the paper's 25 runs on COVIDGR.

It writes the results and `gpu.json` into `--record`, and resumes. Other options go to
`make paper`. With SLICER_AE_JIT=1, it does a dry run on a CPU.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from time import perf_counter

from measuring import ROOT, measure_case, print_speedup
from slicer_ae.optimized.device import get_device, get_max_fused_folds
from slicer_ae.utils.files import write_text


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=ROOT / "runs/gpu")
    parser.add_argument("--record", type=Path, help="default: recorded/ in --out")
    parser.add_argument("--sizes", type=int, nargs="*", default=[512])
    options, arguments = parser.parse_known_args()
    device, record = get_device(), options.record or options.out / "recorded"
    if device.kind == "cpu":
        sys.exit("There is no usable GPU. For a dry run on the CPU, set SLICER_AE_JIT=1.")
    path = record / "gpu.json"
    devices = json.loads(path.read_bytes()) if path.exists() else {}
    figures = devices.setdefault(str(device), {})

    def save_figure(name, value):
        figures[name] = value
        write_text(json.dumps(devices, indent=2) + "\n", path)

    def count_fits():
        return len(list(options.out.glob("folds/*.npz")))

    for size in options.sizes:
        if (name := f"seconds per step, {size} px") not in figures:
            fold_count = get_max_fused_folds(size**2) if device.fuses_folds else 1
            plain, ours = measure_case("training_cases.time_steps", size, fold_count)
            save_figure(name, {"plain": plain, "ours": ours})
        print_speedup(name, **figures[name])
    previous_count, start = count_fits(), perf_counter()
    paper = [sys.executable, ROOT / "scripts/paper.py", "--out", options.out, "--record", record]
    status = subprocess.call([*paper, *arguments])
    if count_fits() > previous_count:  # a run that was stopped and resumed has several parts
        part = {"fits": count_fits() - previous_count, "seconds": round(perf_counter() - start)}
        save_figure("experiment", [*figures.get("experiment", []), part])
    if status:
        sys.exit(status)
    print(f"The experiment on {device}: {figures.get('experiment')}")


if __name__ == "__main__":
    main()
