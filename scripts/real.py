"""`make real`: both papers on real data, then their tables, the verdict and a page to open.

Its options go to `slicer-ae run`.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
from runs import parse_run, run_main
from slicer_ae import cli
from slicer_ae.reporting.tables import summarize_comparison
from slicer_ae.utils.files import make_scratch_directory

ROOT = Path(__file__).parents[1]
NUMBERS = ["01", "04", "05", "06", "07"]  # 02 and 03 teach, but feed no table


def build_site(output_directory: Path) -> Path:
    """Build the site with this run's notebooks in place of the committed ones, and return it."""
    site = output_directory / "html"
    with make_scratch_directory(output_directory, ".site-") as source:
        for name in ("data", "docs", "figures", "notebooks"):
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("results"))
        for path in [*ROOT.glob("*.md"), ROOT / "CITATION.cff"]:
            shutil.copy(path, source)
        for path in source.glob("notebooks/*.ipynb"):
            if path.name[:2] in NUMBERS:
                shutil.copy(output_directory / "notebooks" / path.name, path)
        options = ["--quiet", "--conf-dir", source / "docs/site", "--doctree-dir", source / "build"]
        command = [sys.executable, "-m", "sphinx", *options, source, site]
        subprocess.run(list(map(str, command)), check=True)
    return site


def main(arguments: list[str]) -> None:
    if status := cli.main(["run", *NUMBERS, "--profile", "real", *arguments]):
        sys.exit(status)
    run = parse_run(arguments, "real")
    print("Building the pages ...", flush=True)
    page = build_site(run.output_directory) / "notebooks" / "05_results.html"

    def read_table(name: str) -> pd.DataFrame:
        table = pd.read_csv(run.output_directory / "tables" / f"{name}.csv")
        return table.dropna(axis=1, how="all")

    for name, caption in {
        "dual_loss_scores": f"The dual loss: {run.cohort_caption}",
        "slicer_table4": f"Slicer's Table 4: {run.image_caption}",
        "slicer_table5": "Slicer's Table 5",
    }.items():
        print(f"\n{caption}\n{read_table(name).round(2).to_string(index=False)}")
    print(f"\n{summarize_comparison(read_table('slicer_folds'), run.image_splits, run.xrays.name)}")
    print(f"\nOpen {page.resolve()}")


if __name__ == "__main__":
    run_main(main)
