"""Puts the tables and figures in the pages that show them."""

import re
import shutil
from pathlib import Path

PAGES = ("docs/results.md", "README.md")
_TABLE = re.compile(r"(<!-- table: ([\w-]+) -->\n\n)(?:\|.*\n)*")


def with_tables(page: str, results: Path) -> str:
    """A table follows its comment, `<!-- table: NAME -->`. One that has not been made stays as it is."""

    def table(found: re.Match[str]) -> str:
        path = results / f"{found[2]}.md"
        return found[1] + _without_padding(path.read_text("utf-8")) if path.exists() else found[0]

    return _TABLE.sub(table, page)


def _without_padding(table: str) -> str:
    """So that a new figure changes one line of a page."""
    return re.sub(r"-{4,}", "---", re.sub(r" {2,}", " ", table))


def publish(results: Path, repository: Path) -> None:
    for page in (repository / name for name in PAGES):
        page.write_text(with_tables(page.read_text("utf-8"), results), "utf-8")
    for figure in results.glob("*.svg"):
        shutil.copyfile(figure, repository / "docs" / figure.name)
