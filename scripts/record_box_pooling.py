"""Cross-validates version 0.1's `Slicer.improved()`, as notebook 09's untuned reference.

    python scripts/record_box_pooling.py covidgr runs/recorded

It writes tables/box_pooling_folds.csv in that output directory. The recipe was fixed before it was
first run on COVIDGR, so its score there has no selection bias.
"""

import copy
import sys

import pandas as pd
from slicer_ae.data.cells import IMAGE
from slicer_ae.estimators.improved import ImprovedSlicer
from slicer_ae.evaluation.metrics import score_models
from slicer_ae.evaluation.simple import BORDER, make_simple_baselines
from slicer_ae.notebook.run import Run


class BoxPoolingSlicer(ImprovedSlicer):
    """Version 0.1's recipe: the mean of each grid cell, and the median heuristic's bandwidth."""

    POOLING_STD = None
    KERNEL_BANDWIDTH = 1.0


def record_box_pooling(images: str, output_directory: str) -> None:
    """Score the recipe and the border-pixel baseline on the 5×5 folds of the set `images`."""
    run = Run(images=images, image_size=128, folds=5, repeats=5, out=output_directory)
    data, splits = run.image_data, run.image_splits
    results = run.cross_validate(data, splits, {"Box pooling": BoxPoolingSlicer()}, cache_key="0.1")
    table = copy.replace(data, X=pd.DataFrame({IMAGE: list(data.X)}))
    for fold in run.cross_validate(table, splits, {BORDER: make_simple_baselines(table.X)[BORDER]}):
        fold.arrays["predict"] = fold["predict_proba"].argmax(axis=1)
        results.append(fold)
    caption = run.image_caption.replace(f" {run.epochs} epochs, batch {run.batch_size},", "")
    run.save_table(score_models(results), "box_pooling_folds", caption)


if __name__ == "__main__":
    record_box_pooling(*sys.argv[1:])
