"""A table of results as text, Markdown or LaTeX."""

import re
from typing import NamedTuple

from tabulate import tabulate

_ROWS_ON_A_PAGE = 24
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "†": r"\dag{}",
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
            Cell(
                (f"**{text}**" if cell.bold else text) + (r"\*" if cell.marked else ""),
                escaped_markdown(cell.interval),
            )
        )

    heading, *rows = (list(map(spell, row)) for row in grid)
    return tabulate(rows, heading, "github", disable_numparse=True) + "\n"


def as_latex(grid: Grid) -> str:
    """A tabular for the booktabs package, or if it would not fit on a page, a longtable."""

    def spell(cell: Cell) -> str:
        text, interval = (
            "".join(_LATEX.get(character, character) for character in " ".join(part.split()))
            for part in cell[:2]
        )
        return str(cell._replace(text=rf"\textbf{{{text}}}" if cell.bold else text, interval=interval))

    heading, *rows = (" & ".join(map(spell, row)) + r" \\" for row in grid)
    kind, repeat = ("longtable", [r"\endhead"]) if is_long(grid) else ("tabular", [])
    begin = rf"\begin{{{kind}}}{{l{'c' * (len(grid[0]) - 1)}}}"
    lines = [begin, r"\toprule", heading, r"\midrule", *repeat, *rows, r"\bottomrule", rf"\end{{{kind}}}"]
    return "\n".join(lines) + "\n"


def is_long(grid: Grid) -> bool:
    return len(grid) > _ROWS_ON_A_PAGE
