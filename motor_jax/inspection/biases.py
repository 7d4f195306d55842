"""What in a data set would bias a model, each with its remedy."""

import datetime
from collections.abc import Iterator

import numpy as np
import polars as pl

from motor_jax.inspection.survey import Survey
from motor_jax.records import meds
from motor_jax.records.corrections import LONG_AFTER_DEATH
from motor_jax.records.dataset import Dataset
from motor_jax.records.follow_up import INFERRED, LATE_DEATH
from motor_jax.records.splits import SPLITS, SPLITS_FILE, UNASSIGNED

_NOTABLE_SHARE = 0.01
_LATE_SHARE = 0.1
_DOMINANT_SHARE = 0.1
_DOMINANT_TIMES_MEAN = 20
_BUSY_MONTH_EVENTS = 1_000  # so that an empty month between two such is no accident
_LEAST_KNOWN_SHARE = 0.8


def biases(dataset: Dataset, survey: Survey) -> list[str]:
    return [
        *_of_follow_up(survey),
        *_of_records(survey),
        *survey.faults,
        *_of_codes(survey),
        *_of_splits(dataset),
    ]


def _of_follow_up(survey: Survey) -> Iterator[str]:
    subjects = len(survey.subjects)
    deaths = survey.subjects["death"].count()
    if (count := survey.follow_up[INFERRED]) > _NOTABLE_SHARE * subjects:
        yield (
            f"No end of follow-up is stated for {count:,} of the {subjects:,} subjects, so it is inferred from their "
            f"visits. If you know when each left, add {meds.EXIT} events."
        )
    if (count := survey.follow_up[LATE_DEATH]) > _LATE_SHARE * deaths:
        yield (
            f"{count:,} of the {deaths:,} deaths come after follow-up has ended, and count as no event: else only "
            "the dead would be followed that long. For a study of death, set "
            "records.follow_up_days_after_last_event to how long deaths are known."
        )
    if not deaths:
        yield (
            f"No subject has a {meds.DEATH}. If some died, they seem to stay at risk, which understates hazards. "
            "Name another code of death in records.death_codes."
        )
    if (count := survey.changes[LONG_AFTER_DEATH]) > _NOTABLE_SHARE * survey.events_of(pl.lit(True)):
        yield f"{count:,} events come more than a day after a death, and are dropped. Check the dates of death."


def _of_records(survey: Survey) -> Iterator[str]:
    subjects = len(survey.subjects)
    events = survey.subjects["events"].to_numpy()
    if (count := survey.subjects["birth"].null_count()) > _NOTABLE_SHARE * subjects:
        yield (
            f"{count:,} of the {subjects:,} subjects have no {meds.BIRTH}, so a model cannot know their age. "
            "Name another code of birth in records.birth_codes."
        )
    if events.max() > max(_DOMINANT_SHARE * events.sum(), _DOMINANT_TIMES_MEAN * events.mean()):
        yield (
            f"One subject has {events.max() / events.sum():.0%} of all events, and will weigh that much in "
            "pretraining. If its id stands for unknown people, remove it."
        )
    months = survey.months
    if count := int(months.filter(pl.col("month") > datetime.date.today())["events"].sum()):
        yield (
            f"{count:,} events are dated in the future. If dates were shifted for each subject, a calendar date "
            "means nothing: use no setting that names one."
        )
    following = pl.col("month").dt.offset_by("1mo")
    busy = pl.col("events") >= _BUSY_MONTH_EVENTS
    gaps = months.filter(following < pl.col("month").shift(-1), busy, busy.shift(-1)).select(following)
    if len(gaps):
        yield (
            f"The events stop in {gaps.item(0, 0):%B %Y} and start again later. If a part of the export is "
            "missing, subjects seem well throughout it."
        )


def _of_codes(survey: Survey) -> Iterator[str]:
    if not survey.codes["has_parent"].any():
        yield (
            "No code has a parent, so rare codes are dropped and a task covers only the codes that it spells out. "
            "Convert with --vocabulary, or list parent_codes in metadata/codes.parquet."
        )
    if "known" in survey.codes:
        known = survey.events_of(pl.col("known"))
        events = survey.events_of(pl.lit(True))
        if known < _LEAST_KNOWN_SHARE * events:
            yield (
                f"The run knows the codes of only {known / events:.0%} of these events, and cannot see the rest. "
                "Map the codes to the run's terminologies, or pretrain on this data."
            )


def _of_splits(dataset: Dataset) -> Iterator[str]:
    for number, split in enumerate(SPLITS):
        if not np.any(dataset.split == number):
            yield f"The {split} split has no subjects. Assign some to it in {SPLITS_FILE}."
    if count := np.count_nonzero(dataset.split == UNASSIGNED):
        yield f"{count:,} subjects are in no split, and will not be used. Add them to {SPLITS_FILE}."
