"""Settings from a preset or a YAML file."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from motor_jax.config.schema import Config, Overrides, flatten
from motor_jax.config.yaml_files import parse_yaml
from motor_jax.messages import MotorError, reading

DEFAULT_PRESET = "small"
SHIPPED = Path(str(files("motor_jax.configs")))
_NEEDS = {
    "model.whole_history": "model.latest_values",
    "model.latest_scale": "model.latest_values",
    "model.latest_damping": "model.latest_values",
    "model.own_bin_weight": "model.value_slopes",
    "model.count_damping": "model.count_windows_days",
    "model.count_power": "model.count_windows_days",
}


def load_config(
    config: str | Path | None = None, overrides: Overrides | None = None, default: Config | None = None
) -> Config:
    """A preset's or a file's settings, then `overrides`.

    A file changes only what it names: of the preset in its `base` key, else of `default`, else of the defaults.
    """
    presets = shipped_names(SHIPPED)
    named = list(overrides or {})
    if config is None:
        loaded = default or Config()
    else:
        path, sections = read_named_yaml(config, SHIPPED, "preset")
        base = sections.pop("base", None)
        if base is not None and base not in presets:
            raise MotorError(f"{path}: base must be one of {', '.join(presets)}, not {base!r}.")
        start = Config() if config in presets else load_config(base, default=default)
        loaded = start.updated(flatten(sections), path)
        if config not in presets:
            named += start.differences(loaded)
    loaded = loaded.updated(overrides) if overrides else loaded
    _require_effects(loaded, named)
    return loaded


def _require_effects(config: Config, named: list[str]) -> None:
    """Refuses a setting that the user gave for a part of the network that is switched off."""
    values = flatten(config.as_json())
    for name in named:
        switch = _NEEDS.get(name)
        if switch and values[name] and not values[switch]:
            raise MotorError(f"{name} has no effect without {switch}. Set that too, or leave {name} out.")


def shipped_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))


def read_named_yaml(name: str | Path, folder: Path, what: str) -> tuple[Path, dict[str, Any]]:
    """The mapping in the file of that name that ships in `folder`, or else at that path."""
    names = shipped_names(folder)
    path = folder / f"{name}.yaml" if name in names else Path(name)
    if not path.is_file():
        raise MotorError(f"{name}: no such file or {what}. The {what}s are {', '.join(names)}.")
    with reading(path, "It must be YAML, saved as UTF-8."):
        try:
            content = parse_yaml(path.read_bytes()) or {}
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else "?"
            raise MotorError(f"{path}: line {line} is not valid YAML ({error.problem}).") from error
    if not isinstance(content, dict):
        raise MotorError(f"{path}: must hold `key: value` lines, like the {what}s in {folder}.")
    return path, content
