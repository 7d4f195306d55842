"""The devices that JAX has found, and whether they are those that it was installed for."""

import os
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

import jax

from motor_jax.messages import MotorError, first_line


def devices_to_fill() -> int:
    """All of them, unless they are the cores of one CPU, whose number must never change a result."""
    return 1 if jax.process_count() == 1 and jax.default_backend() == "cpu" else jax.device_count()


def require_accelerator() -> None:
    """If its plugin fails to load, JAX falls back to the CPU, where a run of hours would take weeks."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_chosen = str(jax.config.jax_platforms).split(",")[0] == "cpu"  # type: ignore[attr-defined]
    if is_chosen or jax.default_backend() != "cpu":
        return
    plugins = [plugin for plugin in entry_points(group="jax_plugins") if "cuda" in plugin.name]
    try:
        if plugins and not is_hidden:
            kind, advice = (
                "CUDA",
                "Check `nvidia-smi`, that the job was given a GPU, and the extra for its driver",
            )
            _require_cuda(plugins[0])
        elif find_spec("libtpu"):
            kind, advice = "TPU", "Check that no other process holds the TPU"
            jax.devices("tpu")
    except Exception as error:  # each plugin has its own types
        raise MotorError(
            f"JAX's {kind} plugin is installed, but did not load ({first_line(error)}), so training would run on the "
            f"CPU. {advice}. To train on the CPU, set JAX_PLATFORMS=cpu."
        ) from error


def _require_cuda(plugin: EntryPoint) -> None:
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        if "Unknown backend" in str(error):  # then JAX has only logged the cause
            plugin.load().initialize()
        raise
