"""The codes that a run knows, and what each way of matching gives."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from motor_jax.corpus.catalogue import Catalogue
from motor_jax.records.icd import with_spelt_parents
from motor_jax.records.ontology import Ontology

# A candidate for a code. `method` says how it was found.
MATCHES = pl.Schema({"code": pl.String, "to_code": pl.String, "method": pl.String, "confidence": pl.Float64})


@dataclass(frozen=True)
class Known:
    catalogue: Catalogue
    descriptions: pl.DataFrame | None = None  # from elsewhere, for codes that the run has none of

    @cached_property
    def codes(self) -> pl.DataFrame:
        """`code`, training `subjects` and `description`, the commonest first."""
        vocabulary = self.catalogue.vocabulary
        tables = [
            self.catalogue.descriptions,
            self.catalogue.tasks.select("code", "description"),
            self.descriptions,
        ]
        described = (
            pl.concat(own for own in tables if own is not None).drop_nulls().unique("code", keep="first")
        )
        codes = vocabulary.table.filter(vocabulary.is_code).select("code", "subjects")
        return codes.join(described, "code", "left", maintain_order="left")

    def nearest(self, codes: pl.Series, links: pl.DataFrame | None = None) -> pl.DataFrame:
        """For each code that has one: `to_code`, itself or its nearest known ancestor, and the `steps` there."""
        own = self.catalogue.vocabulary.links
        links = own if links is None else pl.concat([links, own])
        # Beside any other parents: a code that maps to a concept is still in its category.
        spelt = with_spelt_parents(
            pl.concat([codes.alias("code"), links["parent"].alias("code")]), own.clear()
        )
        links = pl.concat([links, spelt])
        ontology = Ontology(codes, links)
        known = self.codes.filter(ontology.index(self.codes["code"]) >= 0)
        codes = codes.unique().sort()
        found = ontology.lineage[ontology.index(codes)][:, ontology.index(known["code"])].tocoo()
        table = pl.DataFrame(
            {
                "code": codes.gather(found.row),
                "to_code": known["code"].gather(found.col),
                "steps": found.data - 1,
            }
        )
        # Of equally near ones the rarest, as for tokens.
        return table.sort("steps", -pl.Series(found.col)).unique("code", keep="first", maintain_order=True)
