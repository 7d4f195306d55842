import inspect
import re
import shlex
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, create_autospec

import polars as pl
import pytest
import typer
from numpydoc.docscrape import NumpyDocString

import motor_jax
from docs import make_api
from motor_jax.cli.main import app
from motor_jax.cli.options import overrides
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config, flatten

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if python_in(page)], ids=lambda page: page.name)
def test_every_python_example_runs(page, data, run, tmp_path, monkeypatch):
    labels = data / "simulation/heart_attack/labels.parquet"
    monkeypatch.chdir(tmp_path)
    for name, target in [("DATA", data), ("labels.parquet", labels), ("run", run)]:
        (tmp_path / name).symlink_to(target)
    names = {}
    exec(python_in(page), names)
    scores = pl.DataFrame(names.get("both", names["scores"])).filter(metric="harrell_c")
    assert len(scores)
    assert (scores["value"] > 0.55).all()  # a constant has 0.5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_shown_has_real_arguments_and_settings(page):
    script = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    for line in re.findall(r"(?:^|&& )motor ([^&\n]*)", script, re.MULTILINE):
        command = typer.main.get_command(app)
        words = shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context("motor", words).params
        load_config(given.get("config"), overrides(given.get("overrides")))


def test_every_setting_is_explained_once():
    sections = re.split(r"^## ", (ROOT / "docs/settings.md").read_text(), flags=re.MULTILINE)[1:]
    listed = [
        f"{text.split()[0]}.{key}"
        for text in sections
        for key in re.findall(r"^\| `(\w+)`", text, re.MULTILINE)
    ]
    assert sorted(listed) == sorted(flatten(Config().as_json()))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            heading.lower().replace(" ", "-").replace("'", "") for heading in headings
        ]


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/(\w+\.md)", (ROOT / "README.md").read_text())
    assert set(linked) == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_api_reference_is_that_of_the_docstrings():
    assert make_api.PAGE.read_text() == make_api.page(), "run python docs/make_api.py"


@pytest.mark.parametrize("name", [name for name in motor_jax.__all__ if name.islower()])
def test_a_public_function_explains_each_parameter_and_its_example_fits_it(name):
    function = getattr(motor_jax, name)
    docstring, signature = NumpyDocString(inspect.getdoc(function)), inspect.signature(function)
    assert [entry.name for entry in docstring["Parameters"]] == list(signature.parameters)
    assert bool(docstring["Returns"]) == (signature.return_annotation is not None)
    stand_in = create_autospec(function, return_value=MagicMock())
    eval(docstring["Examples"][0].removeprefix(">>> "), {"motor_jax": SimpleNamespace(**{name: stand_in})})
    stand_in.assert_called_once()
