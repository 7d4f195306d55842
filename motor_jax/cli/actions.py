"""What some commands do around their function: join a cluster, print its result, or set the exit status.

An action's first parameter is the call, with its arguments filled in. Any others are further options of the command.
"""

import json
from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

import typer

from motor_jax.cli.process import join_cluster
from motor_jax.config.durations import checked_duration, spell_duration
from motor_jax.messages import MotorError, quietly

DRIFTED = 3  # the exit status

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def on_a_cluster(
    call: partial[Any],
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the other hosts of a Slurm job or TPU slice.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="On any other cluster: where process 0 listens.")
    ] = None,
    processes: Annotated[int | None, typer.Option(help="With --coordinator: how many there are.")] = None,
    process_id: Annotated[int | None, typer.Option(help="With --coordinator: which this is, from 0.")] = None,
) -> None:
    join_cluster(distributed, coordinator, processes, process_id)
    call()


def with_sites(
    call: partial[Any],
    notes: Annotated[list[str], typer.Option(metavar="SITE=FILE", help="A site's notes. Repeatable.")],
    labels: Annotated[
        list[str], typer.Option(metavar="SITE=FILE", help="A task of that site's. Repeatable.")
    ],
) -> None:
    sites = {site: [file] for site, _, file in (text.partition("=") for text in notes) if file}
    if len(sites) < len(notes):
        raise MotorError("Give each site's notes once, as in --notes ours=notes.parquet.")
    for text in labels:
        site, _, file = text.partition("=")
        if site not in sites:
            raise MotorError(
                f"--labels {text}: must start with one of the sites, as in {next(iter(sites))}=codes.csv."
            )
        sites[site].append(file)
    call(sites=sites)


def show_report(call: partial[Any]) -> None:
    call()
    typer.echo(f"\nReport: {call.keywords['out'].resolve() / 'report.html'}")


def show_tasks(
    call: partial[Any],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WORD]...", help="Show only the tasks with all of these.", show_default=False
        ),
    ] = None,
) -> None:
    found = call(search=" ".join(words or [])).to_pylist()
    typer.echo("tuning C   subjects  task" if found else "No task has all those words.")
    for task in found:
        score = "too few" if task["tuning_c"] is None else f"{task['tuning_c']:.3f}"
        typer.echo(
            f"{score:>8} {task['subjects']:>10,}  {task['code']}  {task['description'] or ''}".rstrip()
        )


def show_risks(
    call: partial[Any], top: Annotated[int, typer.Option(min=1, help="How many to show.")] = 20
) -> None:
    ranked = call().to_pylist()
    horizon = checked_duration(call.keywords["horizon"], "--horizon")
    typer.echo(f"   risk   usual  ratio  task, within {spell_duration(horizon)}")
    for task in ranked[:top]:
        figures = f"{task['risk']:>7.1%} {task['usual_risk']:>7.1%} {task['ratio']:>6.1f}"
        typer.echo(f"{figures}  {task['code']}  {task['description'] or ''}".rstrip())


def show_drift(
    call: partial[Any],
    as_json: Annotated[bool, typer.Option("--json", help="Print the checks of drift as JSON.")] = False,
) -> None:
    with quietly() if as_json else nullcontext():
        checks = call().to_pylist()
    if as_json:
        typer.echo(json.dumps(checks, indent=2))
    if any(check["has_drifted"] for check in checks):
        raise typer.Exit(DRIFTED)


def show_figures(call: partial[Any], as_json: Json = False) -> None:
    figures = call()
    if as_json:
        typer.echo(json.dumps(figures, indent=2))
    else:
        _print_figures(figures)


def show_checkup(call: partial[Any], as_json: Json = False) -> None:
    report = call()
    if as_json:
        typer.echo(json.dumps(report, indent=2))
    else:
        _print_checkup(report)
    if report["problems"]:
        raise typer.Exit(1)


def _print_checkup(report: dict[str, Any]) -> None:
    from tabulate import tabulate

    typer.echo("Versions")
    _print_figures(report["versions"])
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
        _print_figures({name: figure for name, figure in report["training"].items() if figure is not None})
    typer.echo()
    typer.echo("\n".join(f"Problem: {problem}." for problem in report["problems"]) or "No problem found.")


def _print_figures(figures: dict[str, Any]) -> None:
    width = max(map(len, figures))
    for name, value in figures.items():
        typer.echo(f"{name:{width}}  {_spell(name, value)}")


def _spell(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_spell(name, part)}" for key, part in value.items()) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return str(value)
    if name.endswith("bytes"):
        return f"{value / 1e9:.3g} GB"
    if "flops" in name:
        return f"{value / 1e9:,.1f} G"
    return f"{value:,.0f}" if isinstance(value, int) or value >= 1_000 else f"{value:.3g}"
