"""`slicer-ae check`: what a run would read, and the options that remain to be declared."""

import shlex
from dataclasses import replace
from typing import Any

from ..data.listing import FILE
from ..data.manifest import Manifest
from ..data.options import AmbiguousInputError, find_column
from ..data.request import INPUT, UNUSED, ReadRequest, make_request
from ..data.steps import run_steps
from ..datasets.cohorts import COHORT_NAMES
from ..notebook import outputs
from ..notebook.config import load_profile
from ..notebook.inputs import Inputs, select_sources
from ..notebook.summary import plot_contact_sheet, summarize_manifest, write_manifest
from .column_profile import profile_columns

PLACEHOLDER = "FILL_IN"


def check_files(profile_name: str | None, given: dict[str, Any]) -> None:
    """Print what was read and what to declare, and write the manifest and the contact sheet.

    Parameters
    ----------
    profile_name : str or None
        The `--profile`.
    given : dict
        The parameters from the command line.

    Raises
    ------
    InputError
        If anything is undeclared or invalid.
    """
    parameters, sources = (
        load_profile(profile_name or "quick") | given,
        select_sources(profile_name, given),
    )
    if not any(sources):
        sources = sources._replace(images=load_profile("quick")["images"])
    run = Inputs(**parameters | sources._asdict())
    placeholders = {}
    if sources.cohort not in COHORT_NAMES:
        request = make_request(*sources, run.read_options, image_size=run.image_size)
        placeholders = _list_undeclared_options(request)
        _print_evidence(request)
    try:
        _read_and_validate(run)
    except AmbiguousInputError:
        if placeholders:
            _print_command(profile_name, given, placeholders)
        raise
    print("Every required option is declared.")


def _read_and_validate(run: Inputs) -> None:
    directory = outputs.prepare_output_directory(run.out)
    with outputs.lock_directory(directory, shared=False):
        images, manifest = run.joined
        print(summarize_manifest(manifest))
        print(f"Wrote {write_manifest(run, manifest)}")
        figure_path = directory / "figures" / "contact_sheet.png"
        figure_path.unlink(missing_ok=True)
        if images is not None:
            outputs.write_figure(plot_contact_sheet(images, manifest), directory, figure_path.stem)
            print(f"Wrote {figure_path}")
    _require_classes(manifest)
    labelled = manifest.rows.dropna(subset="label")
    run.splits(labelled["label"], labelled["group"], validation=False)
    if run.new_rows is not None:
        print(f"New rows to predict: {len(run.new_rows.X)}")


def _require_classes(manifest: Manifest) -> None:
    """Notebook 12 takes any number of classes, so an undeclared `positive` is only reported."""
    if manifest.options.positive is None:
        manifest.require_resolved()
    try:
        manifest.find_positive_classes()
    except AmbiguousInputError as error:
        if manifest.options.positive is not None:
            raise
        print(f"For notebooks 01 to 11: {error}")
    manifest.require_resolved()


def _list_undeclared_options(request: ReadRequest) -> dict[str, str]:
    """Return the meaning of each option that the user must still give. No value is guessed."""
    options, meanings = request.options, {}
    if request.listing and request.table and request.table_files is None and not request.join_keys:
        meanings["pattern"] = "where each path has a column of the table, as in '{mrn}_*'"
    if request.table and not (options.label or options.follow_up or request.listing):
        meanings["label"] = "the column of classes"
    if not options.patient:
        meanings["patient"] = "the column or path pattern of patient ids, or none if there are none"
    if request.table and not options.inputs:
        meanings["inputs"] = "the columns that were known before the outcome, or none"
    return meanings


def _print_evidence(request: ReadRequest) -> None:
    """Print sample paths and the table of columns. If the join fails, describe the cohort alone."""
    if request.listing:
        files = request.listing.frame[FILE].unique()
        print("Sample paths:", *files[:: -(-len(files) // 4)], sep="\n  ", end="\n\n")
    request = replace(request, options=replace(request.options, skip_missing=True))
    try:
        frame = run_steps(request).frame
    except AmbiguousInputError:
        if not request.table:
            raise
        label = find_column(request.table_columns, request.options.label)
        options = replace(request.options, where=(), inputs=(), label=label, missing=())
        frame = run_steps(request := ReadRequest(options, table=request.table)).frame
    if len(profile := profile_columns(frame, request.list_columns(INPUT, UNUSED))):
        formatters = {"missing": "{:.0%}".format, "auc": "{:.2f}".format}
        print(profile.to_string(index=False, formatters=formatters, na_rep="-"), end="\n\n")


def _print_command(
    profile_name: str | None, given: dict[str, Any], meanings: dict[str, str]
) -> None:
    print(f"\nReplace each {PLACEHOLDER} in the command below. A wrong value gives wrong scores.")
    print(*(f"  {name}: {meaning}" for name, meaning in meanings.items()), sep="\n")
    words = ["slicer-ae", "check", *(["--profile", profile_name] if profile_name else [])]
    for name, value in (given | dict.fromkeys(meanings, PLACEHOLDER)).items():
        words += ["-p", name, str(value)]
    print(f"\n{shlex.join(words)}\n")
