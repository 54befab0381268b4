"""The named cohorts: three public tables of patients at baseline and at follow-up."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError
from .builders import build_dataset
from .download import extract_archive, fetch_file, get_data_directory

COHORT_NAMES = ("nhefs", "covild", "mi-complications")
UCI_URL = "https://archive.ics.uci.edu/static/public/579/"
# From the codebook in `causaldata.nhefs_codebook`.
_NHEFS_MISSING_CODES = {"marital": 8, "alcoholfreq": 5} | dict.fromkeys(
    ["hbp", "diabetes", "alcoholpy", "pica", "hbpmed", "boweltrouble", "birthcontrol"], 2
)
_NHEFS_NOMINAL_COLUMNS = ("marital", "birthplace", "alcoholtype")
_MI_OUTCOMES = (
    "atrial fibrillation, supraventricular tachycardia, ventricular tachycardia, "
    "ventricular fibrillation, third-degree AV block, pulmonary oedema, myocardial rupture, "
    "Dressler syndrome, chronic heart failure, relapse, post-infarction angina, death"
)


class NamedCohort(NamedTuple):
    """A public cohort, with one row for each patient.

    Attributes
    ----------
    name : str
        The name that captions show.
    baseline, follow_up : DataFrame
        The inputs, and the columns that were recorded later.
    outcomes : DataFrame
        Columns of 1, 0 and NaN. A patient with any 1 is positive, and one with only 0 is negative.
    """

    name: str
    baseline: pd.DataFrame
    follow_up: pd.DataFrame
    outcomes: pd.DataFrame


def fetch_cohort(name: str) -> NamedCohort:
    """Load a named cohort, downloading it first if it is absent.

    Parameters
    ----------
    name : str
        One of `COHORT_NAMES`.

    Returns
    -------
    NamedCohort
    """
    loaders = {"nhefs": _load_nhefs, "covild": _fetch_covild, "mi-complications": _fetch_mi}
    return loaders[name]()


def _load_nhefs() -> NamedCohort:
    from causaldata import nhefs

    table = nhefs.load_pandas().data
    follow_up = table[["wt82", "wt82_71", "smkintensity82_71", "sbp", "dbp", "qsmk", "death"]]
    hypertension = (follow_up[["sbp", "dbp"]] >= [140, 90]).astype(float).where(follow_up.notna())
    baseline = table.loc[:, "sex":"cholesterol"].drop(columns=follow_up.columns, errors="ignore")
    baseline = baseline.mask(baseline.isin({k: [v] for k, v in _NHEFS_MISSING_CODES.items()}))
    for name in _NHEFS_NOMINAL_COLUMNS:  # as text, like the columns that are categorical already
        baseline[name] = baseline[name].map("{:.0f}".format, na_action="ignore").astype("category")
    return NamedCohort("NHEFS", baseline, follow_up, hypertension.assign(death=follow_up["death"]))


def _fetch_covild() -> NamedCohort:
    path = build_dataset("covild") / "covild.csv"
    if not path.exists():
        raise InputError(f"{path.parent} has no {path.name}. Remove the directory to download it.")
    table = pd.read_csv(path)
    follow_up = table.filter(regex="_V3$")
    # Keeping only the positives among incomplete rows would inflate the prevalence.
    outcomes = follow_up.where(follow_up.notna().all(axis=1), axis=0)
    return NamedCohort("CovILD", table.filter(regex="_V0$"), follow_up, outcomes)


def _fetch_mi() -> NamedCohort:
    """The file has no header, so inputs are named by their number in the data set's description."""
    directory = get_data_directory() / "mi-complications"
    if not any(directory.rglob("MI.data")):
        extract_archive(fetch_file(UCI_URL, "myocardial+infarction+complications.zip", directory))
    if (path := next(directory.rglob("MI.data"), None)) is None:
        raise InputError(f"The download contains no MI.data. Put that file in {directory}.")
    names = [f"column {number}" for number in range(1, 113)] + _MI_OUTCOMES.split(", ")
    table = pd.read_csv(path, names=names, na_values="?")
    follow_up = table.iloc[:, 112:].clip(upper=1)  # death is coded by its cause
    return NamedCohort("MI complications", table.iloc[:, np.r_[1:92, 95:98]], follow_up, follow_up)
