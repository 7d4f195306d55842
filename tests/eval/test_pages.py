import re
from pathlib import Path

import pytest

from eval.results.pages import PAGES, with_tables

ROOT = Path(__file__).parents[2]


def test_only_the_tables_that_were_made_are_replaced(tmp_path):
    (tmp_path / "new.md").write_text("| a    | b |\n|------|---|\n| -0.1 | 2 |\n")
    page = "Text.\n\n<!-- table: new -->\n\n{}\nMore.\n\n<!-- table: old -->\n\n| c |\n|---|\n"
    expected = page.format("| a | b |\n|---|---|\n| -0.1 | 2 |\n")
    assert with_tables(page.format("| x |\n|---|\n"), tmp_path) == expected
    assert with_tables(page.format(""), tmp_path) == expected


@pytest.mark.parametrize("page", PAGES)
def test_every_table_that_a_page_names_is_there_and_some_part_writes_it(page):
    source = "".join(path.read_text() for path in (ROOT / "eval/results").glob("*.py"))
    named = re.findall(r"<!-- table: (.*) -->\n\n(.?)", (ROOT / page).read_text())
    assert named
    for name, first in named:
        assert first == "|"
        assert re.search(rf'table\(\s*"{name}"|"{name}\.md"', source)
