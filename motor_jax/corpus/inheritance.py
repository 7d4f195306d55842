"""What a corpus takes over from a run whose pretraining is to be continued."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from motor_jax.config import Config, Overrides, keeping, stored_config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.messages import MotorError, reading
from motor_jax.outputs import read_manifest, remedy_for


@dataclass(frozen=True)
class Inheritance:
    path: Path
    config: Config
    catalogue: Catalogue
    withhold: list[str]

    @classmethod
    def of(cls, run: Path) -> Self:
        manifest = read_manifest(run, "run")
        with reading(run, remedy_for("run")):
            return cls(run, stored_config(manifest["config"], run), Catalogue.load(run), manifest["withhold"])

    def constrain(
        self, settings: Config, overrides: Overrides, withhold: list[str]
    ) -> tuple[Config, list[str]]:
        """The settings and the withheld patterns. How records are read may differ from site to site."""
        if new := [pattern for pattern in withhold if pattern not in self.withhold]:
            raise MotorError(
                f"{self.path}: did not withhold {new[0]}, so it may already have learnt to predict it. "
                "Leave out --withhold, or pretrain anew."
            )
        return keeping(settings, self.config, ("corpus", "model"), overrides, self.path), self.withhold
