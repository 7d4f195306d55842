"""The codes that a run knows, the scales of their values, and what each way of matching gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.predictions.curves import weighted_quantile
from motor_jax.records.icd import with_spelt_parents
from motor_jax.records.ontology import Ontology

# A candidate for a code. `method` says how it was found.
MATCHES = pl.Schema({"code": pl.String, "to_code": pl.String, "method": pl.String, "confidence": pl.Float64})

_LEAST_VALUES = 10


@dataclass(frozen=True)
class Known:
    catalogue: Catalogue
    descriptions: pl.DataFrame | None = None  # from elsewhere, for codes that the run has none of

    @cached_property
    def codes(self) -> pl.DataFrame:
        """`code`, training `subjects` and `description`, the commonest first."""
        tables = [self.catalogue.descriptions, self.catalogue.tasks.select("code", "description")]
        if self.descriptions is not None:
            tables.append(self.descriptions)
        described = pl.concat(tables).drop_nulls().unique("code", keep="first")
        return self.catalogue.vocabulary.known.join(described, "code", "left", maintain_order="left")

    def nearest(self, codes: pl.Series, links: pl.DataFrame | None = None) -> pl.DataFrame:
        """For each code that has one: `to_code`, itself or its nearest known ancestor, and the `steps` there."""
        learnt = self.catalogue.vocabulary.links
        links = learnt if links is None else pl.concat([links, learnt])
        # Beside any other parents: a code that maps to a concept is still in its category.
        named = pl.concat([codes.alias("code"), links["parent"].alias("code")])
        links = pl.concat([links, with_spelt_parents(named, learnt.clear())])
        ontology = Ontology(codes, links)
        known = self.codes.filter(ontology.index(self.codes["code"]) >= 0)
        codes = codes.unique().sort()
        found = ontology.lineage[ontology.index(codes)][:, ontology.index(known["code"])].tocoo()
        to_code = known["code"].gather(found.col)
        table = pl.DataFrame({"code": codes.gather(found.row), "to_code": to_code, "steps": found.data - 1})
        # Of equally near ones the rarest, as for tokens.
        return table.sort("steps", -pl.Series(found.col)).unique("code", keep="first", maintain_order=True)


class Scales:
    """Whether a code's values are on the scale of the known code that it would become.

    `numbers` counts the values of each code of the data, and `units` has each one's usual unit.
    """

    def __init__(
        self, vocabulary: Vocabulary, most_bins: int, numbers: pl.DataFrame, units: pl.DataFrame
    ) -> None:
        edges = vocabulary.table.filter(pl.col("at_least").is_finite()).group_by("code").agg("at_least")
        self._edges = dict(edges.rows())
        self._most_bins = most_bins
        self._numbers = numbers.partition_by("code", as_dict=True)
        self._units = dict(units.rows())
        self._known_units = dict(vocabulary.units.rows())

    def objection(self, code: str, to_code: str) -> str | None:
        if (code,) not in self._numbers or to_code not in self._edges:
            return None
        unit = self._units.get(code)
        known_unit = self._known_units.get(to_code)
        if unit and known_unit:
            return None if unit == known_unit else f"its values are in {unit}, and the run's in {known_unit}"
        edges = self._edges[to_code]
        values, counts = (self._numbers[code,][name].to_numpy() for name in ("number", "count"))
        shares = np.bincount(np.searchsorted(edges, values, "right"), counts, len(edges) + 1) / counts.sum()
        # Bins were cut to hold equal shares. For each that ties took away, one of the others may hold a share more.
        fullest = (self._most_bins - len(edges)) / self._most_bins
        is_at_an_end = max(shares[0], shares[-1]) > (1 + fullest) / 2
        if is_at_an_end or (counts.sum() >= _LEAST_VALUES and shares.max() > (9 + fullest) / 10):
            median = weighted_quantile(values, counts, 0.5)
            return (
                f"its values are on another scale: their median is {median:.4g}, and the run's bins are cut from "
                f"{edges[0]:.4g} to {edges[-1]:.4g}"
            )
        return None
