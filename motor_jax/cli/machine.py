"""The commands that check a machine, and that set up a cluster."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import motor_jax
from motor_jax.cli.figures import show_figures
from motor_jax.cli.options import Json, Overwrite, argument
from motor_jax.cli.process import reuse_freed_memory


def doctor(as_json: Json = False) -> None:
    """Check the install, each kernel and a few steps.

    It needs no data, and prints none. Paste its output into a bug report.
    """
    reuse_freed_memory()
    report = motor_jax.doctor()
    if as_json:
        typer.echo(json.dumps(report, indent=2))
    else:
        _show(report)
    if report["problems"]:
        raise typer.Exit(1)


def _show(report: dict[str, Any]) -> None:
    from tabulate import tabulate

    typer.echo("Versions")
    show_figures(report["versions"], as_json=False)
    if report["devices"]:
        typer.echo("\nDevices")
    for device in report["devices"]:
        capability = device["compute_capability"]
        typer.echo(
            f"{device['count']} x {device['name']}" + (f", capability {capability}" if capability else "")
        )
    if report["kernels"]:
        typer.echo("\nKernels: the error against the plain twin, and seconds for one pack")
        rows = [row | {"problem": row["problem"] or "none"} for row in report["kernels"]]
        typer.echo(tabulate(rows, "keys", "plain", floatfmt=".2g", missingval="-"))
    if report["training"]:
        typer.echo("\nTraining on random records")
        show_figures(
            {name: own for name, own in report["training"].items() if own is not None}, as_json=False
        )
    typer.echo()
    typer.echo("\n".join(f"Problem: {problem}." for problem in report["problems"]) or "No problem found.")


def launcher(
    kind: Annotated[str, argument("slurm|tpu|meds-dev", "What is to start the job.")],
    out: Annotated[Path, argument("OUT", "The script to write, or for meds-dev the folder.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a launcher for Slurm, a TPU slice or MEDS-DEV."""
    motor_jax.launcher(kind, out, overwrite=overwrite)
