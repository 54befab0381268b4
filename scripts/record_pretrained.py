"""Trains the basic autoencoder and Slicer on split 0, and saves both models.

    python scripts/record_pretrained.py --out runs/pretrained

It takes the options of `make paper`, and writes the two models to models/ in the output directory.
"""

from pathlib import Path
from typing import Any

from runs import parse_run, run_main
from sklearn.base import BaseEstimator
from slicer_ae.evaluation.fold import (
    Arrays,
    Data,
    clone_with_seed,
    collect_outputs,
    select_fit_arguments,
)
from slicer_ae.evaluation.splits import Split


class SavedFit(BaseEstimator):
    """Fits `model` as any fold does, and saves it to `path`."""

    def __init__(self, model: Any, path: str) -> None:
        self.model, self.path = model, path

    def run_fold(self, data: Data, split: Split) -> Arrays:
        model = clone_with_seed(self.model, split.seed)
        arguments, options = select_fit_arguments(model, data, split)
        model.fit(*arguments, **options).save(self.path)
        return collect_outputs(model, data, split)


def main(arguments: list[str]) -> None:
    run = parse_run(arguments)
    directory = Path(run.output_directory, "models").resolve()
    models = {"autoencoder": run.make_autoencoder(), "slicer": run.make_slicer()}
    fits = {name: SavedFit(m, str(directory / f"{name}.keras")) for name, m in models.items()}
    run.cross_validate(run.image_data, run.image_splits, fits, only_folds=[0], cache_key="1")


if __name__ == "__main__":
    run_main(main)
