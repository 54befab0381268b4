"""The fold cache. Every experiment runs through `cross_validate`, and is scored from its files."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, is_zipfile

import joblib
import numpy as np

from ..errors import DivergenceError, InputError, format_list
from ..utils.files import make_scratch_directory
from ..utils.notices import notify
from ..utils.processes import defer_interrupt
from .cache_key import EstimatorSpec, hash_data
from .executors import get_worker_device, run_tasks
from .fit_progress import FitProgress
from .fold import Arrays, Data
from .scheduling import select_device
from .splits import Split
from .tasks import FORMAT, Task

# NAME-NUMBER-KEY.npz, with the device's key before the suffix if a network was trained.
_FILE_NAME = re.compile(r"-([0-9a-f]{20})\.?([a-z][\w.+-]*|)\.npz$")


@dataclass(frozen=True)
class Fold:
    """The stored outputs of one estimator on one split. `fold["codes"]` reads one array.

    Attributes
    ----------
    name : str
        The estimator's name.
    number : int
        The index of the split.
    split : Split
        Its row indices.
    y : array
        The labels of all rows.
    settings : dict
        The estimator's parameters, the device and the time taken.
    arrays : dict of arrays
        What `run_fold` returned.
    label : str
        The name in tables. `read_store` extends it to tell apart the variants of one name.
    """

    name: str
    number: int
    split: Split
    y: np.ndarray
    settings: dict[str, Any]
    arrays: Arrays
    label: str

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    @property
    def y_true(self) -> np.ndarray:
        """The labels of the test rows."""
        return self.y[self.split.test]


class Interrupted(KeyboardInterrupt):
    """An interruption that counts the stored fits. Jupyter shows it without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def cross_validate(
    data: Data,
    splits: Sequence[Split],
    estimators: Mapping[str, Any],
    store: str | Path,
    *,
    cache_key: str | None = None,
    only_folds: Collection[int] | None = None,
    train: bool = True,
    n_jobs: int = -1,
    scheduler: str | None = None,
    on_fit: Callable[[Fold], None] | None = None,
) -> list[Fold]:
    """Run every estimator on every split, reusing the results that are already stored.

    Parameters
    ----------
    data : Data
        All rows.
    splits : sequence of Split
        The folds.
    estimators : dict
        The estimators, by name.
    store : path
        The directory that holds one file for each estimator and split.
    cache_key : str, optional
        The version of your own classes and functions. Without it, an estimator that uses any is
        trained on every call. With it, change the key whenever you change that code.
    only_folds : collection of int, optional
        The indices of the splits to run.
    train : bool, default=True
        If False, a result that is not stored is an error.
    n_jobs : int, default=-1
        The number of worker processes; −1 is one per core.
    scheduler : str, optional
        The address of a Dask scheduler to use instead of local workers.
    on_fit : callable, optional
        Called with each stored `Fold`, and then with each new one as it finishes. An interrupt
        during the call for a new one is delivered when it returns.

    Returns
    -------
    list of Fold
        One for each split and estimator, in that order.
    """
    numbers = sorted(range(len(splits)) if only_folds is None else only_folds)
    if invalid := [number for number in numbers if number >= len(splits)]:
        raise InputError(
            f"only_folds has {format_list(invalid)}, but folds are 0 to {len(splits) - 1}."
        )
    store, data_hash = Path(store).absolute(), hash_data(data)
    specs = {name: EstimatorSpec(estimator, cache_key) for name, estimator in estimators.items()}
    _report_uncached(specs, train)
    # No key describes a user's code fully, so two names never share a result that depends on it.
    owners = {name: (s.key, name) if s.user_code else s.key for name, s in specs.items()}
    keys = {
        (name, number): hash_data(data_hash, splits[number], owner)
        for number in numbers
        for name, owner in owners.items()
    }
    matches = (_FILE_NAME.search(str(path)) for path in store.glob("*.npz"))
    paths = {m.groups(): Path(m.string) for m in matches if m and is_zipfile(m.string)}
    networks = {name: spec for name, spec in specs.items() if spec.uses_keras}
    network_keys = {key for (name, _), key in keys.items() if name in networks}
    device_keys = dict.fromkeys(specs, "")
    if network_keys and train:
        device = get_worker_device(scheduler)
        for name, spec in networks.items():
            device_keys[name] = (device if scheduler else select_device(device, spec, data)).key
    elif network_keys:
        device_keys |= dict.fromkeys(networks, _find_stored_device(store, network_keys, paths))
    entries = {pair: (key, device_keys[pair[0]]) for pair, key in keys.items()}
    missing = {entry: pair for pair, entry in entries.items() if entry not in paths}
    if missing and not train:
        by_name = {name: [n for each, n in missing.values() if each == name] for name in specs}
        text = "; ".join(f"{name}: {format_list(ns, 100)}" for name, ns in by_name.items() if ns)
        raise InputError(f"With these settings, folds are missing ({text}). Run with train True.")
    folds: dict[tuple[str, int], Fold] = {}
    pairs_by_entry = defaultdict(list)  # equal estimators under two names share one file
    for pair, entry in entries.items():
        pairs_by_entry[entry].append(pair)

    def collect(entry: Any) -> None:
        for pair in pairs_by_entry[entry]:
            folds[pair] = read_fold(paths[entry], *pair)
            if on_fit:
                on_fit(folds[pair])

    stored = [entry for entry in pairs_by_entry if entry in paths]
    for entry in stored:
        collect(entry)
    if missing:
        store.mkdir(parents=True, exist_ok=True)
        with make_scratch_directory(store, ".inputs-") as scratch:
            joblib.dump(data, data_path := scratch / "data")
            tasks = []
            for (key, device_key), (name, number) in missing.items():
                spec, safe_name = specs[name], re.sub(r"[^A-Za-z0-9.]+", "_", name)[:40]
                stem = f"{safe_name}-{number}-{key}.{device_key}".rstrip(".")
                path = paths[key, device_key] = (store if spec.key else scratch) / f"{stem}.npz"
                variant = hash_data(data_hash, splits[0], spec.key)
                tasks.append(
                    Task(name, number, splits[number], spec, data_path, path, device_key, variant)
                )
            results = run_tasks(tasks, data, n_jobs=n_jobs, scheduler=scheduler)
            _await_results(results, tasks, len(stored), lambda t: collect(entries[t[:2]]))
    return [folds[pair] for pair in entries]


def _report_uncached(specs: Mapping[str, EstimatorSpec], train: bool) -> None:
    if names := [name for name, spec in specs.items() if spec.key is None]:
        user_code = dict.fromkeys(item for name in names for item in specs[name].user_code)
        message = (
            f"Not cached: {format_list(names)} will be trained on every run, because of your own "
            f"code ({format_list(user_code, 4)}). To cache it, name its version with cache_key."
        )
        if not train:
            raise InputError(f"train=False has nothing to collect. {message}")
        notify(message)


def _await_results(
    results: Any, tasks: list[Task], stored_count: int, on_success: Callable[[Task], None]
) -> None:
    """Consume `results` behind a progress bar. A fold that diverges does not stop the others."""
    total, notices, errors = stored_count + len(tasks), set[str](), {}
    try:
        with closing(results), FitProgress(tasks, stored_count) as progress:
            for task, result in results:
                # Python discards a KeyboardInterrupt in a finalizer, and garbage collection
                # is most likely to run one here.
                with defer_interrupt():
                    for notice in set(result.notices) - notices:
                        progress.bar.clear()
                        notify(notice)
                    notices.update(result.notices)
                    if result.error:
                        errors[f"{task.name}, fold {task.number}"] = result.error
                    else:
                        on_success(task)
                    progress.finish_task(task)
    except KeyboardInterrupt:
        count = stored_count + sum(bool(t.spec.key) and t.output_path.exists() for t in tasks)
        raise Interrupted(
            f"Stopped. {count} of {total} fits are kept: run again to continue."
        ) from None
    if errors:
        lines = [f"{name}: {error}" for name, error in sorted(errors.items())]
        raise DivergenceError("\n".join([*lines, f"{total - len(errors)} other fits finished."]))


def _find_stored_device(store: Path, keys: set[str], entries: Collection[tuple[str, ...]]) -> str:
    """Return the device that trained `keys`. A complete set wins over another device's strays."""
    counts = Counter(device for key, device in entries if key in keys)
    devices = [device for device, count in counts.items() if count == len(keys)] or list(counts)
    if len(devices) > 1:
        text = ", ".join(f"{device}: {count}" for device, count in sorted(counts.items()))
        raise InputError(
            f"Cached folds in {store} come from {len(counts)} devices ({text}). Set train=True, "
            "or use another output directory."
        )
    return "".join(devices)


def read_fold(path: Path, name: str | None = None, number: int | None = None) -> Fold:
    """Read one fold's file. `name` and `number` replace those that it was stored under."""
    try:
        with np.load(path) as file:
            arrays = dict(file)
        settings = json.loads(str(arrays.pop("settings")))
    except (BadZipFile, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged. Delete it, and that fold will run again.") from error
    if settings["format"] > FORMAT:
        raise InputError(f"{path} was written by a newer slicer-ae. Upgrade to read it.")
    train, val, test = (arrays.pop(part) for part in ("train", "val", "test"))
    split = Split(train, val, test, settings["repeat"], settings["seed"])
    name, number = name or settings["name"], settings["number"] if number is None else number
    return Fold(name, number, split, arrays.pop("y"), settings, arrays, name)


def read_store(store: str | Path) -> list[Fold]:
    """Read every fold in a directory, whatever settings or release it came from.

    Parameters
    ----------
    store : path
        A run's `folds` directory.

    Returns
    -------
    list of Fold
        If one name was run with several settings, each fold's `label` names those that differ, as
        in "Slicer (zeta=0.01)". Tables then have a row for each variant.
    """
    folds = [read_fold(path) for path in sorted(Path(store).glob("*.npz"))]
    variants: dict[str, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    occurrences = Counter[Any]()  # files from before "variant" was stored can look the same
    for index, fold in enumerate(folds):
        key = fold.settings.get("variant"), *_list_settings(fold)
        occurrences[fold.name, fold.number, key] += 1
        variants[fold.name][occurrences[fold.name, fold.number, key], *key].append(index)
    for name, members in variants.items():
        common = set.intersection(*(set(key[2:]) for key in members))
        labels = Counter[str]()
        for key, indices in members.items():
            differences = ", ".join(setting for setting in key[2:] if setting not in common)
            labels[label := f"{name} ({differences})" if differences else name] += 1
            label += f" #{labels[label]}" * (labels[label] > 1)
            for index in indices:
                folds[index] = replace(folds[index], label=label)
    return folds


def _list_settings(fold: Fold) -> list[str]:
    settings = fold.settings
    parameters = re.findall(r"\w+=[^,()]*(?:\([^()=]*\))?", settings["estimator"])
    return [*parameters, f"shape={settings['shape']}", settings.get("trained_on") or ""]
