"""Removes the copies of patient data that a power cut or a killed process left behind."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from ..errors import InputError
from ..notebook.outputs import lock_directory


def remove_stale_inputs(output_directory: Path) -> None:
    """Delete each `folds/.inputs-*` directory that no run is using.

    Parameters
    ----------
    output_directory : Path
        Nothing is deleted while another command holds its lock.
    """
    if not (directories := list(output_directory.glob("folds/.inputs-*"))):
        return
    with suppress(InputError), lock_directory(output_directory, shared=False):
        # A notebook in Jupyter holds no lock, but its cleanup process names the directory.
        commands = [process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])]
        in_use = {Path(command[-1]).name for command in commands if command}
        for directory in directories:
            if directory.name not in in_use:
                shutil.rmtree(directory, ignore_errors=True)
