"""Escaping users' text for plots, spreadsheets and LaTeX."""

import pandas as pd

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "\r": " ",
}


def escape_mathtext(text: object) -> str:
    """Collapse whitespace, and escape the dollar signs that matplotlib would parse as mathtext."""
    return " ".join(str(text).split()).replace("$", r"\$")


def escape_latex(text: object) -> str:
    return str(text).translate(str.maketrans(_LATEX_ESCAPES))


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if is_formula else cell


def to_csv(frame: pd.DataFrame) -> str:
    """Format `frame` as CSV, with an apostrophe before text that a spreadsheet would evaluate as a formula."""
    texts = {name: frame[name].map(_escape_formula) for name in frame.select_dtypes(exclude=["number", "bool"])}
    return frame.assign(**texts).rename(columns=_escape_formula).to_csv(index=False, lineterminator="\n")
