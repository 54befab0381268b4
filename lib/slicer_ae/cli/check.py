"""`slicer-ae check`: what a run would read, and the options that remain to be declared."""

import shlex
from typing import Any

import pandas as pd

from ..data.listing import FILE
from ..data.manifest import Manifest
from ..data.options import AmbiguousInputError
from ..data.request import ReadRequest, make_request
from ..datasets.cohorts import COHORT_NAMES
from ..notebook import outputs
from ..notebook.config import load_profile
from ..notebook.inputs import Inputs, select_sources
from ..notebook.summary import plot_contact_sheet, summarize_manifest, write_manifest
from .suggestions import Advice, Suggestion, suggest_options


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
    advice = Advice([], pd.DataFrame(), [])
    if sources.cohort not in COHORT_NAMES:
        request = make_request(*sources, run.read_options, image_size=run.image_size)
        advice = suggest_options(request)
        _print_inputs(request, advice.profile)
    try:
        _read_and_validate(run)
    except AmbiguousInputError as error:
        if advice.suggestions:
            _print_suggestions(advice.suggestions, _format_command(profile_name, given))
        raise AmbiguousInputError(
            *{str(a): a for a in (*error.ambiguities, *advice.ambiguities)}.values()
        ) from None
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


def _print_inputs(request: ReadRequest, profile: pd.DataFrame) -> None:
    if request.listing:
        files = request.listing.frame[FILE].unique()
        print("Sample paths:", *files[:: -(-len(files) // 4)], sep="\n  ", end="\n\n")
    if len(profile):
        formatters = {"missing": "{:.0%}".format, "auc": "{:.2f}".format}
        print(profile.to_string(index=False, formatters=formatters, na_rep="-"), end="\n\n")


def _format_command(profile_name: str | None, given: dict[str, Any]) -> str:
    words = ["slicer-ae", "check", *(["--profile", profile_name] if profile_name else [])]
    return shlex.join(words + [word for item in given.items() for word in ("-p", *map(str, item))])


def _print_suggestions(suggestions: list[Suggestion], command: str) -> None:
    print("\nThese options are suggestions. Verify each one, as a wrong one gives wrong scores:")
    for suggestion in suggestions:
        print(f"  {suggestion.option}    # {suggestion.evidence}")
        for alternative in suggestion.alternatives:
            print(f"    or {alternative.option}    # {alternative.evidence}")
    print(f"\n{command}", *(suggestion.option for suggestion in suggestions), end="\n\n")
