"""`slicer-ae`: its command line, and one message for any error that signals it."""

import argparse
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import InputError


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every subcommand."""
    parser = argparse.ArgumentParser(prog="slicer-ae", description="Runs the slicer-ae notebooks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="execute notebooks into an output directory")
    run.add_argument(
        "numbers", nargs="*", metavar="NUMBER", help="notebooks to run (default: 00 to 07)"
    )
    check = commands.add_parser("check", help="show what a run would read, and train nothing")
    predict = commands.add_parser("predict", help="apply a saved model to new_images or new_cohort")
    predict.add_argument("model", metavar="MODEL", help="such as models/predictor.keras")
    predict.add_argument(
        "--explain",
        action="store_true",
        help="also write each column's contribution, or each image's occlusion map",
    )
    sweep = commands.add_parser("sweep", help="run notebook 05 or 06 at every point of a grid")
    sweep.add_argument("number", metavar="NUMBER")
    sweep.add_argument(
        "--grid",
        nargs=2,
        action="append",
        required=True,
        metavar=("NAME", "VALUES"),
        help="a parameter and its comma-separated values",
    )
    for command in (run, check, sweep):
        command.add_argument(
            "--profile",
            choices=["quick", "real", "paper"],
            help="default: quick, on built-in data only",
        )
    default_outputs = {run: "PROFILE", check: "PROFILE", predict: "predicted", sweep: "sweep"}
    for command, out in default_outputs.items():
        command.add_argument(
            "-p",
            nargs=2,
            action="append",
            default=[],
            metavar=("NAME", "VALUE"),
            help="set a parameter",
        )
        command.add_argument("--out", metavar="DIR", help=f"default: runs/{out}")
    copy = commands.add_parser("notebooks", help="copy the notebooks out, to edit")
    copy.add_argument("directory", type=Path, metavar="DIR")
    copy.add_argument("--handout", action="store_true", help="student copies, without solutions")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments, without the program's name. The default is the process's own.

    Returns
    -------
    int
        The exit status: 0, 2 for invalid input, or 130 after an interrupt.
    """
    parser = build_parser()
    # Without a space before it, argparse would take a value such as -9,999 for an option.
    words = [
        re.sub(r"^-(?!-?[a-z])", " -", word) for word in (sys.argv[1:] if argv is None else argv)
    ]
    arguments, extra = parser.parse_known_args(words)
    if extra and (arguments.command != "run" or not all(word.isdigit() for word in extra)):
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    # A signal that is already ignored, as SIGHUP is under nohup, stays ignored.
    signals = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for number in signals:
        signal.signal(number, _raise_interrupt)
    try:
        if arguments.command == "notebooks":
            from .notebooks import copy_notebooks

            copy_notebooks(arguments.directory, arguments.handout)
            return 0
        from ..notebook.config import load_profile, parse_options
        from .cleanup import remove_stale_inputs

        given = parse_options(arguments.p) | ({"out": arguments.out} if arguments.out else {})
        profile = load_profile(getattr(arguments, "profile", None) or "quick")
        remove_stale_inputs(Path(given.get("out", profile["out"])).expanduser())
        if arguments.command == "check":
            from .check import check_files

            check_files(arguments.profile, given)
        elif arguments.command == "predict":
            from .predict import predict_files

            predict_files(arguments.model, given, arguments.explain)
        elif arguments.command == "sweep":
            from .sweep import run_sweep

            run_sweep(arguments.number, arguments.profile, given, arguments.grid)
        else:
            from .run import run_notebooks

            run_notebooks(arguments.numbers + extra, arguments.profile, given)
    except (InputError, OSError) as error:
        print(f"slicer-ae: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        resume_hint = " The same command resumes from the finished folds."
        is_resumable = arguments.command in {"run", "sweep"}
        print("\nslicer-ae: stopped." + resume_hint * is_resumable, file=sys.stderr)
        return 130
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
    return 0


def _raise_interrupt(*_: Any) -> None:
    raise KeyboardInterrupt
