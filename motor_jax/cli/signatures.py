"""Reads a public function from its source. To import it would import JAX or Polars, which takes seconds."""

import ast
import re
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

_ROOT = Path(__file__).parents[2]


class SourceParameter(NamedTuple):
    name: str
    kind: Any = str  # of one value on a command line: bool, int, float, Path, str or a Literal
    takes_several: bool = False
    default: Any = None
    is_positional: bool = False
    is_required: bool = False
    description: str = ""


class SourceSignature(NamedTuple):
    description: str
    parameters: list[SourceParameter]


def read_signature(name: str) -> SourceSignature:
    """Of a function or dataclass that __init__.pyi lists."""
    module, definition = _find("motor_jax", name)
    assert isinstance(definition, ast.FunctionDef | ast.ClassDef), f"{name} is not defined in {module}"
    description, descriptions = _split_docstring(ast.get_docstring(definition) or "")
    parameters = [
        SourceParameter(
            name=parameter,
            kind=_kind(annotation),
            takes_several=bool(re.search(r"\b(Sequence|list)\[", ast.unparse(annotation))),
            default=_constant(module, default),
            is_positional=is_positional,
            is_required=is_positional or default is None,
            description=descriptions.get(parameter, ""),
        )
        for parameter, annotation, default, is_positional in _declared(definition)
    ]
    return SourceSignature(description, parameters)


@cache
def _parsed(file: Path) -> ast.Module:
    return ast.parse(file.read_text("utf-8"))


def _statements(module: str) -> list[ast.stmt]:
    path = _ROOT.joinpath(*module.split("."))
    for file in (path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py")):
        if file.exists():
            return _parsed(file).body
    return []  # of another library


def _find(module: str, name: str) -> tuple[str, ast.AST | None]:
    """The module that defines a name, by way of its imports, and the definition."""
    for statement in _statements(module):
        match statement:
            case ast.ImportFrom(str(source), imported) if any(alias.name == name for alias in imported):
                return _find(source, name)
            case ast.FunctionDef(found) | ast.ClassDef(found) if found == name:
                return module, statement
            case ast.Assign([ast.Name(found)]) | ast.AnnAssign(ast.Name(found)) if found == name:
                return module, statement.value
    return module, None


def _declared(definition: ast.FunctionDef | ast.ClassDef) -> list[tuple[str, Any, ast.expr | None, bool]]:
    """Each parameter's name, annotation and default, and whether it is positional."""
    if isinstance(definition, ast.ClassDef):
        fields = [field for field in definition.body if isinstance(field, ast.AnnAssign)]
        return [(ast.unparse(field.target), field.annotation, field.value, False) for field in fields]
    positional = [(argument.arg, argument.annotation, None, True) for argument in definition.args.args]
    keywords = zip(definition.args.kwonlyargs, definition.args.kw_defaults, strict=True)
    return [
        *positional,
        *((keyword.arg, keyword.annotation, default, False) for keyword, default in keywords),
    ]


def _kind(annotation: ast.expr) -> Any:
    """What allows text, such as `int | str`, is passed on as text. So is a type that is not known here."""
    names = set(re.findall(r"\w+", ast.unparse(annotation)))
    if "Literal" in names:
        constants = [node.value for node in ast.walk(annotation) if isinstance(node, ast.Constant)]
        return Literal[tuple(choice for choice in constants if choice is not None)]
    if names & {"Path", "PathLike", "TableLike"}:
        return Path
    return next((kind for kind in (str, float, int, bool) if kind.__name__ in names), str)


def _constant(module: str, expression: ast.AST | None) -> Any:
    """A literal, or a name for one. Anything else gives None, which leaves the default to the function."""
    if isinstance(expression, ast.Name):
        return _constant(*_find(module, expression.id))
    try:
        return ast.literal_eval(expression) if expression else None
    except ValueError:
        return None


def _split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The text before numpydoc's first section, and each parameter's description."""
    introduction, *sections = re.split(r"\n\n(\w[\w ]*)\n-+\n", docstring)
    listed = dict(zip(sections[::2], sections[1::2], strict=True)).get("Parameters", "")
    entries = re.findall(r"^(\w+).*((?:\n+ .*)*)", listed, re.MULTILINE)
    return introduction, {name: " ".join(text.split()) for name, text in entries}
