"""From radiology reports to MEDS events."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import polars as pl

from motor_jax.config.arguments import public
from motor_jax.config.schema import RecordsConfig
from motor_jax.io import layouts, tables
from motor_jax.io.outputs import PathLike, new_folder, optional_file
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError, show_progress
from motor_jax.notes.events import write_events
from motor_jax.notes.radiology.mentions import Mention
from motor_jax.notes.radiology.mentions import mentions as mentions_in
from motor_jax.notes.radiology.phrases import VERDICTS, Phrases
from motor_jax.notes.reading.rows import note_batches
from motor_jax.parallel.journal import temporary
from motor_jax.records.dataset import Dataset
from motor_jax.records.zones import Zone, zone_of_moments

PREFIX = "FINDING/"
REPORT = "RADIOLOGY_REPORT"  # else only a subject with a finding would seem to be under observation

_COUNTED = {"drop": ["positive"], "keep": ["positive", "uncertain"]}
_PARSERS = {"text": tables.as_text, "time": tables.as_moment}
_REMEDY = "Give a table with subject_id, time and text, or name its columns, as with --text."


class _Read(NamedTuple):
    events: pl.DataFrame
    mentions: pl.DataFrame
    account: dict[str, Counter[str]]
    time_zone: str | None


@public
def notes_findings(
    notes: PathLike,
    out: PathLike,
    *,
    add_to: PathLike | None = None,
    uncertain: str = "drop",
    phrases: PathLike = "chest",
    mentions: PathLike | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> None:
    """Writes an event, such as FINDING/Edema, for each finding that a radiology report says is there.

    Each report also gives the event RADIOLOGY_REPORT.

    Parameters
    ----------
    notes
        The file of reports, with `time` and `text`.
    out
        The MEDS folder to write.
    add_to
        A MEDS folder whose events `out` is to hold too.
    uncertain
        `keep` if hedged findings count, or else `drop`.
    phrases
        A shipped phrase list's name, or a file.
    mentions
        A table to write, of every mention with its sentence and verdict.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Examples
    --------
    >>> motor_jax.notes_findings("reports.csv", "WITH_FINDINGS", add_to="DATA")
    """
    if uncertain not in _COUNTED:
        raise MotorError(f"--uncertain must be drop or keep, not {uncertain!r}.")
    if mentions is not None and Path(mentions).resolve().is_relative_to(Path(out).resolve()):
        raise MotorError(
            f"--mentions {mentions}: is inside {out}, which is written whole. Give a path outside it."
        )
    path = Path(notes)
    lists = Phrases.load(phrases)
    with ExitStack() as stack:
        folder = stack.enter_context(new_folder(out, overwrite, layouts.NOTE_EVENTS, [path, add_to]))
        audit = stack.enter_context(optional_file(mentions, overwrite, [path, add_to, phrases]))
        work = stack.enter_context(temporary(None))
        dataset = None if add_to is None else Dataset(add_to, RecordsConfig(), work=work)
        descriptions = {PREFIX + name: "Found in a radiology report" for name in lists.findings}
        if dataset is not None and dataset.ontology.codes.is_in(list(descriptions)).any():
            raise MotorError(f"{add_to}: already has these findings. Give the data as it was without them.")
        read = _read(path, lists, _COUNTED[uncertain], dataset, table_format or PLAIN, audit is not None)
        if audit is not None:
            tables.write_table(read.mentions, audit)
        if not read.account["Findings"]:
            counts = [item for counter in read.account.values() for item in counter.items()]
            fates = "; ".join(f"{count:,} {fate}" for fate, count in counts if count)
            raise MotorError(
                f"{path}: no finding is left to write ({fates}). Check the columns, and --phrases."
            )

        descriptions[REPORT] = "A radiology report"
        write_events(path, read.events, descriptions, dataset, read.account, read.time_zone, work, folder)


def _read(
    path: Path, lists: Phrases, counted: list[str], dataset: Dataset | None, form: TableFormat, audited: bool
) -> _Read:
    events = []
    audit = []
    rows = Counter[str]()
    verdicts = Counter(dict.fromkeys(VERDICTS, 0))
    totals = Counter[str]()
    zone = Zone()
    is_known = pl.lit(True)
    if dataset is not None:
        zone = dataset.zone
        is_known = pl.col("subject_id").is_in(pl.Series(dataset.subject_ids).implode())
    rules = {
        "dropped: no subject": pl.col("subject_id").is_not_null(),
        "dropped: no time": pl.col("time").is_not_null(),  # as a static fact, it would be known from birth
        "dropped: the data lacks the subject": is_known,
        "empty": pl.col("text").str.strip_chars() != "",
    }
    for batch in note_batches(path, list(_PARSERS), _PARSERS, _REMEDY, form):
        if "subject_id" not in batch:  # each report is then a subject
            if dataset is not None:
                raise MotorError(
                    f"{path}: has no column subject_id, which --add-to needs. Name it with --subject."
                )
            names = batch.get_column("note_id", default=batch["row"])
            batch = batch.with_columns(subject_id=names.cast(pl.String))
        if dataset is None and zone.name in (None, "UTC"):
            zone = Zone(zone_of_moments(batch["time"]) or zone.name)
        batch = batch.with_columns(zone.of_rows(path, batch["time"]))
        batch = batch.with_columns(source_id="subject_id", subject_id=tables.as_id(batch["subject_id"], form))
        rows["rows"] += len(batch)
        for fate, rule in rules.items():
            before = len(batch)
            batch = batch.filter(rule)
            rows[fate] += before - len(batch)
        rows["read"] += len(batch)
        reports = batch["row", "text"].iter_rows()
        mentions = [(row, *mention) for row, text in reports for mention in mentions_in(text, lists)]
        schema = {"row": batch["row"].dtype} | dict.fromkeys(Mention._fields, pl.String)
        found = batch.drop("text").join(
            pl.DataFrame(mentions, schema, orient="row"), "row", maintain_order="right"
        )
        kept = found.filter(pl.col("verdict").is_in(counted)).unique(["row", "finding"], maintain_order=True)
        events.append(kept.select("source_id", "subject_id", "time", code=PREFIX + pl.col("finding")))
        events.append(batch.select("source_id", "subject_id", "time", code=pl.lit(REPORT)))
        listed = found.select("row", pl.col("source_id").alias("subject_id"), "time", *Mention._fields)
        audit.append(listed if audited else listed.clear())
        verdicts.update(found["verdict"])
        totals.update(kept["finding"].sort())
        show_progress("Reports read", rows["rows"], None)
    account = {path.name: rows, "Mentions": verdicts, "Findings": totals}
    return _Read(pl.concat(events), pl.concat(audit).sort("row", maintain_order=True), account, zone.name)
