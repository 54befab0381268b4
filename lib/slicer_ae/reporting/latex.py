"""Tables of results as booktabs LaTeX, which pdfLaTeX compiles with no other package."""

import re
import unicodedata
from typing import Any

import pandas as pd

from ..evaluation.metrics import METRICS

_HEADINGS = ["Accuracy", "Precision", "Recall", "F1"]
_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
_SYMBOLS = {
    "−": r"-",
    "≤": r"\leq",
    "≥": r"\geq",
    "≈": r"\approx",
    "≠": r"\neq",
    "∼": r"\sim",
    "∝": r"\propto",
    "±": r"\pm",
    "×": r"\times",
    "÷": r"\div",
    "·": r"\cdot",
    "ℓ": r"\ell",
    "√": r"\surd",
    "∞": r"\infty",
    "∑": r"\sum",
    "∏": r"\prod",
    "∂": r"\partial",
    "∇": r"\nabla",
    "∈": r"\in",
    "∩": r"\cap",
    "∪": r"\cup",
    "‖": r"\|",
    "⊕": r"\oplus",
    "⊗": r"\otimes",
    "∘": r"\circ",
    "→": r"\rightarrow",
    "←": r"\leftarrow",
    "↔": r"\leftrightarrow",
    "↑": r"\uparrow",
    "↓": r"\downarrow",
    "′": r"{}'",
    "°": r"{}^\circ",
    "†": r"\dagger",
    "★": r"\star",
    "ς": r"\varsigma",
    "ο": r"o",
}
_GREEK_LETTER = "[α-ξπρσ-ωΓΔΘΛΞΠΣΦΨΩ]"  # those that have a command in LaTeX
_ACCENT_COMMANDS = {
    "\N{COMBINING GRAVE ACCENT}": "`",
    "\N{COMBINING ACUTE ACCENT}": "'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "^",
    "\N{COMBINING TILDE}": "~",
    "\N{COMBINING MACRON}": "=",
    "\N{COMBINING BREVE}": "u",
    "\N{COMBINING DOT ABOVE}": ".",
    "\N{COMBINING DIAERESIS}": '"',
    "\N{COMBINING RING ABOVE}": "r",
    "\N{COMBINING DOUBLE ACUTE ACCENT}": "H",
    "\N{COMBINING CARON}": "v",
    "\N{COMBINING CEDILLA}": "c",
}
# ASCII, and what LaTeX's default font encoding can print.
_PRINTABLE = f"[ -~ßæÆœŒøØłŁı–—‘’“”…]|[A-Za-z][{''.join(_ACCENT_COMMANDS)}]"


def escape_latex(text: object) -> str:
    """Return `text` so that LaTeX prints it. A character with no glyph becomes its code point."""
    return "".join(
        map(_escape_character, unicodedata.normalize("NFC", " ".join(str(text).split())))
    )


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character in _SYMBOLS:
        return rf"\ensuremath{{{_SYMBOLS[character]}}}"
    if re.fullmatch(_GREEK_LETTER, character):
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return rf"\ensuremath{{\{name if character.islower() else name.capitalize()}}}"
    if re.fullmatch(_PRINTABLE, parts := unicodedata.normalize("NFD", character)):
        return rf"\{_ACCENT_COMMANDS[parts[1]]}{{{parts[0]}}}" if parts[1:] else character
    if (plain := unicodedata.normalize("NFKC", character)) == character:
        return f"{{[}}U+{ord(character):04X}]"
    kind = unicodedata.decomposition(character).partition(" ")[0]
    command = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}.get(kind, "")
    return f"{command}{{{escape_latex(plain)}}}"


def format_table4(table: pd.DataFrame, decimals: int = 3) -> str:
    """Format `build_table4`'s result, with each classifier's best values in bold."""
    blocks = []
    for classifier, rows in table.groupby("classifier", sort=False):
        first_column = [escape_latex(classifier)] + [""] * (len(rows) - 1)
        cells = _format_rows(rows, "features", dict.fromkeys(METRICS, decimals))
        blocks.append([[a, *b] for a, b in zip(first_column, cells, strict=True)])
    return _format_tabular(["Classifier", "Features"], _HEADINGS, blocks, _name_positive(table))


def format_table5(table: pd.DataFrame, decimals: int = 3) -> str:
    """Format `build_table5`'s result, with the best values in bold and mean ranks in brackets."""
    rows = _format_rows(table, "features", dict.fromkeys(METRICS, decimals))
    return _format_tabular(["Features"], _HEADINGS, [rows], _name_positive(table))


def format_classifier_table(table: pd.DataFrame, decimals: int = 3) -> str:
    """Format each model's mean accuracy, AUC and Brier score, with the best values in bold."""
    digits = {"accuracy": decimals} | dict.fromkeys(["auc", "brier"], max(3, decimals))
    rows = _format_rows(table, "model", digits)
    return _format_tabular(["Model"], ["Accuracy", "AUC", "Brier score"], [rows])


def format_differences(table: pd.DataFrame, caption: str, decimals: int = 3) -> str:
    """Format `compare_with_reference`'s result, with the `caption` under it."""

    def format_number(value: float) -> str:
        return "--" if pd.isna(value) else f"${value:+.{decimals}f}$"

    def format_p_value(value: float) -> str:
        return "--" if pd.isna(value) else "$<0.001$" if value < 0.001 else f"{value:.3f}"

    rows = [
        [escape_latex(row[0]), *map(format_number, row[1:4]), *map(format_p_value, row[4:])]
        for row in table.itertuples(index=False)
    ]
    headings = ["Difference", r"95\% CI, low", r"95\% CI, high", "$p$", "$p$ (Holm)"]
    return _format_tabular(["Against"], headings, [rows], caption)


def _name_positive(table: pd.DataFrame) -> str:
    return f"Positive class: {table['positive'].iloc[0]}" if "positive" in table else ""


def _format_rows(
    table: pd.DataFrame, name_column: str, decimals: dict[str, int]
) -> list[list[str]]:
    columns = [table[name_column].map(escape_latex).tolist()]
    for metric, digits in decimals.items():
        texts = table[metric].map(f"{{:.{digits}f}}".format)
        values = texts.astype(float)
        is_best = values == (values.min() if metric == "brier" else values.max())
        if f"{metric}_rank" in table:
            texts += table[f"{metric}_rank"].map(" ({:.2f})".format)
        texts = texts.mask(is_best, r"\textbf{" + texts + "}").mask(values.isna(), "--")
        columns.append(texts.tolist())
    return [list(row) for row in zip(*columns, strict=True)]


def _format_tabular(
    text_headings: list[str], number_headings: list[str], blocks: list[Any], footnote: str = ""
) -> str:
    alignment = "l" * len(text_headings) + "r" * len(number_headings)
    blocks = [[text_headings + number_headings], *blocks]
    parts = ["".join(f"{' & '.join(row)} \\\\\n" for row in block) for block in blocks]
    body = "\\midrule\n".join(parts) + "\\bottomrule\n"
    if footnote:
        body += f"\\multicolumn{{{len(alignment)}}}{{l}}{{{escape_latex(footnote)}}} \\\\\n"
    return (
        "% Needs \\usepackage{booktabs}\n"
        f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{body}\\end{{tabular}}\n"
    )
