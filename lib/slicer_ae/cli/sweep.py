"""`slicer-ae sweep`: one notebook at every point of a grid, with one fold cache for all."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..errors import InputError, format_list
from ..notebook import outputs
from ..reporting.plots import plot_sweep
from .run import create_run, run_notebooks, select_notebooks

MAX_POINTS = 1000
# Each notebook's summary table, the column that names its rows, and the score to plot.
_SUMMARIES = {
    "05": ("slicer_table5", "features", "accuracy"),
    "06": ("dual_loss_scores", "model", "auc"),
}


def run_sweep(
    number: str, profile_name: str | None, given: dict[str, str], grid: Sequence[Sequence[str]]
) -> None:
    """Run notebook `number` at each point of `grid`, and write `tables/sweep.csv` and a plot."""
    if (number := number.strip().zfill(2)) not in _SUMMARIES:
        raise InputError(f"A sweep runs notebook {' or '.join(_SUMMARIES)}, not {number}.")
    given = {"out": "runs/sweep"} | given
    points = _list_points(grid, given)
    for point in points:  # so that an invalid value stops the sweep before any training
        run = create_run([number], profile_name, given | point)
        select_notebooks([number], run, {*given, *point})
    table_name, row_column, score = _SUMMARIES[number]
    directory, tables = outputs.prepare_output_directory(given["out"]), []
    with outputs.lock_directory(directory, shared=False):
        for index, point in enumerate(points, start=1):
            label = ", ".join(f"{name}={value}" for name, value in point.items())
            print(f"Point {index} of {len(points)}: {label}", flush=True)
            point_directory = _prepare_point_directory(directory, label)
            run_notebooks([number], profile_name, given | point | {"out": str(point_directory)})
            table = pd.read_csv(point_directory / "tables" / f"{table_name}.csv")
            tables.append(table.assign(**point)[[*point, *table.columns]])
        table, run = pd.concat(tables, ignore_index=True), create_run([number], profile_name, given)
        caption = f"Notebook {number} over {format_list(points[0])}"
        outputs.write_table(table, directory, "sweep", run.make_note(caption))
        figure = plot_sweep(table, list(points[0]), row_column, score, caption)
        outputs.write_figure(figure, directory, "sweep")
    print(f"\n{table[[*points[0], row_column, score]].round(3).to_string(index=False)}\n")
    print(*describe_best_points(table, list(points[0]), row_column, score), sep="\n")
    print(f"Results are in {directory / 'tables' / 'sweep.csv'}")


def describe_best_points(
    table: pd.DataFrame, parameters: list[str], row_column: str, score: str
) -> list[str]:
    """Return a line with the best point of each method whose `score` depends on the grid."""
    lines = []
    for method, rows in table.groupby(row_column, sort=False):
        if varied := [name for name in parameters if _affects_score(rows, name, parameters, score)]:
            best = rows.loc[rows[score].idxmax()]
            point = ", ".join(f"{name}={best[name]}" for name in varied)
            lines.append(f"The best {score} of {method} is {best[score]:.3f}, at {point}.")
    if not lines:
        return [f"No method's {score} depends on this grid."]
    return [*lines, "A best score is optimistic, because it was selected on the same test rows."]


def _affects_score(rows: pd.DataFrame, name: str, parameters: list[str], score: str) -> bool:
    others = [rows[other] for other in parameters if other != name] or [[0] * len(rows)]
    return rows[score].groupby(pd.MultiIndex.from_arrays(others)).nunique().max() > 1


def _list_points(grid: Sequence[Sequence[str]], given: dict[str, str]) -> list[dict[str, str]]:
    axes: dict[str, list[str]] = {}
    for name, text in grid:
        if name in axes or name in given:
            raise InputError(f"{name} is given twice. List all of its values in one --grid.")
        axes[name] = list(dict.fromkeys(value.strip() for value in text.split(",")))
    if "only_folds" in given | axes:
        raise InputError("A sweep needs every fold, so it does not take only_folds.")
    points = list(itertools.islice(itertools.product(*axes.values()), MAX_POINTS + 1))
    if len(points) > MAX_POINTS:
        raise InputError(f"The grid has more than the limit of {MAX_POINTS:,} points.")
    return [dict(zip(axes, values, strict=True)) for values in points]


def _prepare_point_directory(parent: Path, label: str) -> Path:
    """Create a point's output directory, whose `folds` is a link to the shared cache."""
    name = re.sub(r"[^\w.=,+-]", lambda match: f"%{ord(match[0]):02X}", label.replace(", ", ","))
    directory = outputs.prepare_output_directory(str(parent / name))
    (parent / "folds").mkdir(exist_ok=True)
    if not (directory / "folds").exists():
        (directory / "folds").symlink_to(Path("..", "folds"))
    return directory
