"""What a corpus takes over from a run whose pretraining is to be continued."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import polars as pl

from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config, Overrides, stored_config, with_fixed_sections
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.extension import with_map_as_parents
from motor_jax.io.outputs import read_manifest, remedy_for
from motor_jax.messages import MotorError, reading
from motor_jax.records.dataset import CodeFacts

# Where one site's data lies and ends says nothing of another's.
_OWN_FOLLOW_UP = {
    "records.time_zone": None,
    "records.follow_up_end_date": None,
    "records.follow_up_days_after_last_event": None,
}


@dataclass(frozen=True)
class Inheritance:
    path: Path
    config: Config
    origin: Origin
    catalogue: Catalogue
    withhold: list[str]

    @classmethod
    def of(cls, run: Path, code_map: pl.DataFrame) -> Self:
        manifest = read_manifest(run, "run")
        with reading(run, remedy_for("run")):
            config = stored_config(manifest["config"], run).updated(_OWN_FOLLOW_UP)
            catalogue = Catalogue.load(run)
        catalogue.vocabulary.warn_of_unknown_targets(code_map)
        catalogue = replace(catalogue, vocabulary=catalogue.vocabulary.through(code_map))
        return cls(run, config, Origin(**manifest["origin"]), catalogue, manifest["withhold"])

    def learnt(self, adds_codes: bool) -> CodeFacts:
        vocabulary = self.catalogue.vocabulary
        return with_map_as_parents(vocabulary) if adds_codes else vocabulary.learnt

    def constrain(
        self, settings: Config, overrides: Overrides, withhold: list[str], of_tasks: Mapping[str, list[str]]
    ) -> tuple[Config, list[str]]:
        """The settings and the withheld patterns. How records are read may differ from site to site."""
        if new := [
            pattern for pattern in chain(withhold, *of_tasks.values()) if pattern not in self.withhold
        ]:
            raise MotorError(
                f"{self.path}: did not withhold {new[0]}, so it may already have learnt to predict it. "
                "Leave out --withhold, or pretrain anew."
            )
        return with_fixed_sections(
            settings, self.config, ("corpus", "model"), overrides, self.path
        ), self.withhold
