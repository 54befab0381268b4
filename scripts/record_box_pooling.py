"""Cross-validates version 0.1's `Slicer.improved()`, as notebook 09's untuned reference.

    python scripts/record_box_pooling.py -p image_size 128 --out runs/recorded

It takes the options of `make paper`, and writes tables/box_pooling_folds.csv. The recipe was fixed
before it was first run on COVIDGR, so its score there has no selection bias.
"""

import pandas as pd
from runs import parse_run, run_main
from slicer_ae.data.cells import IMAGE
from slicer_ae.estimators.improved import ImprovedSlicer
from slicer_ae.evaluation.metrics import score_models
from slicer_ae.evaluation.simple import BORDER, make_simple_baselines


class BoxPoolingSlicer(ImprovedSlicer):
    """Version 0.1's recipe: the mean of each grid cell, and the median heuristic's bandwidth."""

    POOLING_STD = None
    KERNEL_BANDWIDTH = 1.0


def main(arguments: list[str]) -> None:
    """Score the recipe and the border-pixel baseline."""
    run = parse_run(arguments)
    data, splits = run.image_data, run.image_splits
    results = run.cross_validate(data, splits, {"Box pooling": BoxPoolingSlicer()}, cache_key="0.1")
    table = data._replace(X=pd.DataFrame({IMAGE: list(data.X)}))
    for fold in run.cross_validate(table, splits, {BORDER: make_simple_baselines(table.X)[BORDER]}):
        fold.arrays["predict"] = fold["predict_proba"].argmax(axis=1)
        results.append(fold)
    caption = run.image_caption.replace(f" {run.epochs} epochs, batch {run.batch_size},", "")
    run.save_table(score_models(results), "box_pooling_folds", caption)


if __name__ == "__main__":
    run_main(main)
