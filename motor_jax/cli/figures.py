"""Printing what `bench` and `plan` found."""

import json
from typing import Any

import typer


def show_figures(figures: dict[str, Any], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(figures, indent=2))
        return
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
