"""`make paper`: the paper's experiment on COVIDGR, with Table 5 after each fold. It resumes.

Options other than --record and --remark go to `slicer-ae run`.
"""

import argparse
import math
import sys
from collections import defaultdict
from pathlib import Path

import joblib
import pandas as pd
from record import Record
from runs import parse_run, run_main
from slicer_ae import cli
from slicer_ae.evaluation.metrics import build_table4, build_table5, score_folds
from slicer_ae.evaluation.store import Fold
from slicer_ae.notebook import outputs
from slicer_ae.notebook.run import Run
from slicer_ae.optimized.device import get_device
from slicer_ae.reporting.tables import summarize_comparison

TRAINING_IMAGE_COUNT = 614


def estimate_cpu_minutes(run: Run) -> float:
    """Scale a one-thread worker's step time to the size, epochs, folds and cores of `run`."""
    fold_count = len(run.only_folds or range(run.folds * run.repeats))
    area = (run.image_size / 512) ** 2
    step_seconds = max(0.016, 0.56 * area)
    epoch_seconds = TRAINING_IMAGE_COUNT / 8 * step_seconds
    fold_seconds = 2 * run.epochs * epoch_seconds + 5 + 100 * area  # two networks, then the pixels
    worker_count = joblib.cpu_count() if run.n_jobs < 0 else run.n_jobs
    return 1 + fold_count * fold_seconds / min(worker_count, 2 * fold_count) / 60


def print_plan(run: Run) -> None:
    """State the download and the expected time, before either begins."""
    if run.images == "covidgr":
        print("COVIDGR is a download of 1 GB, unless it is already in $SLICER_AE_DATA.")
    minutes = math.ceil(estimate_cpu_minutes(run))
    duration = f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
    print(f"From the start, this CPU would take about {duration}. A GPU takes far less.")
    print(f"Training on {get_device()}. Run the same command again to resume.", flush=True)


def train_folds(run: Run, record: Record | None = None) -> pd.DataFrame:
    """Run the three feature sets on each fold that `record` lacks, and return all the scores."""
    suites, scores = run.make_suites(), record.read_scores() if record else {}
    finished: dict[int, dict[str, Fold]] = defaultdict(dict)

    def on_fit(fold: Fold) -> None:
        finished[fold.number][fold.name] = fold
        if len(finished[fold.number]) == len(suites):
            folds = [finished[fold.number][name] for name in suites]
            scores[fold.number] = record.add_fold(folds) if record else score_folds(folds)
            table = build_table5(pd.concat(scores.values(), ignore_index=True))
            print(f"\nTable 5 after {len(scores)} fold(s):\n{format_table(table)}")

    numbers = [n for n in run.only_folds or range(run.folds * run.repeats) if n not in scores]
    with outputs.lock_directory(run.output_directory, shared=run.only_folds is not None):
        options = {"on_fit": on_fit, "only_folds": numbers}
        run.cross_validate(run.image_data, run.image_splits, suites, **options)
    return pd.concat([scores[number] for number in sorted(scores)], ignore_index=True)


def format_table(table: pd.DataFrame) -> str:
    return table.round(2).to_string(index=False)


def main(command_line: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--record", type=Path, help="a directory for each fold's scores and codes")
    parser.add_argument("--remark", default="", help="text to append to the recorded caption")
    options, arguments = parser.parse_known_args(command_line)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    run = parse_run(arguments)
    print_plan(run)
    record = options.record and Record(options.record, run, options.remark)
    is_from_start = not (record and record.read_scores())
    scores = train_folds(run, record)
    # Notebook 05 would train again any fold that is recorded but not in this output directory.
    if (
        is_from_start
        and run.only_folds is None
        and (status := cli.main(["run", "05", "--profile", "paper", *arguments]))
    ):
        sys.exit(status)
    print(f"\nTable 4: {run.image_caption}\n{format_table(build_table4(scores))}")
    print(f"\nTable 5\n{format_table(build_table5(scores))}")
    if scores["fold"].nunique() > 1:
        print(f"\n{summarize_comparison(scores, run.image_splits, run.xrays.name)}")


if __name__ == "__main__":
    run_main(main)
