"""`slicer-ae predict`: applies a saved model to new files, and writes `tables/predictions.csv`."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import pandas as pd

from ..data.options import OPTION_NAMES
from ..data.request import INPUT
from ..data.rows import iterate_batches
from ..data.validation import reject_missing_codes
from ..errors import InputError, format_list
from ..estimators.predictor import as_predictor
from ..estimators.serialization import load
from ..notebook import outputs
from ..notebook.external_validation import apply_run_options, read_new_files, select_model_classes
from ..notebook.inputs import Inputs
from ..notebook.summary import describe_predictions, describe_unseen_levels
from ..utils.progress import make_progress_bar
from .explain import OCCLUSION_DIRECTORY, explain_batch


def predict_files(model_path: str, given: dict[str, Any], explain: bool = False) -> None:
    """Predict `new_images`, `new_cohort` or both.

    Parameters
    ----------
    model_path : str
        The saved model.
    given : dict
        The parameters from the command line. Reading options replace the model's own.
    explain : bool, default=False
        Whether to write `tables/explanations.csv` and any occlusion maps.
    """
    parameters: dict[str, Any] = {"out": "runs/predicted"} | given
    run = Inputs(**parameters)
    if unexpected := set(given) - OPTION_NAMES - {"new_images", "new_cohort", "threshold", "out"}:
        raise InputError(
            "predict takes new_images, new_cohort, threshold and the reading options, "
            f"not {format_list(sorted(unexpected))}."
        )
    model = as_predictor(load(model_path))
    classes = select_model_classes(model, run.positive) if explain or run.threshold else []
    apply_run_options(run, model, classes)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "slicer_ae.backend")  # Keras loads while the files are read
        images, manifest = read_new_files(run, model, for_prediction=True)
    manifest.require_resolved()
    if encoder := model.get_encoder():
        statistics = encoder.get_numeric_statistics()
        reject_missing_codes(manifest.get_columns(INPUT), statistics, manifest.options)
    unseen_counts = model.count_unseen_levels(manifest.get_columns(INPUT))
    model.keep = ["*"]  # The whole table has been validated, and one batch may be atypical of it.
    directory, batches, explanations = outputs.prepare_output_directory(run.out), [], []
    with outputs.lock_directory(directory, shared=False):
        # An earlier run's explanations must not stay beside these predictions.
        outputs.write_table(None, directory, "explanations", {})
        for path in (directory / OCCLUSION_DIRECTORY).glob("record-*.png"):
            path.unlink()
        with make_progress_bar(total=len(manifest.rows), unit="record") as progress_bar:
            for X, names in iterate_batches(images, manifest):
                batches.append(names.join(model.predictions(X)))
                if explain:
                    class_index = list(map(str, model.classes_)).index(classes[-1])
                    explanations.append(names.join(explain_batch(model, X, class_index, directory)))
                progress_bar.update(len(X))
        table = pd.concat(batches)
        note = {"caption": f"Predicted by {model_path}", "parameters": run.as_options()}
        outputs.write_table(table, directory, "predictions", note)
        if explain:
            outputs.write_table(pd.concat(explanations), directory, "explanations", note)
    counts = format_list(f"{n} {name}" for name, n in table["predicted"].value_counts().items())
    print(f"Predicted {counts}, in {directory / 'tables' / 'predictions.csv'}")
    if explain:
        print(f"Explained class {classes[-1]}, in {directory / 'tables' / 'explanations.csv'}")
    for reason, count in manifest.dropped_counts.items():
        print(f"Left out: {count} ({reason})")
    print(*describe_unseen_levels(unseen_counts), *describe_predictions(model, table), sep="\n")
