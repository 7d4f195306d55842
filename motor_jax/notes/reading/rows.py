"""The rows of a table of notes as they were meant: clean text, a subject, and one row for each note."""

import html
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from motor_jax.io import tables
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import MotorError, log

SUBJECT_COLUMNS = ("subject_id", "patient_id", "person_id", "pat_id", "mrn")
_LINES = ("line", "note_line", "line_number")
_WIDTHS_OF_COLUMNS = (254, 255, 256, 512, 1_024, 2_048, 4_096, 32_767)  # beside round numbers
_TYPESET = re.compile("[\ufb00-\ufb06\u00a0\u2000-\u200a\u202f]")  # ligatures and spaces
_INVISIBLE = re.compile("[\u00ad\u200b\ufeff]")


def clean_texts(texts: pl.Series) -> pl.Series:
    """Undoes what databases, web pages and PDF files do to notes."""
    return pl.Series(texts.name, [text and _clean(text) for text in texts], pl.String)


def _clean(text: str) -> str:
    text = re.sub(r"(\\r)?\\n|\\r", "\n", text).replace("\\t", "\t")
    text = re.sub(r"&(?:amp;)*(#?\w+;)", lambda entity: html.unescape(f"&{entity[1]}"), text)
    text = _TYPESET.sub(lambda typeset: unicodedata.normalize("NFKC", typeset[0]), _INVISIBLE.sub("", text))
    return re.sub(r"\r\n?", "\n", text)


def note_batches(
    source: tables.Source,
    required: Sequence[str],
    parsers: Mapping[str, tables.Parser],
    remedy: str,
    form: TableFormat,
) -> Iterator[pl.DataFrame]:
    """Each note once, with the number of its first `row`. There is a subject_id only if the table names subjects."""
    ids: dict[str, tables.Parser] = dict.fromkeys([*SUBJECT_COLUMNS, "note_id"], tables.as_source_id)
    parsers = {**parsers, **ids, **dict.fromkeys(_LINES, tables.as_number)}
    key_parsers = ids | {required[0]: _as_nothing}
    keys = with_subject(tables.read_table(source, required[:1], key_parsers, remedy, form))
    is_part = pl.repeat(False, len(keys), eager=True)
    if "note_id" in keys:
        is_part = keys.drop(required[0]).is_duplicated() & keys["note_id"].is_not_null()
    parts = []
    before = 0
    for read in tables.read_batches(source, required, parsers, remedy, form):
        batch = with_subject(read).with_row_index("row", before + 1)
        held = is_part[before : before + len(batch)]
        before += len(batch)
        parts.append(batch.filter(held))
        yield _cleaned(batch.filter(~held).drop(_LINES, strict=False))
    if is_part.any():
        yield _cleaned(_joined(source, pl.concat(parts, how="diagonal")))


def _cleaned(notes: pl.DataFrame) -> pl.DataFrame:
    return notes.with_columns(clean_texts(notes["text"]))


def _as_nothing(column: pl.Series, form: TableFormat) -> pl.Series:
    return column.is_null()


def with_subject(table: pl.DataFrame) -> pl.DataFrame:
    named = [name for name in SUBJECT_COLUMNS if name in table]
    return table.drop(named[1:]).rename(dict.fromkeys(named[:1], "subject_id"))


def _what_follows(parts: pl.Series) -> pl.Expr:
    """A line break, unless the part fills a database's column: it was then cut wherever it reached the end."""
    width = int(parts.str.len_chars().fill_null(0).to_numpy().max())
    if width < 200 or (width % 50 and width not in _WIDTHS_OF_COLUMNS):
        return pl.lit("\n")
    lacking = width - pl.col("text").str.len_chars()  # a space at its end is stripped
    return pl.when(lacking == 0).then(pl.lit("")).when(lacking == 1).then(pl.lit(" ")).otherwise(pl.lit("\n"))


def _joined(source: object, parts: pl.DataFrame) -> pl.DataFrame:
    """A note's rows are its parts in order, or else copies of it, as when each has one of its labels."""
    keys = [name for name in ("subject_id", "note_id") if name in parts]
    lines = [name for name in _LINES if name in parts]
    text = pl.col("text").fill_null("")
    others = parts.drop(*keys, *lines, "row", "text", "labels", strict=False)
    for name in others.columns:
        if len(differing := parts.filter(pl.col(name).drop_nulls().n_unique().over(keys) > 1)):
            raise MotorError(
                f"{source}: the rows of note {differing['note_id'][0]} differ in {name}. If they are different notes, "
                "give each its own note_id."
            )
    whole = (text + _what_follows(parts["text"])).str.join("").str.strip_suffix("\n")
    columns = [pl.col("row").min(), pl.when(text.n_unique() == 1).then(text.first()).otherwise(whole)]
    columns += [pl.col(name).drop_nulls().first() for name in others.columns]
    if "labels" in parts:
        columns.append(pl.col("labels").explode().drop_nulls().unique().sort())
    notes = parts.sort(*lines, "row").group_by(keys, maintain_order=True).agg(columns)
    log.info(f"{len(parts):,} rows share a note_id, and are joined into {len(notes):,} notes.")
    return notes.select(parts.drop(lines).columns)
