"""Computes notebook 08's and 10's measures from recorded COVIDGR codes. No network is trained.

    python scripts/record_from_codes.py data/results/covidgr-512 runs/from-codes

It writes claims_measures.csv and severity_rates.csv into tables/ of the second directory.
"""

import json
import shlex
import sys
from pathlib import Path

import pandas as pd
from runs import parse_run
from slicer_ae.evaluation import compute_positive_rates, measure_separability, refit_classifiers
from slicer_ae.notebook.outputs import write_table


def main(recorded: Path, output_directory: Path) -> None:
    source_note = json.loads((recorded / "slicer_folds.json").read_bytes())
    xrays = parse_run(shlex.split(source_note["parameters"])).xrays
    xrays.X.flags.writeable = False  # so that all folds share one embedding of the pixels
    paths = sorted(recorded.glob("codes/*.npz"))
    folds = [fold for path in paths for fold in refit_classifiers(path)]
    slicers = [fold for fold in folds if fold.name == "Slicer"]
    tables = {
        "claims_measures": pd.DataFrame([measure_separability(fold, xrays.X) for fold in folds]),
        "severity_rates": compute_positive_rates(slicers, xrays.meta["severity"]).reset_index(),
    }
    note = {key: source_note[key] for key in ("parameters", "trained_on")}
    note["caption"] = f"The {len(paths)} recorded folds of {source_note['caption']}"
    for name, table in tables.items():
        write_table(table, output_directory, name, note)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
