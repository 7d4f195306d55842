"""One pass over a data set, for the totals that `inspect` shows."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from motor_jax.corpus.tokenizer import Tokenizer
from motor_jax.inspection.faults import Faults, count_faults
from motor_jax.model.tokens import PADDING_TOKEN
from motor_jax.parallel.journal import Parts
from motor_jax.parallel.tally import Tally
from motor_jax.ragged import firsts
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard


@dataclass(frozen=True)
class Survey:
    subjects: pl.DataFrame  # events, first, last, birth, death and follow_up_end; a time is null if unknown
    # Of the history: code, description, has_parent, events and subjects. With a run: known, exact, and how many
    # events have `tokens`.
    codes: pl.DataFrame
    months: pl.DataFrame  # month and events, rising
    changes: Counter[str]  # of events
    follow_up: Counter[str]  # of subjects
    faults: list[str]

    @classmethod
    def of(cls, dataset: Dataset, tokenizer: Tokenizer | None) -> Self:
        ontology = dataset.ontology
        subjects = []
        months = Tally(["month"], pl.col("events").sum())
        totals = np.zeros((3, len(ontology)), np.int64)
        changes = Counter[str]()
        follow_up = Counter[str]()
        faults = Faults(ontology.codes)
        for parts in dataset.map("Reading", partial(_survey, len(ontology), tokenizer)):
            faults.add(parts)
            subjects.append(parts["subjects"])
            months.add(parts["months"])
            totals += parts["codes"]
            changes.update(parts["changes"])
            follow_up.update(parts["follow_up"])
        has_parent = np.bincount(ontology.child, minlength=len(ontology)) > 0
        codes = ontology.codes.to_frame().with_columns(
            has_parent=has_parent, events=totals[0], subjects=totals[1]
        )
        if tokenizer is not None:
            codes = codes.with_columns(
                known=tokenizer.known_codes, exact=tokenizer.exact_codes, tokens=totals[2]
            )
        codes = codes.filter(pl.col("events") > 0).join(meds.read_descriptions(dataset.path), "code", "left")
        by_month = months.total().sort("month")
        return cls(pl.concat(subjects), codes, by_month, changes, follow_up, list(faults.warnings()))

    @property
    def record_days(self) -> np.ndarray:
        """From the first dated event to the last."""
        return (self.subjects["last"] - self.subjects["first"]).drop_nulls().to_numpy() / DAY

    @property
    def follow_up_days(self) -> np.ndarray:
        """From the last dated event to the end of follow-up."""
        return (self.subjects["follow_up_end"] - self.subjects["last"]).drop_nulls().to_numpy() / DAY

    def events_of(self, codes: pl.Expr) -> int:
        return int(self.codes.filter(codes)["events"].sum())

    def commonest(self, count: int, min_subjects: int) -> pl.DataFrame:
        """A code that few subjects have could name one of them, and is left out."""
        shared = self.codes.filter(pl.col("subjects") >= min_subjects)
        return shared.sort("subjects", "events", "code", descending=[True, True, False]).head(count)


def _survey(codes: int, tokenizer: Tokenizer | None, shard: Shard) -> Parts:
    history = shard.history
    dated = history.dated()
    times = {
        "first": dated.first_time(len(shard)),
        "last": dated.last_time(len(shard)),
        "birth": shard.birth,
        "death": shard.death,
        "follow_up_end": shard.follow_up_end,
    }
    subjects = pl.DataFrame(times).select(pl.all().replace([ALWAYS, NEVER], None))
    pairs = np.sort(history.code.astype(np.int64) << 32 | history.subject)
    events_of_code = np.bincount(history.code, minlength=codes)
    subjects_of_code = np.bincount(pairs[firsts(pairs)] >> 32, minlength=codes)
    tokens_of_code = np.zeros(codes, np.int64)
    if tokenizer is not None:
        has_token = tokenizer.tokens(replace(shard, counts=Counter())) != PADDING_TOKEN
        tokens_of_code = np.bincount(history.code[has_token], minlength=codes)
    days = pl.Series("day", dated.time // DAY).cast(pl.Date).value_counts()
    return {
        "subjects": subjects.with_columns(events=np.bincount(history.subject, minlength=len(shard))),
        "months": days.group_by(month=pl.col("day").dt.month_start()).agg(
            events=pl.col("count").cast(pl.Int64).sum()
        ),
        "codes": np.stack([events_of_code, subjects_of_code, tokens_of_code]),
        "changes": shard.counts,
        "follow_up": shard.follow_up_counts,
        **count_faults(shard),
    }
