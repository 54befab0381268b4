"""Downloading and extracting files into `$SLICER_AE_DATA`."""

import fcntl
import os
import re
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pooch
import requests
from requests.adapters import HTTPAdapter, Retry
from requests.exceptions import ChunkedEncodingError
from urllib3.exceptions import MaxRetryError

from .. import __version__
from ..errors import InputError
from ..utils.progress import make_progress_bar

GITHUB_URL = "https://github.com"
MAX_EXTRACTED_BYTES = 20_000_000_000
MAX_ATTEMPTS = 5
MAX_RETRY_DELAY_SECONDS = 120
RETRY_DELAY_SECONDS = 1
TIMEOUT_SECONDS = 60
_TRANSFER_ERRORS = requests.ConnectionError, requests.Timeout, ChunkedEncodingError


def get_data_directory() -> Path:
    """Return `$SLICER_AE_DATA`, or the user's cache directory if that is not set."""
    return Path(os.environ.get("SLICER_AE_DATA") or pooch.os_cache("slicer-ae")).expanduser()


def fetch_file(base_url: str, name: str, directory: Path, md5: str | None = None) -> Path:
    """Download a file unless it is already present.

    An interrupted transfer is resumed, in this call or a later one. `$SLICER_AE_MIRROR`, if set,
    replaces GitHub's address.

    Parameters
    ----------
    base_url : str
        The address up to and including its last slash.
    name : str
        The file's name, both on the server and in `directory`.
    directory : Path
        Where the file is stored.
    md5 : str, optional
        The checksum that a new download must have.

    Returns
    -------
    Path
        `directory / name`, which is complete.
    """
    path = directory / name
    if path.exists():
        return path
    if base_url.startswith(GITHUB_URL) and (mirror := os.environ.get("SLICER_AE_MIRROR")):
        base_url = mirror.rstrip("/") + base_url.removeprefix(GITHUB_URL)
    try:
        _download_atomically(base_url + name, path, md5)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not download {base_url}{name} ({_describe_error(error)}). "
            f"Get it another way, and save it as {path}."
        ) from error
    return path


def _describe_error(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code} {error.response.reason}"
    return type(error).__name__ if isinstance(error, requests.RequestException) else str(error)


def _download_atomically(url: str, path: Path, md5: str | None) -> None:
    """Append to a locked partial file, and rename it to `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.partial")
    validator_path = path.with_name(f".{path.name}.validator")
    with partial_path.open("ab") as file:
        with suppress(OSError):  # some cluster file systems do not support locks
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            if path.exists():  # another process finished while this one waited for the lock
                return
            _download_with_retries(url, file, validator_path)
            if md5 and (actual := pooch.file_hash(str(partial_path), "md5")) != md5:
                file.truncate(0)
                raise ValueError(f"its MD5 checksum is {actual}, not {md5}")
            partial_path.replace(path)
        finally:
            if path.exists() or not os.fstat(file.fileno()).st_size:
                partial_path.unlink(missing_ok=True)
                validator_path.unlink(missing_ok=True)


def _download_with_retries(url: str, file: BinaryIO, validator_path: Path) -> None:
    """Retry temporary HTTP errors, and resume until `MAX_ATTEMPTS` in a row add no bytes."""
    retry = Retry(
        total=MAX_ATTEMPTS - 1,
        connect=0,
        read=False,
        other=0,
        status_forcelist=[429, 500, 502, 503, 504],
        backoff_factor=1,
        retry_after_max=MAX_RETRY_DELAY_SECONDS,
        raise_on_status=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        session.headers["User-Agent"] = f"slicer-ae/{__version__}"
        session.headers["Accept-Encoding"] = "identity"  # so that offsets count the file's bytes
        failure_count, max_size = 0, file.seek(0, os.SEEK_END)
        while True:
            try:
                with _request_remainder(session, url, file, validator_path) as response:
                    return _append_body(response, file, validator_path.parent.name)
            except _TRANSFER_ERRORS as error:
                size = file.seek(0, os.SEEK_END)
                failure_count = 0 if size > max_size else failure_count + 1
                max_size = max(max_size, size)
                is_unreachable = not max_size and isinstance(error.args[0], MaxRetryError)
                if is_unreachable or failure_count == MAX_ATTEMPTS:
                    raise
                time.sleep(RETRY_DELAY_SECONDS * failure_count)


def _request_remainder(
    session: requests.Session, url: str, file: BinaryIO, validator_path: Path
) -> requests.Response:
    """Request the bytes that `file` lacks. It is truncated to where the response starts."""
    headers = {}
    if offset := file.seek(0, os.SEEK_END):
        headers["Range"] = f"bytes={offset}-"
        if validator_path.exists() and (validator := validator_path.read_text()):
            headers["If-Range"] = validator
    response = session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS)
    if offset and response.status_code == requests.codes.range_not_satisfiable:
        response.close()
        response = session.get(url, stream=True, timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    if response.status_code != requests.codes.partial_content:
        file.truncate(0)
        validator = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
        validator_path.write_text(validator)
    elif (start := _parse_content_range(response)[0]) <= offset:
        file.truncate(start)
    else:
        file.truncate(0)
        raise requests.ConnectionError(f"The response starts at byte {start}, not {offset}.")
    return response


def _parse_content_range(response: requests.Response) -> tuple[int, int]:
    """Return the offset of a 206 response's first byte, and the size of the whole file."""
    header = response.headers.get("Content-Range", "")
    if not (match := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", header)):
        raise ValueError(f"the server's Content-Range is {header!r}")
    return int(match[1]), int(match[2]) + 1 if match[3] == "*" else int(match[3])


def _append_body(response: requests.Response, file: BinaryIO, description: str) -> None:
    offset = file.seek(0, os.SEEK_END)
    length = int(response.headers.get("Content-Length", 0))  # absent for GitHub's archives
    is_partial = response.status_code == requests.codes.partial_content
    total = _parse_content_range(response)[1] if is_partial else length or None
    with make_progress_bar(
        total=total, initial=offset, desc=description, unit="B", unit_scale=True
    ) as progress_bar:
        for chunk in response.iter_content(2**16):
            progress_bar.update(file.write(chunk))
            file.flush()
    if is_partial and (size := file.seek(0, os.SEEK_END)) != total:
        raise requests.ConnectionError(f"The response ends at byte {size} of {total}.")


def extract_archive(archive_path: Path) -> Path:
    """Extract a zip archive beside itself. An interrupted call leaves no directory.

    Parameters
    ----------
    archive_path : Path
        The archive.

    Returns
    -------
    Path
        The directory, which has the archive's name without its suffix.
    """
    directory = archive_path.with_suffix("")
    if directory.exists():
        return directory
    try:
        with (
            zipfile.ZipFile(archive_path) as archive,
            TemporaryDirectory(dir=directory.parent, prefix=".") as scratch_directory,
        ):
            if sum(member.file_size for member in archive.infolist()) > MAX_EXTRACTED_BYTES:
                raise InputError(
                    f"{archive_path} extracts to over the limit of "
                    f"{MAX_EXTRACTED_BYTES / 1e9:g} GB."
                )
            archive.extractall(extracted := Path(scratch_directory, "extracted"))
            if not directory.exists():  # another process may have finished first
                extracted.rename(directory)
    except zipfile.BadZipFile as error:
        raise InputError(f"{archive_path} is damaged. Delete it to download it again.") from error
    return directory
