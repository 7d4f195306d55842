import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import motor_jax
from tests.builders import at, motor, read_meds, rewrite_meds, write_meds


def test_help_imports_no_heavy_library():
    code = "import sys, motor_jax.cli.main; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"jax", "numpy", "polars", "matplotlib"} & set(modules)
    assert "pretrain" in motor("--help").stdout


def test_every_public_name_resolves():
    assert all(callable(getattr(motor_jax, name)) for name in motor_jax.__all__)


def test_the_demo_prints_a_table_and_the_reports_path(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    done = motor("demo", tmp_path / "demo", "--config", "tiny", "--subjects", 1_500)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == f"Report: {tmp_path}/demo/report/report.html"
    assert all(part in done.stderr for part in ("loss", "tokens/s", "left"))
    for row in (
        pl.read_csv(tmp_path / "demo/report/metrics.csv").filter(metric="time_dependent_c").rows(named=True)
    ):
        assert f"{row['value']:.3f} ({row['low']:.3f}, {row['high']:.3f})" in done.stdout.replace("*", "")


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
def test_a_mistake_gives_one_message_and_no_output(mistakes, message, tmp_path):
    done = motor(*mistakes[message], tmp_path / "out")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.startswith("error: ")
    assert message in line
    assert not list(tmp_path.iterdir())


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
