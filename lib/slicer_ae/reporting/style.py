"""The style that all figures share, and the colour of each feature set."""

import textwrap
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    "Original": "#7F7F7F",
    "Autoencoder": "#0072B2",
    "Slicer": "#D55E00",
    "Improved": "#009E73",
    "Dual loss": "#CC79A7",
}
CLASS_COLOURS = ["#440154", "#E6C200"]  # negative and positive, as in the dual-loss paper
OTHER = "#BBBBBB"


def apply_style() -> None:
    """Set matplotlib's defaults."""
    mpl.rcParams.update(
        {
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlesize": "medium",
            "figure.constrained_layout.use": True,
            "figure.dpi": 90,
            "figure.titlesize": "medium",
            "legend.frameon": False,
            "text.parse_math": False,  # a user's $ is a dollar sign
        }
    )


def make_subplots(
    title: str,
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (9, 3.4),
    **options: Any,
) -> tuple[Figure, Any]:
    """Return a titled figure and its axes. A notebook shows it as a cell's last expression."""
    from matplotlib import pyplot

    apply_style()
    figure, axes = pyplot.subplots(rows, columns, figsize=size, **options)
    pyplot.close(figure)
    figure.suptitle(
        "\n".join(textwrap.fill(line, int(12 * size[0])) for line in title.splitlines())
    )
    return figure, axes
