"""Reading as an ordered list of steps, each a function from a frame to a frame."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from ..errors import InputError
from . import join, labels, patients, selection, validation
from .options import Ambiguity, AmbiguousInputError
from .request import ROW, ReadRequest


class Step(NamedTuple):
    """One step of reading.

    Attributes
    ----------
    function : callable
        Takes the frame and the `ReadRequest`, and returns the next frame.
    drop_reason : str or None
        Under what name the rows that it drops are counted.
    is_fatal : bool
        Whether its `AmbiguousInputError` ends the reading. Otherwise the step is skipped.
    training_only : bool
        Whether it is omitted for prediction.
    """

    function: Callable[[pd.DataFrame, ReadRequest], pd.DataFrame]
    drop_reason: str | None = None
    is_fatal: bool = False
    training_only: bool = False


STEPS = (
    Step(selection.exclude_files, "named by exclude"),
    Step(selection.add_path_fields),
    Step(selection.filter_images, "not matched by where"),
    Step(selection.drop_absent_files, "file not found", is_fatal=True),
    Step(join.join_cohort, is_fatal=True),
    Step(selection.filter_rows, "not matched by where"),
    Step(patients.assign_patients),
    Step(patients.validate_id_spellings, training_only=True),
    Step(validation.require_inputs, training_only=True),
    Step(labels.read_labels, training_only=True),
    Step(validation.validate_option_items, training_only=True),
    Step(patients.select_visits, "later visit"),
    Step(labels.validate_label_agreement, training_only=True),
    Step(labels.validate_form_completion, training_only=True),
    Step(validation.validate_follow_up, training_only=True),
    Step(labels.derive_labels, training_only=True),
    Step(labels.validate_classes, training_only=True),
    Step(join.require_consistent_rows),
    Step(join.merge_image_rows, "further row of an image"),
    Step(labels.binarize_labels, training_only=True),
    Step(validation.validate_image_kinds, training_only=True),
    Step(validation.validate_inputs, training_only=True),
)


class StepResults(NamedTuple):
    """What the steps produced.

    Attributes
    ----------
    frame : DataFrame
        A row for each image or, without images, for each selected row of the cohort.
    ambiguities : dict
        For the name of each step that was skipped, the ambiguities that it raised.
    dropped_counts : dict
        The number of rows that were dropped, by reason.
    """

    frame: pd.DataFrame
    ambiguities: dict[str, tuple[Ambiguity, ...]]
    dropped_counts: dict[str, int]


def run_steps(request: ReadRequest) -> StepResults:
    """Run `STEPS`, collecting ambiguities so that all of them can be reported at once.

    Parameters
    ----------
    request : ReadRequest

    Returns
    -------
    StepResults
    """
    if request.listing:
        frame = request.listing.frame
    elif request.table:
        frame = request.table.frame
        frame = pd.concat([frame, pd.Series(frame.index + 1, name=ROW)], axis=1)
    ambiguities, dropped_counts = {}, dict[str, int]()
    for step in STEPS:
        if step.training_only and request.for_prediction:
            continue
        try:
            result = step.function(frame, request)
        except AmbiguousInputError as error:
            if step.is_fatal:
                raise
            ambiguities[step.function.__name__] = error.ambiguities
            continue
        if not len(result):
            raise InputError(f"Every row of {request.source} is dropped: {step.drop_reason}.")
        if step.drop_reason and (count := len(frame) - len(result)):
            dropped_counts[step.drop_reason] = dropped_counts.get(step.drop_reason, 0) + count
        frame = result
    return StepResults(frame.reset_index(drop=True), ambiguities, dropped_counts)
