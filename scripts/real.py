"""`make real`: both papers on real data, then Table 5, its verdict and a page to open.

Its options go to `slicer-ae run`.
"""

import sys

import nbformat
import pandas as pd
from publish import write_pages
from slicer_ae import cli
from slicer_ae.notebook.config import load_profile, parse_options
from slicer_ae.notebook.run import Run
from slicer_ae.reporting.tables import summarize_comparison
from slicer_ae.utils.files import NOTEBOOK_DIRECTORY

NUMBERS = ["01", "04", "05", "06", "07"]  # 02 and 03 teach, but feed no table


def main(arguments: list[str]) -> None:
    command = ["run", *NUMBERS, "--profile", "real", *arguments]
    if status := cli.main(command):
        sys.exit(status)
    options = cli.build_parser().parse_args(command)
    given = parse_options(options.p) | ({"out": options.out} if options.out else {})
    run = Run(**load_profile(options.profile) | given)
    book = {}
    for path in NOTEBOOK_DIRECTORY.glob(
        "*.ipynb"
    ):  # the others as committed, so that every link works
        executed = run.output_directory / "notebooks" / path.name
        book[path.stem] = nbformat.read(executed if path.name[:2] in NUMBERS else path, 4)
    write_pages(book, run.output_directory / "html")

    def read_table(name: str) -> pd.DataFrame:
        return pd.read_csv(run.output_directory / "tables" / f"{name}.csv").dropna(
            axis=1, how="all"
        )

    for name, caption in {
        "dual_loss_scores": f"The dual loss: {run.cohort_caption}",
        "slicer_table5": f"Slicer's Table 5: {run.image_caption}",
    }.items():
        print(f"\n{caption}\n{read_table(name).round(2).to_string(index=False)}")
    print(f"\n{summarize_comparison(read_table('slicer_folds'), run.folds, run.xrays.name)}")
    print(f"\nOpen {(run.output_directory / 'html' / '05_results.html').resolve()}")


if __name__ == "__main__":
    main(sys.argv[1:])
