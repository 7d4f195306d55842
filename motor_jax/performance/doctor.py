"""What this machine has, and whether training works on it."""

import platform
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from motor_jax import __version__
from motor_jax.config.arguments import public
from motor_jax.messages import MotorError

# By the name to install, the module to import. A plugin is loaded by JAX itself.
_LIBRARIES = {
    "jax": "jax",
    "jaxlib": "jaxlib",
    "flax": "flax.nnx",
    "optax": "optax",
    "orbax-checkpoint": "orbax.checkpoint",
    "grain": "grain",
    "numpy": "numpy",
    "scipy": "scipy",
    "polars": "polars",
    "pyarrow": "pyarrow",
    "duckdb": "duckdb",
    "pydantic": "pydantic",
    "lightgbm": "lightgbm",
    "scikit-survival": "sksurv.tree",
}
_PLUGINS = ("jax-cuda12-plugin", "jax-cuda13-plugin", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13", "libtpu")


@public
def doctor() -> dict[str, Any]:
    """Checks the libraries, each kernel and a few steps of training, on random data.

    Returns
    -------
    dict
        `versions`, `devices`, `kernels`, `training`, and `problems`, which is empty if all is well. A Pallas
        kernel that fails is no problem, as training does without it.

    Examples
    --------
    >>> motor_jax.doctor()["problems"]
    """
    versions = {"motor-jax": __version__, "python": platform.python_version()}
    versions["system"] = f"{platform.system()} {platform.machine()}"
    for name in (*_LIBRARIES, *_PLUGINS):
        if (found := _installed(name)) is not None:
            versions[name] = found
    problems = []
    for name, module in _LIBRARIES.items():
        try:
            import_module(module)
        except Exception as error:  # mismatched versions raise all kinds
            problems.append(f"{name} cannot be imported ({_spell(error)})")
    report: dict[str, Any] = {"versions": versions, "devices": [], "kernels": [], "training": {}}
    try:
        from motor_jax.performance import device_trial  # only now, so that a broken library is still reported

        report["devices"] = device_trial.devices()
        report["kernels"] = device_trial.kernels()
        report["training"] = device_trial.training()
        problems += device_trial.problems(report["kernels"], report["training"])
    except MotorError as error:
        problems.append(str(error).removesuffix("."))
    except Exception as error:
        problems.append(f"training does not run ({_spell(error)})")
    return report | {"problems": problems}


def _installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def _spell(error: Exception) -> str:
    """An import's error ends with a path, which may name the user."""
    message = (str(error).strip() or "no message").splitlines()[0].split(" (/")[0]
    return f"{type(error).__name__}: {message[:200]}"
