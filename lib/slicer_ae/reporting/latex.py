"""Tables 4 and 5 as booktabs LaTeX, in the paper's layout."""

import re
import unicodedata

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
    "−": r"\ensuremath{-}",
    "≤": r"\ensuremath{\leq}",
    "≥": r"\ensuremath{\geq}",
}
_GREEK_LETTER = "[α-ξπρσ-ωΓΔΘΛΞΠΣΦΨΩ]"  # those that have a command in LaTeX


def escape_latex(text: object) -> str:
    """Return `text` so that LaTeX prints it as it is, Greek letters included."""

    def name_letter(match: re.Match[str]) -> str:
        name = unicodedata.name(match[0]).split()[-1].lower().replace("lamda", "lambda")
        return rf"\ensuremath{{\{name if match[0].islower() else name.capitalize()}}}"

    escaped = " ".join(str(text).split()).translate(str.maketrans(_ESCAPES))
    return re.sub(_GREEK_LETTER, name_letter, escaped)


def format_table4(table: pd.DataFrame) -> str:
    """Format `build_table4`'s result, with each classifier's best values in bold."""
    blocks = []
    for classifier, rows in table.groupby("classifier", sort=False):
        first_column = [escape_latex(classifier)] + [""] * (len(rows) - 1)
        blocks.append([[a, *b] for a, b in zip(first_column, _format_rows(rows), strict=True)])
    return _format_tabular("llrrrr", ["Classifier", "Features", *_HEADINGS], blocks)


def format_table5(table: pd.DataFrame) -> str:
    """Format `build_table5`'s result, with the best values in bold and mean ranks in brackets."""
    return _format_tabular("lrrrr", ["Features", *_HEADINGS], [_format_rows(table)])


def _format_rows(table: pd.DataFrame) -> list[list[str]]:
    best, rows = table[METRICS].round(3).max(), []
    for _, row in table.iterrows():
        cells = [escape_latex(row["features"])]
        for metric in METRICS:
            rank = f" ({row[f'{metric}_rank']:.2f})" if f"{metric}_rank" in row else ""
            cell = f"{row[metric]:.3f}{rank}"
            cells.append(rf"\textbf{{{cell}}}" if round(row[metric], 3) >= best[metric] else cell)
        rows.append(cells)
    return rows


def _format_tabular(alignment: str, headings: list[str], blocks: list[list[list[str]]]) -> str:
    parts = [
        "".join(f"{' & '.join(row)} \\\\\n" for row in block) for block in [[headings], *blocks]
    ]
    body = "\\midrule\n".join(parts)
    return (
        "% Needs \\usepackage{booktabs}\n"
        f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"
    )
