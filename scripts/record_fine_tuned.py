"""Fine-tunes ResNet-18 on some of a set's 5×5 folds, as a baseline for notebook 09.

    python scripts/record_fine_tuned.py nih-pneumonia 0-4 runs/recorded

It writes tables/fine_tuned_folds.csv in that output directory, and resumes where it stopped.
"""

import sys

from slicer_ae.evaluation.baselines import Timed
from slicer_ae.evaluation.fine_tuned import FineTunedResNet
from slicer_ae.evaluation.metrics import score_models
from slicer_ae.notebook import outputs
from slicer_ae.notebook.run import Run


def record_fine_tuned(images: str, folds: str, output_directory: str) -> None:
    """Cross-validate on the folds numbered `folds`, such as "0-4", and write their scores."""
    run = Run(
        images=images, image_size=128, folds=5, repeats=5, only_folds=folds, out=output_directory
    )
    baseline = FineTunedResNet()
    results = run.cross_validate(run.image_data, run.image_splits, {"Fine-tuned": Timed(baseline)})
    extras = {
        name: [fold[name].item() for fold in results] for name in ("best_epoch", "cpu_seconds")
    }
    caption = (
        f"{run.xrays.name}, {run.image_size} px, the best of {baseline.epochs} epochs on "
        f"validation rows; {run.image_caption.partition('; ')[2]}"
    )
    note = {
        "caption": caption,
        "parameters": run.as_options(),
        "trained_on": sorted(run.trained_on),
    }
    outputs.write_table(
        score_models(results).assign(**extras), run.output_directory, "fine_tuned_folds", note
    )


if __name__ == "__main__":
    record_fine_tuned(*sys.argv[1:])
