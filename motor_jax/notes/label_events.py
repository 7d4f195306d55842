"""A classifier's labels as events, each at the time when its note was written."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from motor_jax.messages import MotorError
from motor_jax.notes.events import write_events
from motor_jax.notes.reading.table import Notes
from motor_jax.parallel.journal import Work
from motor_jax.records.dataset import Dataset

NOTE = "CLINICAL_NOTE"  # else only a subject with a label would seem to be under observation


class LabelEvents:
    def __init__(self, notes: Notes, dataset: Dataset, labels: Sequence[str], prefix: str) -> None:
        self._source = Path(str(notes.source))
        self._dataset = dataset
        self._prefix = prefix
        self._descriptions = {prefix + label: f"{label}, by a classifier of notes" for label in labels}
        if len(
            taken := dataset.ontology.codes.filter(dataset.ontology.codes.is_in(list(self._descriptions)))
        ):
            raise MotorError(f"{dataset.name}: already has {taken[0]}. Give another --prefix.")
        rows = notes.table.with_columns(dataset.zone.of_rows(notes.source, notes.table["time"]))
        dated = rows.drop_nulls("time")  # as a static fact, a label would be known from birth
        known = dated.filter(pl.col("subject_id").is_in(pl.Series(dataset.subject_ids).implode()))
        self._notes = known.select("note_id", "subject_id", "time")
        self._fates = Counter(
            {
                "rows": len(rows),
                "dropped: no time": len(rows) - len(dated),
                "dropped: the data lacks the subject": len(dated) - len(known),
                "read": len(known),
            }
        )
        if known.is_empty():
            raise MotorError(
                f"{notes.source}: no note has both a time and a subject of {dataset.name}. Spell ids alike in both."
            )
        self._given: list[pl.DataFrame] = []

    def add(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Keeps the labels that were given, and passes the predictions on."""
        self._given.append(predictions.filter("predicted").select("note_id", "label"))
        return predictions

    def write(self, work: Work, folder: Path) -> None:
        given = pl.concat(self._given).join(self._notes, "note_id")
        events = pl.concat(
            [
                given.select("subject_id", "time", code=self._prefix + pl.col("label")),
                self._notes.select("subject_id", "time", code=pl.lit(NOTE)),
            ]
        )
        account = {self._source.name: self._fates, "Labels": Counter(given["label"].sort())}
        descriptions = self._descriptions | {NOTE: "A clinical note"}
        write_events(
            self._source, events, descriptions, self._dataset, account, self._dataset.zone.name, work, folder
        )
