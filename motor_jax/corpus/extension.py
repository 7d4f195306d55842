"""What a corpus takes over from a run whose pretraining is to be continued, and how it adds tokens to that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import lsmr

from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config, ModelConfig, Overrides, stored_config, with_fixed_sections
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.femr import FemrVocabulary
from motor_jax.corpus.onsets import ONSET, coded_as
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.io.outputs import read_manifest, remedy_for
from motor_jax.messages import MotorError, reading
from motor_jax.model.tokens import PADDING_TOKEN
from motor_jax.records.dataset import CodeMetadata
from motor_jax.records.maps import NO_MAP
from motor_jax.records.ontology import Ontology
from motor_jax.records.values import ValueRule, codes_of_rule


def with_map_as_parents(earlier: Vocabulary) -> CodeMetadata:
    """So that a mapped code can have a token of its own, and still count as its target.

    A code that is mapped to a variable of the chart stays mapped, as the chart cannot grow.
    """
    is_charted = pl.col("to_code").is_in(earlier.variables["code"].implode()).fill_null(False)
    is_settled = pl.col("code").is_in(_settled_codes(earlier))
    links = earlier.code_map.filter(~is_settled, ~is_charted).rename({"to_code": "parent"})
    code_map = earlier.code_map.join(links, "code", "anti") if len(links) < len(earlier.code_map) else NO_MAP
    return earlier.learnt._replace(links=pl.concat([earlier.links, links]), code_map=code_map)


def extended(earlier: Vocabulary, here: Vocabulary) -> Vocabulary:
    """The earlier tokens in their places and with their ancestors, and then the others of `here`."""
    is_new = ~pl.col("code").is_in(_settled_codes(earlier))
    added = here.table.drop_nulls("code").filter(is_new)
    was_unknown = ~pl.col("code").is_in(earlier.units["code"].implode())
    return replace(
        earlier,
        table=pl.concat([earlier.table, added]),
        links=pl.concat([earlier.links, here.links.filter(is_new)]).unique(maintain_order=True),
        timed_codes=pl.concat([earlier.timed_codes, here.timed_codes]).unique(maintain_order=True),
        units=pl.concat([earlier.units, here.units.filter(was_unknown)]),
        code_map=earlier.code_map.join(added, "code", "anti"),
    )


def _settled_codes(vocabulary: Vocabulary) -> pl.Series:
    """Those that have tokens, and their ancestors. A new token among them would change what the others mean."""
    return Ontology(vocabulary.table["code"].drop_nulls(), vocabulary.links).codes.implode()


def recorded(
    tasks: pl.DataFrame, ontology: Ontology, subjects: np.ndarray, measured: np.ndarray, deaths: int
) -> pl.DataFrame:
    """The tasks that the site records. For each code, `subjects` had it as a target, and `measured` with a number."""

    def is_recorded(name: str, kind: str, code: int) -> bool:
        if kind == "value":
            return bool(measured[codes_of_rule(ontology, ValueRule.named(name).pattern)].any())
        return bool(code >= 0 and subjects[code]) if kind in ("code", ONSET) else deaths > 0

    codes = ontology.index(coded_as(tasks))
    return tasks.filter(pl.Series(map(is_recorded, tasks["code"], tasks["kind"], codes), dtype=pl.Boolean))


def continues(later: Catalogue, earlier: Catalogue) -> bool:
    has_its_tasks = later.tasks["code"].is_in(earlier.tasks["code"].implode()).all() and np.array_equal(
        later.piece_starts_minutes, earlier.piece_starts_minutes
    )
    has_its_tokens = later.vocabulary.table.head(len(earlier.vocabulary)).equals(earlier.vocabulary.table)
    return has_its_tokens and (has_its_tasks or not earlier.names_tasks)


def extended_table(
    table: np.ndarray, earlier: Vocabulary, later: Vocabulary, config: ModelConfig
) -> np.ndarray:
    """The embedding table, with rows under which each new token starts as its nearest earlier one."""
    known = len(earlier)
    if len(later) == known:
        return table
    rows, weights, *_ = later.composition(config)
    places = (np.repeat(np.arange(len(later)), rows.shape[1]), rows.ravel())
    parts = sparse.csr_array((weights.ravel(), places), (len(later), len(later)))
    so_far = parts[:, :known] @ table.astype(float)
    lacking = so_far[_nearest_earlier(earlier, later)] - so_far[known:]
    added = [
        lsmr(parts[known:, known:], column, atol=1e-8, btol=1e-8, maxiter=1_000)[0] for column in lacking.T
    ]
    return np.vstack([table, np.transpose(added)]).astype(table.dtype)


def _nearest_earlier(earlier: Vocabulary, later: Vocabulary) -> np.ndarray:
    """For each new token: that of its nearest ancestor, or padding. A mapped code's bin gets its target's."""
    added = later.table[len(earlier) :]
    ontology = Ontology(added["code"], later.links)
    lineage = earlier.lineage(ontology).take(ontology.index(added["code"]))
    token = np.full(len(added), PADDING_TOKEN)
    token[lineage.lengths > 0] = lineage.items[lineage.offsets[:-1][lineage.lengths > 0]]
    low, high = pl.col("at_least"), pl.col("below")
    within = (
        pl.when(low.is_infinite()).then(high - high.abs() * 1e-6 - 1e-30).when(high.is_infinite()).then(low)
    )
    bins = (
        added.with_row_index("new")
        .with_columns(parent=earlier.table["code"].gather(token))
        .join(later.links, ["code", "parent"], "semi")
        .select("new", code="parent", number=within.otherwise((low + high) / 2))
        .join(earlier.table.with_row_index("token"), "code")
        .filter(pl.col("number").is_between(low, high, "left"))
    )
    token[bins["new"].to_numpy()] = bins["token"].to_numpy()
    return token


# Where one site's data lies and ends says nothing of another's.
_OF_ONE_SITE = {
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
            config = stored_config(manifest["config"], run).updated(_OF_ONE_SITE)
            catalogue = Catalogue.load(run)
        catalogue.vocabulary.warn_of_unknown_targets(code_map)
        catalogue = replace(catalogue, vocabulary=catalogue.vocabulary.through(code_map))
        return cls(run, config, Origin(**manifest["origin"]), catalogue, manifest["withhold"])

    def learnt(self, adds_codes: bool) -> CodeMetadata:
        vocabulary = self.catalogue.vocabulary
        if adds_codes and isinstance(vocabulary, FemrVocabulary):
            raise MotorError(
                f"{self.path}: has FEMR's vocabulary, which cannot grow. Leave out --add-codes. "
                "`motor map` finds known codes for yours."
            )
        return with_map_as_parents(vocabulary) if adds_codes else vocabulary.learnt

    def constrain(self, settings: Config, overrides: Overrides) -> Config:
        """How records are read may differ from site to site. Where the tasks are new, so may the choice of those."""
        fixed = with_fixed_sections(settings, self.config, ["model"], overrides, self.path)
        if self.catalogue.names_tasks:
            return with_fixed_sections(fixed, self.config, ["corpus"], overrides, self.path)
        return fixed

    def withheld(self, withhold: list[str], of_tasks: Mapping[str, list[str]]) -> list[str]:
        if new := [
            pattern for pattern in chain(withhold, *of_tasks.values()) if pattern not in self.withhold
        ]:
            raise MotorError(
                f"{self.path}: did not withhold {new[0]}, so it may already have learnt to predict it. "
                "Leave out --withhold, or pretrain anew."
            )
        return self.withhold
