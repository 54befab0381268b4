"""Slicer's Figures 1 and 3, redrawn from the paper's description."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from .style import make_subplots

DATA, NETWORK, HEAD, LOSS = "#EEEEEE", "#CFE5F3", "#F8D9C0", "#FFF3B8"


def _draw_box(axis: Any, x: float, y: float, text: str, colour: str, size: int = 9) -> Any:
    frame = {"boxstyle": "round,pad=0.45", "facecolor": colour, "edgecolor": "#555555"}
    return axis.text(x, y, text, ha="center", va="center", bbox=frame, fontsize=size)


def _draw_arrow(axis: Any, start: Any, end: Any, bend: float = 0) -> None:
    style = {"arrowstyle": "-|>", "color": "#555555", "connectionstyle": f"arc3,rad={bend}"}
    ends = {
        "patchA": start.get_bbox_patch(),
        "patchB": end.get_bbox_patch(),
        "shrinkA": 0,
        "shrinkB": 0,
    }
    axis.annotate("", end.get_position(), start.get_position(), arrowprops=style | ends)


def _connect_boxes(axis: Any, boxes: Sequence[Any]) -> None:
    for start, end in zip(boxes, boxes[1:], strict=False):
        _draw_arrow(axis, start, end)


def draw_schematic() -> Figure:
    """Draw Figure 1: one code, two losses."""
    figure, axis = make_subplots(
        "Figure 1. Slicer, redrawn from the paper's description", size=(9, 2.8)
    )
    axis.set(xlim=(-0.4, 5.7), ylim=(-1, 1))
    axis.set_axis_off()
    steps = [
        (0, 0, "input\nx", DATA),
        (1, 0, "encoder\nf", NETWORK),
        (2, 0, "code\nz = f(x)", DATA),
        (3, 0.55, "decoder\ng", NETWORK),
        (4, 0.55, "reconstruction\ng(z)", DATA),
        (5.15, 0.55, "error against x\n(Eq. 1)", LOSS),
        (3, -0.55, "linear head\nw, b", HEAD),
        (4, -0.55, "score\nwᵀz + b", DATA),
        (5.15, -0.55, "LSSVM loss\nagainst y (Eq. 2)", LOSS),
    ]
    boxes = [_draw_box(axis, *step, size=10) for step in steps]
    _connect_boxes(axis, boxes[:6])
    _connect_boxes(axis, [boxes[2], *boxes[6:]])
    return figure


def draw_architecture(model: Any, title: str) -> Figure:
    """Draw Figure 3 from a built `SlicerModel`, with both kinds of block expanded."""
    figure, axis = make_subplots(title, size=(11, 7))
    axis.set(xlim=(-0.55, 4.15), ylim=(-10.5, 1.3))
    axis.set_axis_off()

    def draw_column(x: float, heading: str, steps: list[tuple[str, str]]) -> list[Any]:
        axis.text(x, 0.9, heading, ha="center", weight="bold")
        boxes = [
            _draw_box(axis, x, -row * min(1.25, 10 / (len(steps) - 1)), *step)
            for row, step in enumerate(steps)
        ]
        _connect_boxes(axis, boxes)
        return boxes

    height, width, channels = model.encoder.input_shape[1:]
    image = f"{height}×{width}×{channels}"
    head = [(f"Head: dense {model.head.units}", HEAD), ("LSSVM loss", LOSS)]
    draw_column(
        0, "Encoder, then head", [(f"Image {image}", DATA), *_describe_layers(model.encoder), *head]
    )
    ending = [("Sigmoid", NETWORK), ("Reconstruction loss", LOSS)]
    code = (f"Code {model.encoder.output_shape[1]}", DATA)
    draw_column(1.1, "Decoder", [code, *_describe_layers(model.decoder), *ending])
    for x, heading, kind, stride in [
        (2.05, "Down block", "Conv", "/2"),
        (3.2, "Up block", "Deconv", "×2"),
    ]:
        names = ["Batch norm, ReLU", f"{kind} 3×3 {stride}", "Batch norm, ReLU", f"{kind} 3×3", "+"]
        boxes = draw_column(
            x, heading, [("input", DATA), *((name, NETWORK) for name in names), ("output", DATA)]
        )
        shortcut = _draw_box(axis, x + 0.58, -3.75, f"{kind}\n1×1 {stride}", NETWORK)
        _draw_arrow(axis, boxes[1], shortcut, -0.35)
        _draw_arrow(axis, shortcut, boxes[5], -0.35)
    return figure


def _describe_layers(network: Any) -> list[tuple[str, str]]:
    names = {"DownBlock": "Down block", "UpBlock": "Up block", "UpSampling2D": "Upsample"}
    steps = []
    for layer in network.layers:
        name, size = type(layer).__name__, getattr(layer, "kernel_size", None)
        name = f"Conv {size[0]}×{size[1]}" if size else names.get(name, name)
        if name != "Flatten":
            steps.append((f"{name} → {'×'.join(map(str, layer.output.shape[1:]))}", NETWORK))
    return steps
