"""What the scripts share: one way to build a run, and one way to report an error."""

import sys
from collections.abc import Callable, Sequence

from slicer_ae import InputError, cli
from slicer_ae.cli.run import create_run
from slicer_ae.notebook.config import parse_options
from slicer_ae.notebook.run import Run


def parse_run(arguments: Sequence[str], profile: str = "paper") -> Run:
    """Return the run that `slicer-ae run --profile PROFILE` would start with `arguments`."""
    options = cli.build_parser().parse_args(["run", *arguments])
    given = parse_options(options.p) | ({"out": options.out} if options.out else {})
    return create_run([], options.profile or profile, given)


def run_main(main: Callable[[list[str]], None]) -> None:
    """Call `main` with the command line. Invalid input or an interrupt ends with one message."""
    try:
        main(sys.argv[1:])
    except InputError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("\nStopped. The same command resumes.")
