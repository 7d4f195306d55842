import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import motor_jax
from motor_jax.cli.commands import COMMANDS
from tests.builders import at, motor, read_meds, rewrite_meds, run_here, write_meds


def test_help_imports_no_heavy_library():
    code = """
import sys, typer
from motor_jax.cli.main import COMMANDS, app
command = typer.main.get_command(app)
for words in ["", *COMMANDS]:
    command.main([*words.split(), "--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.count("Usage:") == 1 + len(COMMANDS)
    assert not {"jax", "numpy", "polars", "matplotlib"} & set(done.stderr.split())
    assert "pretrain" in motor("--help").stdout


def test_every_public_name_resolves():
    assert all(callable(getattr(motor_jax, name)) for name in motor_jax.__all__)


@pytest.fixture(scope="module")
def mistakes(data, labels, corpus, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes")
    timeless = rewrite_meds(data, folder / "timeless", read_meds(data).drop("time"))
    untuned = rewrite_meds(data, folder / "untuned", read_meds(data))
    splits = untuned / "metadata/subject_splits.parquet"
    pl.read_parquet(splits).with_columns(split=pl.lit("train")).write_parquet(splits)
    damaged = shutil.copytree(run, folder / "damaged")
    for path in damaged.glob("checkpoints/**/d/*"):
        path.write_bytes(path.read_bytes()[:50])
    return {
        "no such folder": ["prepare", folder / "nowhere"],
        "has no column time": ["prepare", timeless],
        "unknown setting train.stpes": ["pretrain", "--set", "train.stpes=5", corpus],
        "the tuning split has no subjects": ["prepare", untuned],
        "The checkpoint is damaged": ["fit", "probe", "--run", damaged, data, labels],
        "is not a corpus": ["pretrain", data],
        "needs a pretrained run": ["fit", "probe", data, labels],
    }


@pytest.mark.parametrize(
    "message",
    [
        "no such folder",
        "has no column time",
        "unknown setting train.stpes",
        "the tuning split has no subjects",
        "The checkpoint is damaged",
        "is not a corpus",
        "needs a pretrained run",
    ],
)
def test_a_mistake_gives_one_message_and_no_output(mistakes, message, tmp_path, capfd):
    with pytest.raises(SystemExit) as done:
        run_here(*mistakes[message], tmp_path / "out")
    (line,) = done.value.code.splitlines()  # which Python prints, before it exits with status 1
    assert capfd.readouterr().err == ""
    assert line.startswith("error: ")
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_mistake_ends_the_process_with_status_1(tmp_path):
    done = motor("prepare", tmp_path / "nowhere", tmp_path / "out")
    assert (done.returncode, done.stderr.count("\n"), done.stderr[:7]) == (1, 1, "error: ")


def test_text_that_the_terminal_cannot_show_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    rows = [(subject, at(0), "LAB/créatinine") for subject in range(5)]  # a rarer code is not shown
    done = motor("inspect", write_meds(tmp_path / "data", rows))
    assert done.returncode == 0, done.stderr
    assert r"LAB/cr\xe9atinine" in done.stdout


def test_the_version_is_the_changelogs_newest():
    newest = re.search(r"^## (\S+)", (Path(__file__).parents[2] / "CHANGELOG.md").read_text(), re.MULTILINE)[
        1
    ]
    assert motor("--version").stdout == f"motor-jax {newest}\n" == f"motor-jax {motor_jax.__version__}\n"


def test_sigterm_ends_a_command_even_if_it_comes_while_a_finaliser_runs():
    code = """
import signal, time
from motor_jax.cli.process import tidy_up_on_sigterm
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
tidy_up_on_sigterm()
Doomed()
time.sleep(20)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (done.returncode, done.stderr) == (128 + signal.SIGTERM, b"")
