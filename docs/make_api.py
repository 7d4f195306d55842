"""Writes docs/api.md from the docstrings: python docs/make_api.py"""

import inspect
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import motor_jax
from motor_jax import metrics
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
        given = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
        bare = [parameter.replace(annotation=parameter.empty) for parameter in given]
        parts.append(f"`{name}{inspect.Signature(bare)}`")
    for title, heading in [("Parameters", "Parameter"), ("Attributes", "Attribute")]:
        if rows := [f"| `{entry.name}` | {' '.join(entry.desc)} |" for entry in docstring[title]]:
            parts.append("\n".join([f"| {heading} | Meaning |", "|---|---|", *rows]))
    parts += [f"Returns `{entry.type}`: {' '.join(entry.desc)}" for entry in docstring["Returns"]]
    lines = [
        line.removeprefix(">>> ") if line.startswith(">>> ") else f"# {line}"
        for line in docstring["Examples"]
    ]
    if example := "\n".join(lines):
        parts.append(f"```py\n{example}\n```")
    return "\n\n".join(filter(None, parts)) + "\n"


def page() -> str:
    listed = {name: getattr(motor_jax, name) for name in motor_jax.__all__} | {
        "Model": Model,
        "Run": Run,
        "Run.apply": Run.apply,
        "Run.packs": Run.packs,
    }
    listed |= {f"metrics.{name}": getattr(metrics, name) for name in metrics.__all__}
    return "\n".join([_HEADING, *(section(name, listed[name]) for name in sorted(listed, key=str.lower))])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
