"""Filling a template. In a page, every value is escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from motor_jax import __version__
from motor_jax.io.pages.grids import escaped_markdown, is_long


def filled(template: str, **values: Any) -> str:
    """`template` is a path within the package."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("motor_jax", ""),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    pages.filters["thousands"] = lambda count: count if isinstance(count, str) else f"{count:,}"
    pages.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    pages.filters["text"] = escaped_markdown
    pages.tests["long"] = is_long
    return pages.get_template(template).render(version=__version__, **values)


def write_page(path: Path, template: str, **values: Any) -> None:
    path.write_text(filled(template, **values), "utf-8")
