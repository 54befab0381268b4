"""COVIDGR 1.0, the Slicer paper's data: its files, severity grades and published partitions."""

import re
import sys
import zipfile
from collections import defaultdict
from contextlib import suppress
from glob import glob
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import pooch

from ..errors import InputError
from ..utils.files import write_text
from .download import GITHUB_URL, extract_archive, fetch_file, get_data_directory
from .xray_set import Partition, XraySet

RELEASE_URL = f"{GITHUB_URL}/ari-dasci/OD-covidgr/releases/download/1.0/"
# `compute_digest` of the files behind the recorded results.
RECORDED_DIGEST = "21b93cba470b4841fee0d3a3ddc3a2f1356e2e57ff6d6b819dd585ce5132f019"
_ARCHIVE, _PARTITIONS_ARCHIVE, _SEVERITY = "COVIDGR_1.0.zip", "CrossValidations.zip", "severity.csv"
_IMAGE_NAME = re.compile(r".*\.(jpe?g|jfif|png|tiff?|bmp|webp|dcm)", re.IGNORECASE)
_PARTITION_PATH = re.compile(r"5fcv([1-5])/partition([0-4])/(train|val|test)/([NP]/[^/]+)$")


def fetch_covidgr() -> XraySet:
    """Find COVIDGR in `$SLICER_AE_DATA/covidgr`, downloading whatever is absent.

    Returns
    -------
    XraySet
        Each image's `file`, `label` and `severity`, in the order of the paths.
    """
    directory = get_data_directory() / "covidgr"
    if not _list_originals(directory):
        is_first_download = not (directory / _ARCHIVE).exists()
        extract_archive(fetch_file(RELEASE_URL, _ARCHIVE, directory))
        # Partitions that arrived later would change the folds of a run that is being resumed.
        if is_first_download:
            with suppress(InputError):  # every caption says which partitions a run used
                fetch_file(RELEASE_URL, _PARTITIONS_ARCHIVE, directory)
    if not (files := _list_originals(directory)):
        raise InputError(f"{directory} has no P/ and N/ directories of images.")
    if compute_digest(directory, files) != RECORDED_DIGEST:
        print(
            f"The {len(files)} COVIDGR images in {directory} differ from the files behind the "
            "recorded results, so scores may differ too.",
            file=sys.stderr,
        )
    meta = pd.DataFrame({"file": files, "label": [file.split("/")[-2] for file in files]})
    if severities := _fetch_severities(directory):
        stems = meta["file"].map(lambda file: Path(file).stem)
        meta["severity"] = stems.map(severities).where(meta["label"] == "P")
    partitions = _read_partitions(directory, files)
    return XraySet("COVIDGR", "none", meta, directory, partitions=partitions)


def compute_digest(directory: Path, files: list[str]) -> str:
    """Hash each image's class, file name and bytes, whatever directories contain its class.

    The result is kept in the user's cache, so the files are read again only if one has changed.

    Parameters
    ----------
    directory : Path
        The data set's directory, which may be read-only.
    files : list of str
        The images' paths, relative to `directory`.

    Returns
    -------
    str
        A SHA-256 digest in hexadecimal.
    """
    paths = sorted((_get_short_name(file), directory.resolve() / file) for file in files)
    statuses = [(str(path), path.stat()) for _, path in paths]
    signature = [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in statuses]
    cache_name = sha256(repr(signature).encode()).hexdigest()
    cache_path = Path(pooch.os_cache("slicer-ae"), ".digests", cache_name)
    with suppress(OSError):
        return cache_path.read_text()
    digest = sha256()
    for name, path in paths:
        digest.update(name.encode() + sha256(path.read_bytes()).digest())
    with suppress(OSError):
        write_text(digest.hexdigest(), cache_path)
    return digest.hexdigest()


def _get_short_name(file: str) -> str:
    return "/".join(file.split("/")[-2:])


def _list_images(directory: Path) -> list[str]:
    files = glob("**/[NP]/*", root_dir=directory, recursive=True)
    return sorted(filter(_IMAGE_NAME.fullmatch, files))


def _list_originals(directory: Path) -> list[str]:
    return [file for file in _list_images(directory) if "5fcv" not in file]


def _fetch_severities(directory: Path) -> dict[str, str]:
    """Map each file's stem to its grade. The images are usable without, so a failure only warns."""
    try:
        path = min(directory.rglob(_SEVERITY), default=None)
        path = path or fetch_file(RELEASE_URL, _SEVERITY, directory)
    except InputError as error:
        print(f"COVIDGR is read without its severity grades. {error}", file=sys.stderr)
        return {}
    try:
        table = pd.read_csv(path, dtype="str").rename(columns=lambda name: name.strip().title())
        table = table[["Name", "Severity"]].dropna()
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{path} must have the columns Name and Severity. Delete it to download it again."
        ) from error
    grades = table["Severity"].str.strip().str.capitalize().str.replace("pcr", "PCR")
    return dict(zip(table["Name"].str.strip(), grades, strict=True))


def _read_partitions(directory: Path, files: list[str]) -> list[Partition]:
    """Return the paper's 25 partitions if all are present, as directories or in their archive."""
    paths = _list_images(directory)
    if zipfile.is_zipfile(directory / _PARTITIONS_ARCHIVE):
        with zipfile.ZipFile(directory / _PARTITIONS_ARCHIVE) as archive:
            paths += archive.namelist()
    row_indices = {_get_short_name(file): index for index, file in enumerate(files)}
    members = defaultdict(set)
    for match in filter(None, map(_PARTITION_PATH.search, paths)):
        repeat, fold, subset, name = match.groups()
        if name in row_indices:
            members[5 * (int(repeat) - 1) + int(fold), subset].add(row_indices[name])
    if len(members) < 75:
        return []
    subsets = {key: np.array(sorted(indices)) for key, indices in members.items()}
    return [(subsets[n, "train"], subsets[n, "val"], subsets[n, "test"]) for n in range(25)]
