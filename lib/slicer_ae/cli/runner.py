"""The child process that executes notebooks with papermill, for `cli.kernels`.

It reads a JSON list of jobs from standard input, and writes a JSON line as each one ends.
"""

# ruff: noqa: E402
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

# jsonschema would spend over a second importing this optional checker, which no notebook needs.
sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]

import papermill
from ipykernel.kernelspec import write_kernel_spec
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from ..utils.processes import exit_with_parent

_KERNEL_ARGUMENTS = [
    # A kernel logs its own shutdown as an error, which would bury the command's message.
    "--IPKernelApp.exec_lines=__import__('logging').disable(40)",
    "--IPKernelApp.capture_fd_output=False",
    "--HistoryManager.enabled=False",
]


def execute_notebook(source: str, parameters: dict[str, Any], directory: Path) -> dict[str, str]:
    """Execute `source` into `directory`, and return the name and text of any error."""
    # Unix sockets, because other users of a shared machine could connect to a TCP port.
    config = Config(KernelManager={"transport": "ipc", "ip": str(directory / "kernel")})
    try:
        papermill.execute_notebook(
            _escape_braces(source),
            _escape_braces(str(directory / Path(source).name)),
            parameters,
            kernel_name="python3",
            config=config,
            extra_arguments=[*_KERNEL_ARGUMENTS, f"--ipython-dir={directory}"],
            progress_bar=False,
            request_save_on_cell_execute=False,
            autosave_cell_every=0,
            shutdown_kernel="immediate",
        )
    except DeadKernelError:
        return {"error": "DeadKernelError"}
    except papermill.PapermillExecutionError as error:
        return {"error": error.ename, "message": error.evalue}
    return {}


def _escape_braces(path: str) -> str:
    """Papermill treats a path as a format string."""
    return path.replace("{", "{{").replace("}", "}}")


def main(parent_pid: int, directory: Path) -> None:
    """Run the jobs in order, up to the first that fails."""
    exit_with_parent(parent_pid)
    logging.disable(logging.ERROR)
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a kernel prints must not be mistaken for a result
    write_kernel_spec(directory / "kernels" / "python3")  # so that kernels use this Python
    for source, parameters in json.load(sys.stdin):
        result = execute_notebook(source, parameters, directory)
        print(json.dumps(result), file=results, flush=True)
        if result:
            break


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
