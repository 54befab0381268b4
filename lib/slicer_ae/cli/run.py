"""`slicer-ae run`: selects the notebooks, validates their input, and executes them in order."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import joblib

from ..errors import InputError, format_list
from ..evaluation.scheduling import count_workers, estimate_worker_memory
from ..notebook import outputs
from ..notebook.config import load_profile, require_known
from ..notebook.inputs import select_sources
from ..notebook.reports import describe_reports
from ..notebook.run import Run
from ..notebook.signature import get_used_parameters, list_notebooks, read_signature, require_used
from ..optimized import device
from ..utils.memory import get_free_memory
from .kernels import has_user_edits, start_notebooks

DEFAULT_NUMBERS = range(8)


def run_notebooks(numbers: Sequence[str], profile_name: str | None, given: dict[str, str]) -> None:
    """Execute the notebooks `numbers`, with the parameters `given` on top of a profile."""
    run = create_run(numbers, profile_name, given)
    if profile_name is None and {"images", "cohort"} & set(given):
        raise InputError(
            "With your own images or cohort, choose the settings: --profile paper for the papers' "
            "own, or --profile quick for a short trial."
        )
    notebooks = select_notebooks(numbers, run, set(given))
    joined = Run(**run.model_dump() | select_sources(profile_name, given)._asdict())
    _validate_inputs(run, joined, notebooks)
    suffix = "" if run.only_folds is None else f".folds-{given['only_folds'].replace(' ', '')}"
    directory = run.output_directory / "notebooks"
    targets = {path: directory / f"{path.stem}{suffix}.ipynb" for path in notebooks}
    if edited := [target for target in targets.values() if has_user_edits(target)]:
        raise InputError(
            f"This run would overwrite {format_list(edited, 3)}, which you may have edited. Choose "
            "another --out. To run your own copy of a notebook, use Jupyter or papermill."
        )
    background = _select_background(run, notebooks)
    foreground = [path for path in notebooks if path not in background]
    with outputs.lock_directory(run.output_directory, shared=bool(suffix)), ExitStack() as stack:
        waiters: dict[Path, Any] = {}
        for paths in filter(None, (foreground, background)):
            runs = {path: joined if "new_images" in notebooks[path] else run for path in paths}
            jobs = {path: runs[path].model_dump(include=notebooks[path]) for path in paths}
            wait_for = stack.enter_context(start_notebooks(jobs, paths is foreground))
            waiters |= dict.fromkeys(paths, wait_for)
        for source in notebooks:
            print(f"{source.stem} ...", flush=True)
            start = time.perf_counter()
            waiters[source](source, targets[source])
            print(f"{source.stem} done in {time.perf_counter() - start:.0f} s", flush=True)
    print(f"Results are in {run.output_directory}")
    for line in describe_reports(run.output_directory, [path.name[:2] for path in notebooks]):
        print(line)


def create_run(numbers: Sequence[str], profile_name: str | None, given: dict[str, str]) -> Run:
    """Return the run. A given `cohort` replaces the images if every notebook can read either."""
    uses_cohort = "cohort" in given and all(
        read_signature(path).image_fallback == "cohort" for path in _find_notebooks(numbers)
    )
    require_known(given)  # `Run` itself also takes `profile` and `notebook`
    defaults = load_profile(profile_name or "quick") | ({"images": None} if uses_cohort else {})
    values: dict[str, Any] = defaults | given
    return Run(**values)


def _select_background(run: Run, notebooks: dict[Path, set[str]]) -> list[Path]:
    """Return the dual-loss notebooks, if they can use cores that earlier notebooks leave idle."""
    tabular = [p for p, names in notebooks.items() if "cohort" in names and "images" not in names]
    earlier = [names for path, names in notebooks.items() if tabular and path < tabular[0]]
    if run.images is None or list(notebooks) != sorted(notebooks):
        return []
    if not any("epochs" in names for names in earlier):
        return []
    if run.n_jobs != -1 or run.scheduler or not run.train or device.get_device().gpu_names:
        return []
    memory = estimate_worker_memory(run.image_data, run.make_suites().values())
    memory += estimate_worker_memory(run.cohort_data, [])
    return tabular if (joblib.cpu_count() + 1) * memory < get_free_memory() else []


def _find_notebooks(numbers: Sequence[str]) -> list[Path]:
    """Return the paths of the notebooks `numbers`, or of `DEFAULT_NUMBERS` if that is empty."""
    known = list_notebooks()
    requested = [str(number).zfill(2) for number in numbers or DEFAULT_NUMBERS]
    if unknown := [number for number in requested if number not in known]:
        raise InputError(
            f"There is no notebook {format_list(unknown)}. They are {min(known)} to {max(known)}."
        )
    return [known[number] for number in requested]


def select_notebooks(numbers: Sequence[str], run: Run, given: set[str]) -> dict[Path, set[str]]:
    """Return the notebooks to run, each with the names of its parameters."""
    has_images = run.images is not None
    selected = {path: get_used_parameters(path, has_images) for path in _find_notebooks(numbers)}
    require_used(given, selected)
    for path, names in list(selected.items()):
        # A job on some folds, or one that only collects them, skips whatever else would train.
        if run.only_folds is not None and "only_folds" not in names:
            print(f"{path.stem} skipped: it does not take only_folds")
            del selected[path]
        elif not run.train and "train" not in names and names & {"epochs", "max_epochs"}:
            print(f"{path.stem} skipped: it does not take train")
            del selected[path]
    if not selected:
        raise InputError(
            "None of those notebooks takes only_folds or train. Notebooks 04 and 06 do."
        )
    return selected


def _validate_inputs(run: Run, joined: Run, notebooks: dict[Path, set[str]]) -> None:
    """Read and split the data now, so that invalid input stops the run before any training."""
    names = set().union(*(names for names in notebooks.values() if "new_images" not in names))
    manifests = []
    if run.images is None:
        for path, path_names in notebooks.items():
            if (fallback := read_signature(path).image_fallback) == "cohort":
                _ = run.experiment
            elif not fallback and "images" in path_names and "new_images" not in path_names:
                raise InputError(f"images is none, and notebook {path.name[:2]} needs images.")
    if "image_size" in names and run.images is not None:
        _ = run.image_splits if "folds" in names else run.image_data
        manifests.append(run.xrays.manifest)
        if "epochs" in names and run.train and not run.scheduler:
            memory = estimate_worker_memory(run.image_data, run.make_suites().values())
            count_workers(min(run.n_jobs, 3 * len(run.image_splits)), memory)
    if "cohort" in names:
        _ = run.cohort_splits
        manifests.append(run.patients.manifest)
    joins = any({"images", "new_images"} <= each for each in notebooks.values())
    if joins and any(joined.sources):  # notebook 12 writes its own example
        _ = joined.new_rows, joined.own_splits, joined.reported_classes
        manifests.append(joined.joined[1])
    for copies in {manifest.duplicate_count for manifest in manifests} - {0}:
        print(f"Copies found: {copies}. Each stays on its original's side of every split.")
    if names & {"epochs", "max_epochs"} and run.train and not run.scheduler:
        print(f"Training on {device.get_device()}")
