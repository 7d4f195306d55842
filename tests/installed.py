"""The commands as a user runs them, from a fresh install. `.ci/wheel` runs this file, outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl


def motor(*arguments):
    command = [Path(sys.executable).with_name("motor"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_demo_prints_a_table_and_the_reports_path(tmp_path):
    done = motor("demo", tmp_path / "demo", "--config", "tiny", "--subjects", 1_500)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == f"Report: {tmp_path}/demo/report/report.html"
    assert all(part in done.stderr for part in ("loss", "tokens/s", "left"))
    for row in (
        pl.read_csv(tmp_path / "demo/report/metrics.csv").filter(metric="time_dependent_c").rows(named=True)
    ):
        assert f"{row['value']:.3f} ({row['low']:.3f}, {row['high']:.3f})" in done.stdout.replace("*", "")


def test_the_doctor_passes():
    done = motor("doctor", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert [row["problem"] for row in report["kernels"]] == [None] * 5
    assert report["training"]["last_loss"] < report["training"]["first_loss"]


def test_the_launchers_are_installed(tmp_path):
    for kind in ("slurm", "tpu", "meds-dev"):
        assert motor("launcher", kind, tmp_path / kind).returncode == 0
    assert "#SBATCH" in (tmp_path / "slurm").read_text()
