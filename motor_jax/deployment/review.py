"""What an export may hold of the data's own words and values."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.io import tables
from motor_jax.io.disclosure import without_few
from motor_jax.io.outputs import PathLike
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.reader import Reader
from motor_jax.methods.features.states import States
from motor_jax.methods.fitted import Choice, Model
from motor_jax.records.guard import Guard
from motor_jax.records.maps import NO_MAP
from motor_jax.runs.run import Run

_LEFT_OUT = "\0left out "  # and the token's number. No event's text is that
_IS_LEFT_OUT = pl.col("text").str.starts_with(_LEFT_OUT).fill_null(False)


def words_of(source: Run | Model) -> pl.DataFrame:
    """All the words from the data: text values first, then codes, each with its description."""
    run = source if isinstance(source, Run) else source.run
    readers = [source] if isinstance(source, Run) else source.readers
    parts = [part for reader in readers for part in _words_of_vocabulary(reader.vocabulary)]
    described = [pl.DataFrame(schema={"code": pl.String, "description": pl.String})]
    if run is not None:
        tasks = run.catalogue.tasks
        parts.append(tasks.filter(run.catalogue.names_tasks).select("code", "subjects"))
        described += [run.catalogue.descriptions, tasks.select("code", "description").drop_nulls()]
    if isinstance(source, Model):
        covered = source.facts["definition"].get("covered") or {}
        parts.append(pl.DataFrame({"code": [*covered, *source.moments.codes]}, {"code": pl.String}))
        described.append(pl.DataFrame(list(covered.items()), described[0].schema, orient="row"))
    return (
        pl.concat(parts, how="diagonal_relaxed")
        .group_by("code", "text")
        .max()
        .join(pl.concat(described).unique("code", keep="first"), "code", "left")
        .sort(pl.col("text").is_null(), "code", "text")
    )


def _words_of_vocabulary(vocabulary: Vocabulary) -> list[pl.DataFrame]:
    links = vocabulary.links
    return [
        vocabulary.table.drop_nulls("code").filter(~_IS_LEFT_OUT).select("code", "text", "subjects"),
        vocabulary.known,
        pl.concat([links["code"], links["parent"], vocabulary.timed_codes]).to_frame("code"),
    ]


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


def shared_run(run: Run, approved: pl.DataFrame) -> Run:
    """Without its unapproved texts, its bins of few subjects, its small counts and the marks of its subjects."""
    vocabulary = _without_texts(run.vocabulary, approved)
    is_bin = pl.col("at_least").is_not_null()
    is_thin = is_bin & (pl.col("subjects") < run.config.corpus.min_subjects * is_bin.sum().over("code"))
    table = vocabulary.table.with_columns(
        pl.when(is_thin).then(np.inf).otherwise(edge).cast(pl.Float32).alias(edge)
        for edge in ("at_least", "below")
    )
    counts = {title: without_few(block) for title, block in run.manifest["counts"].items()}
    catalogue = replace(run.catalogue, vocabulary=replace(vocabulary, table=table))
    return replace(run, catalogue=catalogue, manifest=run.manifest | {"counts": counts}, guard=Guard())


def shared_model(model: Model, approved: pl.DataFrame) -> Model:
    """The same, and without what only a report needs: the descriptions of its predictors, and of rare outcome codes."""

    def shared(reader: Reader) -> Reader:
        if isinstance(reader, States):
            return States(shared_run(reader.run, approved))
        assert isinstance(reader, Columns)
        return replace(reader, vocabulary=_without_texts(reader.vocabulary, approved))

    definition = dict(model.facts["definition"])
    if "covered" in definition:
        named = [pattern.rstrip("*") for pattern in definition["codes"]]
        definition["covered"] = {
            code: words for code, words in definition["covered"].items() if code in named
        }
    competing = model.facts["competing"]
    facts = model.facts | {
        "definition": definition,
        "predictors": None,
        "chosen": _without_errors(model.chosen),
        "tried": list(map(_without_errors, model.tried)),
        "competing": competing and Choice(chosen=_without_errors(competing["chosen"]), tried=[]),
    }
    return replace(model.with_readers(map(shared, model.readers)), facts=facts, guard=Guard())


def _without_errors(fit: dict[str, Any]) -> dict[str, Any]:
    """A failed member's message can name a path or a subject."""
    return {name: "one or more" if name == "failed" else value for name, value in fit.items()}


def _without_texts(vocabulary: Vocabulary, approved: pl.DataFrame) -> Vocabulary:
    """Tokens keep their places, and so their weights. An event whose token is left out gets that of its code alone."""
    text = pl.col("text")
    is_approved = pl.struct("code", "text").is_in(approved.to_struct().implode())
    table = vocabulary.table.with_columns(
        text=pl.when(text.is_null() | is_approved)
        .then(text)
        .otherwise(pl.lit(_LEFT_OUT) + pl.row_index().cast(pl.String))
    )
    return replace(vocabulary, table=table, code_map=NO_MAP)
