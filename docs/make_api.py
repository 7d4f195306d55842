"""Writes docs/api.md from the docstrings: python docs/make_api.py"""

import inspect
import re
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import motor_jax
from motor_jax.methods.fitted import Model
from motor_jax.runs.run import Run

PAGE = Path(__file__).with_name("api.md")
_HEADING = """# API reference

Made from the docstrings by `python docs/make_api.py`. [From Python](python.md) has whole examples.
"""


def section(name: str, public: object) -> str:
    docstring = NumpyDocString(inspect.getdoc(public))
    parts = [f"## {name}", " ".join(docstring["Summary"]), " ".join(docstring["Extended Summary"])]
    if docstring["Parameters"] and callable(public):
        signature = inspect.signature(public)
        bare = [
            own.replace(annotation=own.empty) for own in signature.parameters.values() if own.name != "self"
        ]
        parts.append(f"`{name}{inspect.Signature(bare)}`")
    for title, heading in [("Parameters", "Parameter"), ("Attributes", "Attribute")]:
        if rows := [f"| `{own.name}` | {' '.join(own.desc)} |" for own in docstring[title]]:
            parts.append("\n".join([f"| {heading} | Meaning |", "|---|---|", *rows]))
    parts += [f"Returns `{own.type}`: {' '.join(own.desc)}" for own in docstring["Returns"]]
    if example := re.sub(r"(?m)^>>> ", "", "\n".join(docstring["Examples"])):
        parts.append(f"```py\n{example}\n```")
    return "\n\n".join(filter(None, parts)) + "\n"


def page() -> str:
    listed = {name: getattr(motor_jax, name) for name in motor_jax.__all__} | {
        "Model": Model,
        "Run": Run,
        "Run.apply": Run.apply,
        "Run.packs": Run.packs,
    }
    return "\n".join([_HEADING, *(section(name, listed[name]) for name in sorted(listed, key=str.lower))])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
