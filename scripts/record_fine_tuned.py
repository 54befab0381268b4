"""Fine-tunes ResNet-18 on some of a set's 5×5 folds, as a baseline for notebook 09.

    python scripts/record_fine_tuned.py -p images nih-pneumonia -p image_size 128 -p only_folds 0-4

It takes the options of `make paper`, writes tables/fine_tuned_folds.csv, and resumes.
"""

from runs import parse_run, run_main
from slicer_ae.evaluation.baselines import Timed
from slicer_ae.evaluation.fine_tuned import FineTunedResNet
from slicer_ae.evaluation.metrics import score_models
from slicer_ae.notebook import outputs


def main(arguments: list[str]) -> None:
    run = parse_run(arguments)
    baseline = FineTunedResNet()
    results = run.cross_validate(run.image_data, run.image_splits, {"Fine-tuned": Timed(baseline)})
    extras = {
        name: [fold[name].item() for fold in results] for name in ("best_epoch", "cpu_seconds")
    }
    caption = (
        f"{run.xrays.name}, {run.image_size} px, the best of {baseline.epochs} epochs on "
        f"validation rows; {run.image_caption.partition('; ')[2]}"
    )
    table, note = score_models(results).assign(**extras), run.make_note(caption)
    outputs.write_table(table, run.output_directory, "fine_tuned_folds", note)


if __name__ == "__main__":
    run_main(main)
