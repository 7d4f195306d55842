"""Matches through a table of the user's, such as the General Equivalence Mappings between ICD's editions."""

import io
import re
from pathlib import Path

import polars as pl
import pyarrow as pa

from motor_jax.io import tables
from motor_jax.io.tables.form import TableFormat
from motor_jax.mapping.known import MATCHES, Known
from motor_jax.messages import MotorError, reading
from motor_jax.records.icd import EDITIONS, standard_spelling, with_spelt_parents
from motor_jax.records.ontology import Ontology

_SYSTEMS = EDITIONS | {"icd10": "ICD10CM"}
_GEM_LINE = r"^(\w{3,7})[ \t]+(\w{3,7})[ \t]+\d{5}\s*$"  # as CMS publishes them: source, target and flags
_GEM_SHAPES = {
    "icd9cm": r"^(\d{3,5}|V\d{2,4}|E\d{3,4}|NoDx)$",
    "icd10cm": r"^([A-Z]\d\w{1,5}|NoDx)$",
    "icd9pcs": r"^(\d{3,4}|NoI9|NoPCS)$",
    "icd10pcs": r"^(\w{7}|NoI9|NoPCS)$",
}
_REMEDY = "Give it a header with code and to_code, or with two editions of ICD, such as icd10cm and icd9cm."
_EACH_STEP = 0.9  # of the confidence is kept, from a code up to one that the crosswalk has


def read_crosswalk(path: tables.Source, form: TableFormat) -> pl.DataFrame:
    """`code` and `other`, both ways round."""
    parsers = dict.fromkeys(["code", "to_code", *_SYSTEMS], tables.as_text)
    is_gems = _is_gems(path, form)
    table = _read_gems(path, form) if is_gems else tables.read_table(path, [], parsers, _REMEDY, form)
    table = table.select(pl.all().str.strip_chars())
    if {"code", "to_code"} <= set(table.columns):
        columns = [
            [code and (standard_spelling(code) or code) for code in table[name]]
            for name in ("code", "to_code")
        ]
    elif len(names := [name for name in table.columns if name in _SYSTEMS]) == 2:
        columns = [_standard(path, table[name]) for name in names]
    else:
        raise MotorError(f"{path}: does not say what its columns are. {_REMEDY}")
    pairs = pl.DataFrame(columns, dict.fromkeys(["code", "other"], pl.String), orient="col").drop_nulls()
    return pl.concat([pairs, pairs.select(code="other", other="code")]).unique()


def _is_gems(path: tables.Source, form: TableFormat) -> bool:
    header, *_ = tables.headers_of(path, [], _REMEDY, form).values()
    return isinstance(path, Path) and path.is_file() and bool(re.match(_GEM_LINE, " ".join(header)))


def _read_gems(path: tables.Source, form: TableFormat) -> pl.DataFrame:
    """The file has no header, so the shapes of its codes show their editions."""
    with reading(path, _REMEDY), io.TextIOWrapper(pa.input_stream(path), form.encoding) as file:
        lines = pl.Series(file.read().removeprefix("\ufeff").splitlines())
    lines = lines.filter(lines.str.contains(r"\w"))
    codes = lines.str.extract_groups(_GEM_LINE).struct.unnest()
    for editions in [("icd9cm", "icd10cm"), ("icd9pcs", "icd10pcs")]:
        for names in (editions, editions[::-1]):
            table = codes.rename(dict(zip(codes.columns, names, strict=True)))
            if all(column.str.contains(_GEM_SHAPES[column.name]).all(ignore_nulls=False) for column in table):
                return table
    raise MotorError(
        f"{path}: starts as a GEMs file does, but not all its lines map between ICD-9 and ICD-10. {_REMEDY}"
    )


def _standard(path: tables.Source, column: pl.Series) -> list[str | None]:
    """What is no code, such as NoDx, becomes None."""
    system = _SYSTEMS[column.name]
    if system == "ICD9CM" and len(short := column.filter(column.str.contains(r"^\d{1,2}(\.|$)"))):
        raise MotorError(
            f"{path}: {column.name} has {short[0]}, so its codes have lost their leading zeros, and 0389 cannot be "
            "told from 389. Give the file as it was before a spreadsheet saved it."
        )
    return [standard_spelling(f"{system}/{code}") for code in column]


def by_crosswalk(codes: pl.Series, readings: pl.DataFrame, pairs: pl.DataFrame, known: Known) -> pl.DataFrame:
    """Each of the crosswalk's codes under a code has a vote, shared among its equivalents' nearest known codes."""
    votes = pairs.join(known.nearest(pairs["other"].alias("code")), left_on="other", right_on="code")
    votes = votes.select("code", "to_code", vote=1 / pl.len().over("code"))
    asked = pl.concat([codes.to_frame("code").with_columns(icd="code", confidence=1.0), readings]).unique()
    every = pl.concat([asked["icd"].alias("code"), pairs["code"]])
    ontology = Ontology(every, with_spelt_parents(every, known.catalogue.vocabulary.links.clear()))

    def with_ancestors(table: pl.DataFrame, column: str) -> pl.DataFrame:
        found = ontology.lineage[ontology.index(table[column])].tocoo()
        return table[found.row].with_columns(under=found.col, steps=found.data - 1)

    totals = with_ancestors(votes, "code").group_by("under", "to_code").agg(pl.col("vote").sum())
    totals = totals.with_columns(share=pl.col("vote") / pl.col("vote").sum().over("under"))
    found = with_ancestors(asked, "icd").join(totals, "under")
    found = found.filter(pl.col("steps") == pl.col("steps").min().over("code"))
    confidence = pl.col("confidence") * (0.5 + pl.col("share") / 2) * _EACH_STEP ** pl.col("steps")
    return found.with_columns(confidence, method=pl.lit("crosswalk")).select(MATCHES.names())
