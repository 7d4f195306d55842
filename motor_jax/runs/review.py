"""What an export may hold of the data's own words and values."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.corpus.catalogue import Catalogue
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike

_LEFT_OUT = "\0left out "  # and the token's number. No event's text is that


def words_of(catalogue: Catalogue) -> pl.DataFrame:
    """All the words from the data: text values first, then codes, each with its description."""
    table = catalogue.vocabulary.table
    links = catalogue.vocabulary.links
    parts = [
        table.drop_nulls("code").filter(~_is_left_out()).select("code", "text", "subjects"),
        catalogue.vocabulary.known,
        catalogue.tasks.filter(catalogue.names_tasks).select("code", "subjects"),
        pl.concat([links["code"], links["parent"], catalogue.vocabulary.timed_codes]).to_frame("code"),
    ]
    described = pl.concat(
        [catalogue.descriptions, catalogue.tasks.select("code", "description").drop_nulls()]
    )
    return (
        pl.concat(parts, how="diagonal_relaxed")
        .group_by("code", "text")
        .max()
        .join(described.unique("code", keep="first"), "code", "left")
        .sort(pl.col("text").is_null(), "code", "text")
    )


def read_approved(path: PathLike | None) -> pl.DataFrame:
    """The code and text of each row that says yes."""
    if path is None:
        return pl.DataFrame(schema={"code": pl.String, "text": pl.String})
    parsers = {"code": tables.as_text, "text": tables.as_text, "approved": tables.as_boolean}
    remedy = "Give the list that `motor export` wrote, with yes in the column approved for each text to keep."
    rows = (
        tables.read_table(Path(path), list(parsers), parsers, remedy)
        .filter("approved")
        .select("code", "text")
    )
    return pl.concat([rows, rows.select(pl.all().str.strip_prefix("'"))])  # a quote keeps a formula as text


def for_sharing(catalogue: Catalogue, approved: pl.DataFrame, min_subjects: int) -> Catalogue:
    """Tokens keep their places, and so their weights. An event whose token is left out gets that of its code alone."""
    text = pl.col("text")
    is_bin = pl.col("at_least").is_not_null()
    is_approved = pl.struct("code", "text").is_in(approved.to_struct().implode())
    is_thin = is_bin & (pl.col("subjects") < min_subjects * is_bin.sum().over("code"))
    table = catalogue.vocabulary.table.with_columns(
        *(
            pl.when(is_thin).then(np.inf).otherwise(edge).cast(pl.Float32).alias(edge)
            for edge in ("at_least", "below")
        ),
        text=pl.when(text.is_null() | is_approved)
        .then(text)
        .otherwise(pl.lit(_LEFT_OUT) + pl.row_index().cast(pl.String)),
    )
    return replace(catalogue, vocabulary=replace(catalogue.vocabulary, table=table))


def _is_left_out() -> pl.Expr:
    return pl.col("text").str.starts_with(_LEFT_OUT).fill_null(False)
