import re
import shlex
from pathlib import Path

import pytest
import typer

from motor_jax.cli.main import app
from motor_jax.cli.options import overrides
from motor_jax.config import Config, flatten, load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page)], ids=lambda page: page.name)
def test_every_python_example_runs(page, data, labels, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, target in [("DATA", data), ("labels.parquet", labels), ("run", run)]:
        (tmp_path / name).symlink_to(target)
    names = {}
    exec(python_in(page), names)
    assert all(
        0.3 < row["value"] < 0.9
        for row in names.get("both", names["scores"]).to_pylist()
        if row["metric"].endswith("_c")
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_shown_has_real_arguments_and_settings(page):
    script = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    for line in re.findall(r"(?:^|&& )motor ([^&\n]*)", script, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context("motor", words).params
        load_config(given.get("config"), overrides(given.get("settings")))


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
        assert not anchor or anchor in [
            heading.lower().replace(" ", "-").replace("'", "") for heading in headings
        ]
