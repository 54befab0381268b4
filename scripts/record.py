"""A directory of recorded results that grows one fold at a time, for `make paper`."""

import json
import os
import re
import subprocess
from pathlib import Path

import pandas as pd
from slicer_ae import InputError
from slicer_ae.evaluation.metrics import score_folds
from slicer_ae.evaluation.recorded_codes import refit_classifiers, write_codes
from slicer_ae.evaluation.store import Fold
from slicer_ae.notebook.outputs import write_table_and_note
from slicer_ae.notebook.run import Run
from slicer_ae.optimized.device import get_device


class Record:
    """`slicer_folds.csv`, its note and `codes/`, for one experiment on one device."""

    def __init__(self, directory: Path, run: Run, remark: str = "") -> None:
        self.directory, self.table_path = directory, directory / "slicer_folds.csv"
        whole = Run(**run.model_dump(exclude={"only_folds"}))
        caption = re.sub(r", only [^)]*\)", ")", run.image_caption) + remark
        self.note = whole.make_note(caption)
        self.note |= {"trained_on": [str(get_device())], "commits": {}}
        if self.table_path.exists():
            previous = json.loads(self.table_path.with_suffix(".json").read_bytes())
            for key in ("caption", "trained_on"):
                if previous[key] != self.note[key]:
                    raise InputError(
                        f"{directory} records {previous[key]}, not {self.note[key]}. "
                        "Use another directory for --record."
                    )
            self.note["commits"] = previous["commits"]

    def read_scores(self) -> dict[int, pd.DataFrame]:
        """Return the scores recorded so far, by fold."""
        if not self.table_path.exists():
            return {}
        return dict(list(pd.read_csv(self.table_path).groupby("fold")))

    def add_fold(self, folds: list[Fold]) -> pd.DataFrame:
        """Record one split's codes, and the scores that follow from those rounded codes."""
        number = folds[0].number
        write_codes(folds, path := self.directory / "codes" / f"fold-{number:02}.npz")
        scores = self.read_scores() | {number: score_folds(refit_classifiers(path))}
        self.note["commits"].setdefault(get_commit(), []).append(number)
        table = pd.concat([scores[each] for each in sorted(scores)])
        write_table_and_note(table, self.table_path, self.note)
        return scores[number]


def get_commit() -> str:
    """Return the checkout's commit, or $SLICER_AE_COMMIT where it was copied without git."""
    command, root = ["git", "describe", "--always", "--dirty", "--exclude=*"], Path(__file__).parent
    return (
        os.environ.get("SLICER_AE_COMMIT")
        or subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
    )
