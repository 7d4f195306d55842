"""Where a corpus's or run's settings came from: a preset, and what the user changed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from motor_jax.config.loading import DEFAULT_PRESET, SHIPPED, load_config, read_named_yaml, shipped_names
from motor_jax.config.schema import Config, Overrides, flatten

# These have no part in pretraining, so a later release's presets can improve them for a stored run.
_FITTING_SECTIONS = ("fit", "probe", "finetune", "counts", "cox", "rsf", "networks", "trees")


@dataclass(frozen=True)
class Origin:
    preset: str = DEFAULT_PRESET
    changes: dict[str, Any] = field(default_factory=dict)  # by `section.key`

    def then(self, config: str | Path | None, overrides: Overrides | None, settings: Config) -> "Origin":
        """The origin of `settings`, which `load_config` made from `config` and `overrides` over this one's."""
        start = self
        named = list(overrides or {})
        if config in shipped_names(SHIPPED):
            start = Origin(str(config))
        elif config is not None:
            _, sections = read_named_yaml(config, SHIPPED, "preset")
            if (base := sections.pop("base", None)) is not None:
                start = Origin(base)
            named = [*flatten(sections), *named]
        values = flatten(settings.as_json())
        return Origin(start.preset, start.changes | {name: values[name] for name in named})

    def with_current_grids(self, stored: Config) -> Config:
        """`stored`, with the methods' settings as the preset now has them, but for the user's own changes."""
        current = flatten(load_config(self.preset).as_json()) | self.changes
        return stored.updated(
            {name: value for name, value in current.items() if name.split(".")[0] in _FITTING_SECTIONS}
        )
