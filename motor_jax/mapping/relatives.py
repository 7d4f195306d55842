"""Matches through the ontology: a known ancestor, or a known code that maps to the same concept."""

from contextlib import closing

import polars as pl

from motor_jax.convert.athena import AthenaVocabulary, open_vocabulary
from motor_jax.io.outputs import PathLike
from motor_jax.mapping.known import MATCHES, Known
from motor_jax.parallel.journal import Work
from motor_jax.records.icd import chapters_of
from motor_jax.records.ontology import Ontology

_EACH_STEP = 0.92  # of the confidence is kept
_TO_A_CHAPTER = 7  # steps, so that any other match that is likely comes first


def from_athena(folder: PathLike, codes: pl.Series, work: Work) -> pl.DataFrame:
    """What metadata/codes.parquet would say of these codes."""
    with closing(open_vocabulary(folder)) as source:
        return AthenaVocabulary([source], work).describe(codes.unique().sort())


def by_ontology(codes: pl.Series, readings: pl.DataFrame, links: pl.DataFrame, known: Known) -> pl.DataFrame:
    as_spelt = codes.to_frame("code").with_columns(icd="code", confidence=1.0)
    above = pl.concat([as_spelt, readings.with_columns(pl.col("confidence") / pl.len().over("code"))])
    chapters = above.with_columns(
        to_code=chapters_of(above["icd"]), steps=_TO_A_CHAPTER, method=pl.lit("chapter")
    )
    chapters = chapters.join(known.codes, left_on="to_code", right_on="code", how="semi")
    above = above.join(known.nearest(above["icd"].alias("code"), links), left_on="icd", right_on="code")
    above = above.with_columns(method=pl.lit("ancestor"))
    beside = _beside(codes, links, known).with_columns(confidence=1.0, method=pl.lit("same concept"))
    found = pl.concat([above, beside, chapters], how="diagonal_relaxed")
    return found.with_columns(pl.col("confidence") * _EACH_STEP ** pl.col("steps")).select(MATCHES.names())


def _beside(codes: pl.Series, links: pl.DataFrame, known: Known) -> pl.DataFrame:
    """Up from a code to a concept, down a mapping to another terminology's code, and up to a known one."""
    links = pl.concat([links, known.catalogue.vocabulary.links])
    ontology = Ontology(pl.concat([codes, links["code"]]), links)
    mappings = ontology.sole_mappings()
    sources = mappings.join(known.nearest(mappings["code"], links), "code")
    sources = sources.join(known.codes, left_on="to_code", right_on="code")
    sources = sources.sort("steps", -pl.col("subjects"), "to_code")
    sources = sources.unique("parent", keep="first", maintain_order=True)
    found = ontology.lineage[ontology.index(codes)][:, ontology.index(sources["parent"])].tocoo()
    steps = found.data + sources["steps"].to_numpy()[found.col]
    to_code = sources["to_code"].gather(found.col)
    return pl.DataFrame({"code": codes.gather(found.row), "to_code": to_code, "steps": steps})
