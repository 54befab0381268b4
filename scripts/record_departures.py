"""Tests whether the differences between the authors' code and their paper change Table 4.

    python scripts/record_departures.py -p image_size 128 --out runs/departures

It takes the options of `make paper`, writes tables/departures_folds.csv, and resumes.
"""

from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
from runs import parse_run, run_main
from scipy import ndimage
from slicer_ae import load_images
from slicer_ae.evaluation.classifiers import (
    ClassifierSuite,
    fit_predict_classifiers,
    make_paper_classifiers,
)
from slicer_ae.evaluation.fold import Data
from slicer_ae.evaluation.metrics import score_folds
from slicer_ae.evaluation.store import Fold
from slicer_ae.notebook.run import Run

SUBSAMPLING = 4  # COVIDGR's files are about five times as wide as the paper's 512 px


def augment_images(images: np.ndarray, seed: int) -> np.ndarray:
    """Mirror half of the images and rotate each by up to 5 degrees, as in Table 3."""
    rng = np.random.default_rng(seed)
    mirrored = (image[:, :: rng.choice([1, -1])] for image in images)
    options = {"reshape": False, "order": 1, "mode": "nearest"}
    return np.stack([ndimage.rotate(image, rng.uniform(-5, 5), **options) for image in mirrored])


def refit_on_augmented(fold: Fold, row_count: int) -> Fold:
    """Fit the classifiers on the codes of the augmented copies, which follow the originals."""
    split = fold.split._replace(train=fold.split.train + row_count)
    classifiers = make_paper_classifiers(split.seed)
    return replace(fold, arrays=fit_predict_classifiers(classifiers, fold["codes"], fold.y, split))


def run_departures(run: Run) -> dict[str, list[Fold]]:
    """Return the folds of the paper's recipe, and of each departure from it."""
    data, splits, suites = run.image_data, run.image_splits, run.make_suites()
    row_count = len(data.y)
    X = np.concatenate([data.X, augment_images(data.X, run.seed)])
    doubled = Data(X, np.tile(data.y, 2), None)
    without_mu = {"No μ": ClassifierSuite(run.make_slicer(mu=0.0))}
    folds = run.cross_validate(doubled, splits, suites | without_mu)
    baseline = [fold for fold in folds if fold.name in suites]

    shifted = [split._replace(train=split.train + row_count) for split in splits]
    augmented = run.cross_validate(doubled, shifted, {"Original": suites["Original"]})
    refit = joblib.delayed(refit_on_augmented)
    with_codes = [fold for fold in baseline if "codes" in fold.arrays]
    augmented += joblib.Parallel(run.n_jobs)(refit(fold, row_count) for fold in with_codes)

    large = load_images(str(run.images), SUBSAMPLING * run.image_size).X
    pixels = np.s_[SUBSAMPLING // 2 :: SUBSAMPLING]
    subsampled = data._replace(X=np.ascontiguousarray(large[:, pixels, pixels]))
    return {
        "No departure": baseline,
        "No μ term": [replace(f, label="Slicer") for f in folds if f.name in without_mu],
        "Nearest-neighbour resizing": run.cross_validate(subsampled, splits, suites),
        "Classifiers on augmented images": augmented,
    }


def main(arguments: list[str]) -> None:
    run = parse_run(arguments)
    scores = {name: score_folds(folds) for name, folds in run_departures(run).items()}
    table = pd.concat(scores, names=["departure"]).reset_index(0)
    run.save_table(table, "departures_folds", run.image_caption)


if __name__ == "__main__":
    run_main(main)
