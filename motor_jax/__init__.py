"""MOTOR, a time-to-event foundation model for health records.

The public interface is listed in __init__.pyi. Each name is imported on first use, so that
`motor --help` starts at once and an accelerator machine needs none of the data libraries.
"""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.3.0"

_LISTED = re.findall(r"from (\S+) import (\w+)", Path(__file__).with_suffix(".pyi").read_text("utf-8"))
_MODULES = {name: module for module, name in _LISTED}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("motor_jax.metrics")
    if name not in _MODULES:
        raise AttributeError(f"module 'motor_jax' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
