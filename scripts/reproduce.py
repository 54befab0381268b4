"""Computes data/results/ again in runs/reproduce/, and compares the two. It resumes."""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from paper import estimate_cpu_minutes
from record import get_commit
from runs import parse_run, run_main
from slicer_ae import cli
from slicer_ae.datasets.builders import build_dataset

ROOT = Path(__file__).parents[1]
RESULTS, OUT = ROOT / "data" / "results", Path("runs/reproduce")
NO_SCORES = ["fold", "repeat", "best_epoch", "cpu_seconds"]
type Command = Callable[[Path], None]  # takes the step's output directory


class Step(NamedTuple):
    data: str  # its directory, among the results and in OUT
    tables: str
    minutes: int  # roughly, on two cores, after the steps before it
    commands: tuple[Command, ...]
    installs: str  # the packages that the commands install, which --plan shows

    @property
    def names(self) -> list[str]:
        return [f"{self.data}/{table}" for table in self.tables.split()]


def list_steps() -> list[Step]:
    steps = []

    def add(data: str, tables: str, minutes: int, *commands: Command, installs: str = "") -> None:
        steps.append(Step(data, tables, minutes, commands, installs))

    def add_notebook(data: str, tables: str, minutes: int, arguments: str) -> None:
        add(data, tables, minutes, partial(run_notebook, arguments))

    def add_recorded_folds(data: str, arguments: str) -> None:
        numbers = pd.read_csv(RESULTS / data / "slicer_folds.csv")["fold"].unique()
        arguments += f" -p only_folds {','.join(map(str, numbers))}"
        minutes = estimate_cpu_minutes(parse_run(f"{arguments} -p n_jobs 2".split()))
        add(data, "slicer_folds", round(minutes), partial(train_folds, arguments))

    cheapest, single_repeat = (
        "-p images phantoms -p image_size 8 -p epochs 1",
        "-p repeats 1 -p epochs 1",
    )
    for name in ("covild", "nhefs", "mi-complications"):
        cohort, improved = f"-p cohort {name}", "improved_dual_loss"
        add_notebook(name, "dual_loss_folds dual_loss_forecasts", 2, f"06 {cohort}")
        add_notebook(name, "claims_leak", 2, f"08 {cohort} {cheapest}")  # it needs some images too
        add_notebook(name, f"{improved}_folds {improved}_forecasts", 2, f"14 {cohort}")
        if name != "covild":
            add_notebook(name, "own_measures", 1, f"12 {cohort} -p images none {single_repeat}")
    add_recorded_folds("covidgr-512", "-p images covidgr")
    from_codes = partial(run_script, "record_from_codes.py", RESULTS / "covidgr-512")
    add("covidgr-512", "claims_measures severity_rates", 2, from_codes)
    add("covidgr-512", "baseline_folds", 2, partial(run_recorder, "baselines", ""))
    short = "-p images covidgr -p repeats 1 -p image_size 128"
    add_recorded_folds("covidgr-128", short)
    add_notebook("covidgr-128", "severity_rates", 7, f"10 {short}")
    for data, minutes, images in [
        ("digits", 5, "-p images none -p batch_size 32"),
        ("covidgr-32", 9, "-p images covidgr -p image_size 32"),
    ]:
        losses = partial(run_notebook, f"15 -p repeats 1 -p n_components 16 {images}")
        add(data, "losses_folds", minutes, install_umap, losses, installs="umap-learn")
    add_notebook("covidgr-128", "improved_folds", 2, "09 -p images covidgr -p image_size 128")
    for dataset in ("covidgr", "kermany-pneumonia", "nih-pneumonia"):
        box_pooling = partial(run_recorder, "box_pooling", f"-p images {dataset} -p image_size 128")
        add(f"{dataset.partition('-')[0]}-128", "box_pooling_folds", 1, box_pooling)
    for name, other in [("kermany", "nih"), ("nih", "kermany")]:
        data, images = f"{name}-128", f"-p images {name}-pneumonia -p image_size 128"
        add_notebook(data, "improved_folds", 2, f"09 {images}")
        external = (
            f"13 -p new_images {other}-pneumonia -p model {OUT}/{data}/models/predictor.keras"
        )
        external += f" -p training_manifest {OUT}/{data}/tables/manifest.csv"
        train = partial(run_notebook, f"12 {images} {single_repeat}")
        add(data, "own_measures elsewhere_measures", 1, train, partial(run_notebook, external))
        data, images = f"{name}-64", f"-p images {name}-pneumonia -p image_size 64"
        add_notebook(data, "slicer_folds", 20, f"04 {images}")
        add_notebook(data, "claims_measures claims_sweep", 6, f"08 {images}")
        add_notebook(data, "meaning_variational", 5, f"11 {images}")
        extract = partial(extract_backbone_features, f"{name}-pneumonia")
        compare = partial(run_notebook, f"09 {images} -p backbone_features {OUT}/{data}.npz")
        add(data, "improved_backbone", 6, extract, compare, installs="PyTorch: some GB")
    add_notebook(data, "clinical_joined clinical_view", 1, f"10 {images}")
    first_repeat = "-p images nih-pneumonia -p image_size 128 -p only_folds 0-4"
    fine_tuned = partial(run_recorder, "fine_tuned", first_repeat)
    add("nih-128", "fine_tuned_folds", 20, fine_tuned)
    add_recorded_folds("nih-512", "-p images nih-pneumonia")
    return steps


def run_notebook(arguments: str, output_directory: Path) -> None:
    """Call `slicer-ae run` with `arguments` and the paper profile."""
    options = ["--profile", "paper", "--out", str(output_directory)]
    if status := cli.main(["run", *arguments.split(), *options]):
        sys.exit(status)


def run_recorder(name: str, arguments: str, output_directory: Path) -> None:
    """Run record_NAME.py with `arguments`, which are options of `make paper`."""
    run_script(f"record_{name}.py", *arguments.split(), "--out", output_directory)


def train_folds(arguments: str, output_directory: Path) -> None:
    """Run paper.py with `arguments`, which writes each fold's codes beside its scores."""
    tables = output_directory / "tables"
    # paper.py would skip the folds in this table. The fold cache also detects changed code.
    (tables / "slicer_folds.csv").unlink(missing_ok=True)
    run_script("paper.py", "--out", output_directory, "--record", tables, *arguments.split())


def extract_backbone_features(dataset: str, output_directory: Path) -> None:
    """Write the DINOv2 features of `dataset` beside `output_directory`, unless they exist."""
    if not (features := output_directory.with_suffix(".npz")).exists():
        images, python = build_dataset(dataset), OUT / "torch/bin/python"
        run_command(sys.executable, "-m", "venv", OUT / "torch")
        run_command(python, "-m", "pip", "install", "--quiet", "torch", "transformers", "pillow")
        run_command(python, ROOT / "notebooks/extract_backbone.py", images, features)


def install_umap(_: Path) -> None:
    if not find_spec("umap"):
        constraints = ROOT / "constraints.txt"
        run_command(sys.executable, "-m", "pip", "install", "-q", "-c", constraints, "umap-learn")


def run_script(name: str, *arguments: object) -> None:
    run_command(sys.executable, ROOT / "scripts" / name, *arguments)


def run_command(*arguments: object) -> None:
    if status := subprocess.call(list(map(str, arguments))):
        sys.exit(status)


def compare_tables(old: pd.DataFrame, new: pd.DataFrame) -> str:
    """Describe the largest change in a mean, relative to the folds' standard deviation."""
    old, new = (table.drop(columns=NO_SCORES, errors="ignore") for table in (old, new))
    keys = list(old.select_dtypes(exclude="number"))
    if list(old) != list(new) or sorted(old[keys].values.tolist()) != sorted(
        new[keys].values.tolist()
    ):
        return "DIFFERS: it has other rows or columns"
    before, after = (table.groupby(keys).mean() for table in (old, new))
    if not before.isna().equals(after.isna()):
        return "DIFFERS: it has other gaps"
    if np.allclose(before, after, rtol=0.001, equal_nan=True):  # CPUs round differently
        return "the same"
    std = old.groupby(keys).std()
    if "low" in before:
        std["estimate"] = (before["high"] - before["low"]) / 2
    change = (after - before).abs()
    has_std = std.notna().any(axis=None)
    relative_change = (change / std if has_std else change).stack().dropna()
    *row, column = index = relative_change.idxmax()
    was, now = (table.stack()[index] for table in (before, after))
    kind = "DIFFERS" if relative_change.max() > 1 else "within one standard deviation"
    return (
        f"{kind if has_std else 'changed'}; at most, {column} of {', '.join(row)}: "
        f"{was:.4g} is now {now:.4g}"
    )


def record_table(name: str, source: Path, target: Path, commit: str) -> None:
    """Replace a committed table and any codes behind it, and note the commit that made it."""
    shutil.copy(source / f"{name}.csv", target)
    note = json.loads((source / f"{name}.json").read_bytes())
    if "commits" in note:  # a `Record`, whose scores follow from its codes
        shutil.copytree(source / "codes", target / "codes", dirs_exist_ok=True)
    else:
        note["commit"] = commit
    text = json.dumps(note, indent=2, ensure_ascii=False)
    (target / f"{name}.json").write_text(f"{text}\n", "utf-8")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="such as nhefs, nih or nih-64/slicer_folds")
    parser.add_argument("--plan", action="store_true", help="list the steps, and stop")
    parser.add_argument("--record", action="store_true", help="replace the committed tables")
    options = parser.parse_args(arguments)
    steps = list_steps()
    names = [name for step in steps for name in step.names]
    if unknown := [
        prefix for prefix in options.only if not any(n.startswith(prefix) for n in names)
    ]:
        parser.error(f"no result starts with {unknown[0]}: see --plan")
    requested = [name for name in names if name.startswith(tuple(options.only or [""]))]
    selected = [step for step in steps if set(step.names) & set(requested)]
    total = sum(step.minutes for step in selected)
    length = f"{total} minutes" if total < 120 else f"{total / 60:.0f} hours"
    print(f"This takes roughly {length} on two cores, or less with a GPU or stored folds.")
    for step in selected:
        note = f" (installs {step.installs})" if step.installs else ""
        print(f"{step.minutes:5} min  {step.data}: {step.tables}{note}", flush=True)
    if options.plan:
        return
    lines, commit = [], get_commit()  # before a recorded table makes the checkout dirty
    for step in selected:
        for command in step.commands:
            command(OUT / step.data)
        old, new = RESULTS / step.data, OUT / step.data / "tables"
        if options.record:
            run_script("record_splits.py", step.data, OUT / step.data)
            shutil.copy(new / "splits.npz", old)
        for name in step.tables.split():
            tables = (pd.read_csv(directory / f"{name}.csv") for directory in (old, new))
            lines.append(f"{step.data}/{name}: {compare_tables(*tables)}")
            print(lines[-1], flush=True)
            if options.record:
                record_table(name, new, old, commit)
    print("\nAgainst the committed tables:", *lines, sep="\n")


if __name__ == "__main__":
    run_main(main)
