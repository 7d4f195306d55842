import re
from pathlib import Path

import pytest

from motor_jax.config import Config, flatten

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(python_in(ROOT / "docs/python.md"), names)
    assert len(names["states"]["embedding"][0]) == names["run"].config.model.width
    assert len(names["scores"]) == 4


def test_the_readmes_python_runs(data, labels, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, target in [("DATA", data), ("labels.parquet", labels), ("run", run)]:
        (tmp_path / name).symlink_to(target)
    names = {}
    exec(python_in(ROOT / "README.md"), names)
    assert names["states"].column_names == ["subject_id", "prediction_time", "embedding"]


def test_every_setting_is_explained_once():
    sections = re.split(r"^## ", (ROOT / "docs/settings.md").read_text(), flags=re.MULTILINE)[1:]
    listed = [
        f"{text.split()[0]}.{key}"
        for text in sections
        for key in re.findall(r"^\| `(\w+)`", text, re.MULTILINE)
    ]
    assert sorted(listed) == sorted(flatten(Config().as_json()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
