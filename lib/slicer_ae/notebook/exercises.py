"""Exercise checks, sliders, and student copies of the notebooks."""

import inspect
import io
import json
import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from copy import deepcopy
from functools import partial
from html import escape
from itertools import chain, repeat
from numbers import Real
from textwrap import indent
from typing import Any

import numpy as np

_SLIDER = """<div><label>{name} <input type="range" min="0" max="{last}" value="{last}"
style="vertical-align: middle" data-frames='{frames}'
onkeydown="if (/^(Arrow|Home|End)/.test(event.key)) event.stopPropagation()"
oninput="const [text, picture] = JSON.parse(this.dataset.frames)[this.value];
this.nextElementSibling.textContent = text; this.closest('div').querySelector('img').src = picture">
<span>{0}</span></label><br><img alt="The figure for this {name}" src="{1}"></div>"""


def check_exercise(function: Callable[..., Any]) -> None:
    """Test a student's `function` on the exercise of the same name, and print the result."""
    print(grade_exercise(function))


def grade_exercise(function: Callable[..., Any]) -> str:
    """Return "Correct.", or a message that says what is wrong with `function`."""
    from .exercise_cases import EXERCISES

    if (name := getattr(function, "__name__", None)) not in EXERCISES:
        subject = (
            f"There is no exercise named {name}" if name else f"{function!r} is not a function"
        )
        return f"{subject}. Pass the function under the name that the exercise gave it."
    parameter_names = list(inspect.signature(function).parameters)
    hint, *cases = deepcopy(EXERCISES[function.__name__])
    if name == "compute_adversarial_loss":
        function, parameter_names = partial(_compute_loss_and_gradient, function), ["code", "noise"]
    for *arguments, expected in cases:
        inputs = _format_inputs(parameter_names, arguments)  # before `function` can change them
        try:
            with redirect_stdout(stdout := io.StringIO()), np.errstate(all="ignore"):
                answer = function(*arguments)
        except Exception as error:
            return f"Your function stopped with {type(error).__name__}: {error}\n{inputs}"
        if answer is None or answer is ...:
            if stdout.getvalue():
                return "Return the answer, rather than print it."
            return f"Not solved yet. Hint: {hint}."
        # The inner conversion unwraps 0-d arrays and tensors.
        numbers = np.array([np.asarray(n)[()] for n in np.array(answer, object).flat], object)
        count = np.size(expected)
        if len(numbers) != count or not all(isinstance(n, Real) for n in numbers):
            expected_type = f"{count} numbers" if count > 1 else "one number"
            return f"Return {expected_type}, not {repr(answer)[:60]}.\n{inputs}"
        if not np.allclose(numbers := numbers.astype(float), expected, 1e-5, 1e-3):
            is_rounded = any(np.allclose(numbers, np.round(expected, n)) for n in (1, 2))
            heading = "Nearly: return it without rounding." if is_rounded else "Not correct."
            actual, expected = (
                ", ".join(map("{:g}".format, np.ravel(v))) for v in (numbers, expected)
            )
            return f"{heading}\n{inputs}\nActual:   {actual}\nExpected: {expected}"
    return "Correct."


def _format_inputs(names: list[str], arguments: list[Any]) -> str:
    """Return one line for each argument. A table starts on a line of its own."""
    lines = ["For this input:"]
    for name, value in zip(chain(names, repeat("argument")), arguments, strict=False):
        text = str(value.tolist() if isinstance(value, np.ndarray) else value)
        lines.append(f"  {name} =" + (f"\n{indent(text, '    ')}" if "\n" in text else f" {text}"))
    return "\n".join(lines)


def _compute_loss_and_gradient(loss: Callable[..., Any], code: float, noise: float) -> Any:
    from ..backend import ops
    from ..optimized.backends import compute_gradient

    def compute_loss(z: Any) -> tuple[Any, Any]:
        value = loss(lambda logits: 1.0 * logits, z, ops.array([[noise]]))
        return (ops.sum(z), None) if value is None else (value, value)

    gradient, value = compute_gradient(compute_loss, ops.array([[code]]))
    return value if value is None else [float(value), float(gradient[0, 0])]


def show_slider(name: str, figures: Mapping[float, Any]) -> None:
    """Show a slider over `figures`, by value of `name`. It is plain HTML, and needs no kernel.

    A viewer that strips scripts shows the last figure. Tag the cell `nbval-ignore-output`.
    """
    from IPython.display import display

    frames = []
    for value, figure in figures.items():
        figure.savefig(buffer := io.BytesIO(), format="png")
        frames.append(
            (f"{value:g}", f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}")
        )
    page = _SLIDER.format(
        *frames[-1], name=escape(name), last=len(frames) - 1, frames=json.dumps(frames)
    )
    display({"text/plain": f"A slider for {name}", "text/html": page}, raw=True)


def remove_solutions(text: str) -> str:
    """Return a notebook's JSON `text` without its solutions or outputs."""
    import nbformat

    notebook = nbformat.reads(text, 4)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if "solution" in cell.metadata.get("tags", ()):
            cell.metadata.tags.remove("solution")
            if cell.cell_type == "markdown":
                cell.source = "*Your answer:*"
            else:
                cell.source = re.sub(
                    r"# Solution\b.*", "...  # your code here", cell.source, flags=re.S
                )
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return nbformat.writes(notebook) + "\n"
