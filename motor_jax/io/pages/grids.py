"""A table of results as text, Markdown or LaTeX."""

import re
from typing import NamedTuple

from tabulate import tabulate

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {character: "\\" + character for character in "&%$#_{}"}


class Cell(NamedTuple):
    text: str
    interval: str = ""
    bold: bool = False
    marked: bool = False

    def __str__(self) -> str:
        return f"{self.text}{'*' if self.marked else ''} {self.interval}".strip()


Grid = list[list[Cell]]


def as_text(*grids: Grid) -> str:
    """One under the other, with their columns in line."""
    rows = [row for grid in grids for row in [[], *grid]][1:]
    return tabulate([list(map(str, row)) for row in rows], tablefmt="plain", disable_numparse=True)


def escaped_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def as_markdown(grid: Grid) -> str:
    def spell(cell: Cell) -> str:
        text = escaped_markdown(cell.text)
        return str(
            Cell((f"**{text}**" if cell.bold else text) + (r"\*" if cell.marked else ""), cell.interval)
        )

    heading, *rows = (list(map(spell, row)) for row in grid)
    return tabulate(rows, heading, "github", disable_numparse=True) + "\n"


def as_latex(grid: Grid) -> str:
    """A tabular for the booktabs package."""

    def spell(cell: Cell) -> str:
        text = "".join(_LATEX.get(character, character) for character in " ".join(cell.text.split()))
        return str(cell._replace(text=rf"\textbf{{{text}}}" if cell.bold else text))

    heading, *rows = (" & ".join(map(spell, row)) + r" \\" for row in grid)
    begin = rf"\begin{{tabular}}{{l{'c' * (len(grid[0]) - 1)}}}"
    return (
        "\n".join([begin, r"\toprule", heading, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]) + "\n"
    )
