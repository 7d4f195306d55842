import inspect
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import typer

import motor_jax
from motor_jax.cli import signatures
from motor_jax.cli.build import Command, add_command
from motor_jax.cli.commands import COMMANDS
from motor_jax.cli.main import app

SOURCE = '''
from motor_jax.defaults import SIZES

def grow(data: PathLike, *, max_depth: int = 3, sizes: Sequence[float] = SIZES, prune: bool = True,
         rule: Literal["gini", "entropy"] | None = None, every: Duration = hours(6),
         code_map: TableLike | None = None) -> None:
    """Grows a tree.

    Parameters
    ----------
    data
        A MEDS folder.
    max_depth
        How many splits deep, before
        `prune`.
    prune
        Whether to cut it back.

    Examples
    --------
    >>> motor_jax.grow("DATA")
    """
'''


def stand_in_for(function, monkeypatch):
    stand_in = MagicMock()
    monkeypatch.setitem(vars(motor_jax), function, stand_in)
    return stand_in


@pytest.fixture
def grow(tmp_path, monkeypatch):
    """The command of a function that cli/ has never heard of."""
    package = tmp_path / "motor_jax"
    package.mkdir()
    (package / "__init__.pyi").write_text("from motor_jax.trees import grow as grow")
    (package / "defaults.py").write_text("SIZES = (0.5, 1.0)")
    (package / "trees.py").write_text(SOURCE)
    monkeypatch.setattr(signatures, "_ROOT", tmp_path)
    group = typer.Typer(add_completion=False, rich_markup_mode=None)
    add_command(group, "grow", Command("Grow a tree."))
    return lambda line: group(line.split(), standalone_mode=False)


def test_a_new_parameter_is_an_option_of_its_type_with_its_default(grow, monkeypatch):
    function = stand_in_for("grow", monkeypatch)
    grow("in")
    function.assert_called_with(data=Path("in"), max_depth=3, sizes=[0.5, 1.0], prune=True)
    grow("in --max-depth 5 --sizes 2 --sizes 4 --no-prune --rule gini --every 2h --map m.csv")
    function.assert_called_with(
        data=Path("in"),
        max_depth=5,
        sizes=[2, 4],
        prune=False,
        rule="gini",
        every="2h",
        code_map=Path("m.csv"),
    )
    with pytest.raises(typer.BadParameter, match="'chance' is not one of"):
        grow("in --rule chance")


def test_help_is_the_docstring_in_the_command_lines_terms(grow, capsys):
    grow("--help")
    shown = " ".join(capsys.readouterr().out.split())
    assert "Grows a tree." in shown
    assert "How many splits deep, before --prune. [default: 3]" in shown
    assert "Cut it back." in shown
    assert ">>>" not in shown


def test_every_public_function_has_a_command():
    functions = {name for name in motor_jax.__all__ if name.islower() and not name.startswith("load_")}
    assert {command.function_name(words) for words, command in COMMANDS.items()} == functions


@pytest.mark.parametrize("words", COMMANDS)
def test_the_source_is_read_as_python_reads_it(words):
    command = COMMANDS[words]
    function = command.function_name(words)
    real = inspect.signature(getattr(motor_jax, function)).parameters
    read = signatures.read_signature(function).parameters
    assert [parameter.name for parameter in read] == list(real)
    assert set(command.options) <= set(real)
    for parameter in read:
        assert parameter.description
        assert parameter.is_required or parameter.default == real[parameter.name].default


@pytest.mark.parametrize(
    ("line", "function", "expected"),
    [
        ("convert omop postgresql://host/db out", "convert_omop", {"source": "postgresql://host/db"}),
        (
            "label in out --code A --code B --config ./small --set labels.at=visits",
            "label",
            {"codes": ["A", "B"], "config": "./small", "overrides": {"labels.at": "visits"}},
        ),
        (
            "evaluate labels a b --out report --horizons 30,365 --thresholds 5%,0.2",
            "evaluate",
            {"predictions": [Path("a"), Path("b")], "horizons": ["30", "365"], "thresholds": [0.05, 0.2]},
        ),
        ("tasks run heart attack", "list_tasks", {"run": Path("run"), "search": "heart attack"}),
        (
            "notes label notes out --labels dx --subject mrn --dates day-first",
            "notes_label",
            {
                "labels": Path("out"),
                "table_format": motor_jax.TableFormat(
                    dates="day-first", columns={"labels": "dx", "subject_id": "mrn"}
                ),
            },
        ),
    ],
)
def test_a_command_line_reaches_its_function(line, function, expected, monkeypatch):
    stand_in = stand_in_for(function, monkeypatch)
    app(shlex.split(line), standalone_mode=False)
    assert {name: stand_in.call_args.kwargs[name] for name in expected} == expected


def test_the_process_is_set_up_before_the_function_is_imported():
    code = """
import os, sys, motor_jax
from motor_jax.cli.main import main
def on_import(name):
    sys.exit(f"{name} {os.environ['TPU_SKIP_MDS_QUERY']} {'jax' in sys.modules}")
os.environ["TPU_SKIP_MDS_QUERY"] = "0"
motor_jax.__getattr__ = on_import
main(["plan", "--device", "a100", "--set", "train.steps=5"])
"""
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
        == "plan 1 False\n"
    )
