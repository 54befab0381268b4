"""Writes the splits of a recorded run, from which its significance tests take their sizes.

    python scripts/record_splits.py covidgr-512 runs/recorded

It writes tables/splits.npz in that output directory.
"""

from pathlib import Path

from runs import parse_run, run_main
from sklearn.datasets import load_digits
from slicer_ae.datasets.cohorts import COHORT_NAMES
from slicer_ae.evaluation.splits import write_splits


def main(arguments: list[str]) -> None:
    run_name, output_directory = arguments
    path = Path(output_directory, "tables", "splits.npz")
    if run_name == "digits":
        write_splits(parse_run([]).splits(load_digits().target, None), path)
    elif run_name in COHORT_NAMES:
        write_splits(parse_run(["-p", "cohort", run_name]).cohort_splits, path)
    else:
        name, size = run_name.split("-")
        images = name if name == "covidgr" else f"{name}-pneumonia"
        run = parse_run(["-p", "images", images, "-p", "image_size", size])
        # `compare_features` checks a user's labels against those of the 25 runs.
        write_splits(run.image_splits, path, run.image_data.y if name == "covidgr" else None)


if __name__ == "__main__":
    run_main(main)
