"""Filling a template. Every value is escaped."""

import base64
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2


def write_page(path: Path, template: str, **values: Any) -> None:
    """`template` is a path within the package."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("motor_jax", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["thousands"] = "{:,}".format
    pages.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    path.write_text(pages.get_template(template).render(version=version("motor-jax"), **values), "utf-8")
