"""The style that all figures share, and the colour of each feature set."""

import io
import textwrap
from typing import Any

import matplotlib.figure
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.legend import Legend
from matplotlib.text import Text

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

_SETTINGS: Any = {"axes.spines.top": False, "axes.spines.right": False, "text.parse_math": False}


class Figure(matplotlib.figure.Figure):
    """A figure that needs neither a global setting nor a particular matplotlib backend."""

    def draw(self, renderer: Any) -> None:
        """Apply the style to whatever has been added to the figure, and draw it."""
        for text in self.findobj(Text):
            text.set_parse_math(False)  # a user's $ is a dollar sign
        for legend in self.findobj(Legend):
            legend.set_frame_on(False)
        for axis in self.axes:
            axis.title.set_fontsize("medium")
        with rc_context(_SETTINGS):
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", bbox_inches="tight")
        return buffer.getvalue()


def make_subplots(
    title: str,
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (9, 3.4),
    **options: Any,
) -> tuple[Figure, Any]:
    """Return a titled figure and its axes. A notebook shows it as a cell's last expression."""
    figure = Figure(size, dpi=90, layout="constrained")
    FigureCanvasAgg(figure)  # seaborn measures points and text
    with rc_context(_SETTINGS):
        axes = figure.subplots(rows, columns, **options)
    lines = (textwrap.fill(line, int(12 * size[0])) for line in title.splitlines())
    figure.suptitle("\n".join(lines), fontsize="medium")
    return figure, axes
