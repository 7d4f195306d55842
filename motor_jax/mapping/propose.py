"""`map`: a known code for each unknown one, in a table for a person to review."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides
from motor_jax.corpus.catalogue import tokenizer_for
from motor_jax.corpus.femr import FemrVocabulary
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike, optional_file
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.mapping.crosswalk import by_crosswalk, read_crosswalk
from motor_jax.mapping.descriptions import by_description
from motor_jax.mapping.known import Known, Scales
from motor_jax.mapping.relatives import by_ontology, from_athena
from motor_jax.mapping.spelling import as_recorded, by_spelling, icd_readings
from motor_jax.messages import MotorError, log
from motor_jax.parallel.journal import Parts, temporary
from motor_jax.parallel.tally import Tally
from motor_jax.records import meds
from motor_jax.records.dataset import Dataset
from motor_jax.records.maps import NO_MAP
from motor_jax.records.shard import Shard
from motor_jax.records.units import UNIT_INFIX
from motor_jax.records.values import count_numbers
from motor_jax.runs.run import Run, as_run

_SURE = 0.7  # from this confidence on, no later way of matching is tried


@public
def map(
    run: Run | PathLike,
    data: TableLike,
    out: PathLike | None = None,
    *,
    crosswalks: TableLike | Sequence[TableLike] = (),
    vocabulary: PathLike | None = None,
    encoder: PathLike | None = None,
    min_confidence: float = 0.5,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Proposes a code that a run knows for each code of the data that it does not.

    It tries spelling, then the ontology, then the crosswalks, and then the similarity of descriptions.

    Parameters
    ----------
    run
        A run, or its folder.
    data
        A MEDS folder, or a table of events.
    out
        The CSV or Parquet file to write.
    crosswalks
        Files or tables with `code` and `to_code`, or with two editions of ICD, such as `icd10cm` and `icd9cm`.
    vocabulary
        A download from Athena, for its mappings and names.
    encoder
        A BERT's folder or its name on the model hub, or `words` for none. By default all-MiniLM-L6-v2, if the
        `notes` extra is installed.
    min_confidence
        Below this, a match is only a `suggestion`.
    overrides
        Records settings for another site's export.
    table_format
        How to read a crosswalk in CSV or Excel that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        A row for each unknown `code`, the commonest first. Its `to_code` is null if it is left unmapped.

    Examples
    --------
    >>> motor_jax.map("run", "DATA", "map.csv", crosswalks=["gems.csv"])
    """
    if not 0 <= min_confidence <= 1:
        raise MotorError(f"--min-confidence must be from 0 to 1, not {min_confidence}.")
    crosswalks = crosswalks if isinstance(crosswalks, list | tuple) else [crosswalks]
    with (
        optional_file(out, overwrite, [run, data, vocabulary, *crosswalks]) as scratch,
        temporary(None) as work,
    ):
        sources = [tables.source_of(given, "crosswalk") for given in crosswalks]
        pairs = [read_crosswalk(source, table_format or PLAIN) for source in sources]
        run = as_run(run, overrides)
        known = Known(run.catalogue)
        learnt = run.vocabulary.learnt._replace(code_map=NO_MAP)
        dataset = Dataset(data, run.config.records, learnt, work, follows_up=False)
        codes, numbers = _unknown_codes(dataset, known)
        listed = [meds.read_codes(dataset.path)]
        if vocabulary is not None:
            listed.append(from_athena(vocabulary, pl.concat([codes["code"], known.codes["code"]]), work))
        metadata = pl.concat(listed, how="diagonal_relaxed")
        described = metadata.select("code", "description").drop_nulls().unique("code", keep="first")
        codes = codes.join(described, "code", "left", maintain_order="left")
        known = Known(run.catalogue, described)
        links = metadata.select("code", parent="parent_codes").explode("parent").drop_nulls()
        scales = Scales(run.vocabulary, run.config.corpus.value_bins, numbers, dataset.units.usual)
        matches = _matches(codes, links, pairs, known, encoder)
        table = _reviewable(codes, matches, known, scales, min_confidence)
        if scratch is not None:
            tables.write_table(table, scratch)
    _log_summary(table)
    return table.to_arrow()


def _unknown_codes(dataset: Dataset, known: Known) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each `code` with its `share_of_events`, the commonest first, and the counts of their values."""
    codes = dataset.ontology.codes
    is_unknown = ~codes.is_in(known.codes["code"].implode()).to_numpy()
    events = np.zeros(len(codes), np.int64)
    numbers = Tally(["code", "number"], pl.col("count").sum())
    for parts in dataset.map("Counting codes", partial(_count, is_unknown)):
        events += parts["events"]
        numbers.add(parts["numbers"])
    shares = events / max(events.sum(), 1)
    table = pl.DataFrame({"code": codes.str.split(UNIT_INFIX).list.first(), "share_of_events": shares})
    table = table.group_by("code").sum().filter(pl.col("share_of_events") > 0)
    table = table.join(known.codes, "code", "anti")
    if isinstance(vocabulary := known.catalogue.vocabulary, FemrVocabulary):
        # It reads a code as all its ancestors, so to map it to one would lose the others.
        read = codes.filter(tokenizer_for(vocabulary, dataset).known_codes)
        table = table.filter(~pl.col("code").is_in(read.implode()))
    counted = numbers.total()
    return table.sort(-pl.col("share_of_events"), "code"), counted.with_columns(codes.gather(counted["code"]))


def _count(is_unknown: np.ndarray, shard: Shard) -> Parts:
    events = shard.history
    return {
        "events": np.bincount(events.code, minlength=len(is_unknown)),
        "numbers": count_numbers(events.where(is_unknown[events.code] & ~np.isnan(events.number))),
    }


def _matches(
    codes: pl.DataFrame,
    links: pl.DataFrame,
    pairs: Sequence[pl.DataFrame],
    known: Known,
    encoder: PathLike | None,
) -> pl.DataFrame:
    """For each code that has any: the first match that is sure, or else the surest."""

    def surest(matches: pl.DataFrame) -> pl.DataFrame:
        ranked = matches.join(known.codes, left_on="to_code", right_on="code", maintain_order="left")
        ranked = ranked.sort(-pl.col("confidence"), -pl.col("subjects"), "to_code")
        return ranked.unique("code", keep="first").select(matches.columns)

    readings = icd_readings(codes["code"])
    found = [by_spelling(codes["code"], readings, known), by_ontology(codes["code"], readings, links, known)]
    if pairs:
        found.append(by_crosswalk(codes["code"], readings, pl.concat(pairs), known))
    matches = pl.concat(surest(candidates) for candidates in found)
    sure = matches.filter(pl.col("confidence") >= _SURE).unique("code", keep="first")
    described = by_description(codes.join(sure, "code", "anti", maintain_order="left"), known, encoder)
    others = surest(pl.concat([matches, described.unique("code", keep="first")]))
    recorded = dict(as_recorded(known).rows())
    best = pl.concat([sure, others]).unique("code", keep="first")
    return best.with_columns(pl.col("to_code").replace(recorded))


def _reviewable(
    codes: pl.DataFrame, matches: pl.DataFrame, known: Known, scales: Scales, min_confidence: float
) -> pl.DataFrame:
    objections = pl.Series(
        [scales.objection(*pair) for pair in matches["code", "to_code"].rows()], dtype=pl.String
    )
    doubt = pl.when(pl.col("confidence") < min_confidence).then(pl.lit("the match is doubtful"))
    matches = matches.with_columns(note=pl.coalesce(doubt, objections)).join(
        known.codes.select(to_code="code", to_description="description"), "to_code"
    )
    is_taken = pl.col("note").is_null()
    return codes.join(matches, "code", "left", maintain_order="left").select(
        "code",
        pl.when(is_taken).then("to_code"),
        "description",
        "to_description",
        "method",
        pl.col("confidence").round(2),
        pl.col("share_of_events").round_sig_figs(3),
        suggestion=pl.when(~is_taken).then("to_code"),
        note=pl.when(pl.col("method").is_null()).then(pl.lit("nothing matches")).otherwise("note"),
    )


def _log_summary(table: pl.DataFrame) -> None:
    if table.is_empty():
        log.info("The run knows every code of the data.")
        return
    fate = pl.when(pl.col("note").is_null()).then("mapped by " + pl.col("method"))
    reason = pl.col("note").str.replace(r"^its values.*", "the values are on another scale")
    fates = table.group_by(fate=fate.otherwise("unmapped: " + reason)).agg(
        pl.len(), pl.col("share_of_events").sum()
    )
    lines = [f"{codes:>8,} {share:>7.1%}  {fate}" for fate, codes, share in fates.sort("fate").rows()]
    next_step = "Review the table: correct a to_code, or empty it. Then give it as --map."
    log.info("\n".join(["   codes  events", *lines, next_step]))
