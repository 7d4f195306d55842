"""The labels file."""

import copy
import datetime
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.schema import Config, RecordsConfig, stored_config
from motor_jax.io import tables
from motor_jax.io.migrations import format_version, migrate, stored_version
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.limits import MOST_TIMES_PER_SUBJECT
from motor_jax.messages import MotorError, reading
from motor_jax.predictions.curves import KEYS, BinaryPredictions, Predicted
from motor_jax.predictions.file import SPLIT
from motor_jax.records.clock import end_of_day
from motor_jax.records.cutoff import as_date
from motor_jax.records.dataset import Dataset
from motor_jax.records.groups import GROUP
from motor_jax.records.splits import as_split

SOURCE_ID = "source_id"
BOOLEAN = "boolean_value"
_MADE_WITH = "made_with"
_DEFINING = (
    *("codes", "values", "mapped", "description", "covered", "includes_death"),
    *("recurs", "confirm_within_days", "competing", "requires", "excludes", "criteria"),
)
_OUTCOME = ["days", "observed"]
_PARSERS: dict[str, tables.Parser] = {
    "subject_id": tables.as_source_id,
    "prediction_time": tables.as_moment,
    "days": tables.as_duration,
    "observed": tables.as_boolean,
    "competing": tables.as_boolean,
    "weight": tables.as_number,
    BOOLEAN: tables.as_boolean,
    _MADE_WITH: tables.as_text,
    SPLIT: as_split,
    GROUP: tables.as_id,
}
_EHRSHOT: dict[str, tables.Parser] = {"patient_id": tables.as_source_id, "value": tables.as_text}


@dataclass(frozen=True)
class Labels:
    """Checked rows of a labels file, and the metadata that `label` stored with them, if it made them."""

    path: tables.Source
    table: pl.DataFrame
    facts: dict[str, Any]
    moments: pl.Series | None = None  # the prediction times as `tables.as_moment` read them
    local_times: np.ndarray | None = None  # the same on a data set's clock
    all_at_midnight: bool = False  # of a file from elsewhere

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(
            self,
            table=self.table[rows],
            moments=None if self.moments is None else self.moments.gather(rows),
            local_times=None if self.local_times is None else self.local_times[rows],
        )

    def on_clock_of(self, dataset: Dataset) -> "Labels":
        """With `times` in the data's zone. A date alone is the end of that day, as it is for an event.

        Most tools store a date as its midnight. So a column of nothing but midnights holds dates, unless the data's
        own times are real: a midnight is then a moment, and the end of its day would show 24 hours of the future.
        """
        if self.moments is None:
            return self
        are_dates = dataset.config.date_alone == "end_of_day" or not dataset.has_times_of_day
        if self.all_at_midnight and are_dates:
            moments = _with_field(self.moments, is_date=pl.lit(True))
            return replace(self, moments=moments, all_at_midnight=False).on_clock_of(dataset)
        times = dataset.zone.of_rows(self.path, self.moments).cast(pl.Int64).to_numpy()
        if dataset.config.date_alone != "start_of_day":
            times = np.where(self.is_date_alone, end_of_day(times), times)
        return replace(self, local_times=times)

    @property
    def is_date_alone(self) -> np.ndarray:
        if self.moments is None:
            return np.zeros(len(self), bool)
        return self.moments.struct["is_date"].to_numpy()

    @property
    def task(self) -> str:
        return self.facts.get("task", self.path.stem)

    @property
    def definition(self) -> dict[str, Any]:
        """The outcome and the rules for prediction times, if `label` made these."""
        if "codes" not in self.facts:
            return {}
        outcome = {key: self.facts[key] for key in _DEFINING if key in self.facts}
        return outcome | {"labels": self.facts["config"]["labels"]}

    @property
    def until(self) -> datetime.date | None:
        """The last day that `label` saw."""
        return as_date(self.facts.get("until"))

    @property
    def gap_days(self) -> float:
        """After each prediction time, in which no row has the outcome or is censored."""
        return _gap_days(self.facts)

    @property
    def horizon_days(self) -> float | None:
        """After which no row is followed."""
        return self.facts.get("config", {}).get("labels", {}).get("horizon_days")

    @property
    def has_outcomes(self) -> bool:
        return self.is_binary or set(_OUTCOME) <= set(self.table.columns)

    @property
    def is_binary(self) -> bool:
        return BOOLEAN in self.table and not set(_OUTCOME) <= set(self.table.columns)

    @property
    def keys(self) -> pl.DataFrame:
        """What names each row in an output: with the id as the file spelt it, if that was text."""
        return self.table.select(name for name in (*KEYS, SOURCE_ID) if name in self.table)

    @property
    def subject_ids(self) -> np.ndarray:
        return self.table["subject_id"].to_numpy()

    @property
    def times(self) -> np.ndarray:
        if self.local_times is not None:
            return self.local_times
        return self.table["prediction_time"].cast(pl.Int64).to_numpy()

    @property
    def days(self) -> np.ndarray:
        return self.table["days"].to_numpy()

    @property
    def observed(self) -> np.ndarray:
        return self.table[BOOLEAN if self.is_binary else "observed"].to_numpy()

    @property
    def competing(self) -> np.ndarray | None:
        has_competing = "competing" in self.table and not self.is_binary
        return self.table["competing"].to_numpy() if has_competing else None

    @property
    def weight(self) -> np.ndarray:
        return self.table["weight"].to_numpy() if "weight" in self.table.columns else np.ones(len(self))

    @property
    def group_ids(self) -> np.ndarray:
        """What is independent, and so is resampled: each row's group if there are groups, or else its subject."""
        return self.table[GROUP if GROUP in self.table else "subject_id"].to_numpy()

    def with_groups_of(self, dataset: Dataset) -> "Labels":
        if dataset.group_ids is None:
            return self
        groups = pl.Series(GROUP, dataset.group_ids[dataset.find(self.subject_ids, self.path)])
        return replace(self, table=self.table.with_columns(groups))

    def subjects_among(self, rows: np.ndarray | slice = slice(None)) -> int:
        return len(np.unique(self.subject_ids[rows]))

    @cached_property
    def cases(self) -> int:
        """The subjects with the outcome. Many rows can share one event, so a count of rows would say little."""
        return self.subjects_among(self.observed)

    @cached_property
    def effective_rows(self) -> float:
        """How many independent rows of equal weight would say as much: Kish's formula, over subjects."""
        by_subject = np.bincount(np.unique(self.subject_ids, return_inverse=True)[1], self.weight)
        return float(by_subject.sum() ** 2 / (by_subject @ by_subject))

    @property
    def outcomes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.days, self.observed, self.weight

    def from_end_of_gap(self) -> "Labels":
        """With `days` counted from there. The gap is no time at risk: whoever had the outcome in it is left out."""
        if self.is_binary or not self.gap_days:
            return self
        return replace(self, table=self.table.with_columns(pl.col("days") - self.gap_days))

    def with_weight(self, weight: np.ndarray) -> "Labels":
        return replace(self, table=self.table.with_columns(weight=weight))

    def of_competing(self) -> "Labels":
        """The labels of the competing event, which the outcome censors."""
        return replace(self, table=self.table.with_columns(observed="competing", competing="observed"))

    def loss(self, predicted: Predicted) -> float:
        if isinstance(predicted, BinaryPredictions):
            return predicted.loss(self.observed, self.weight)
        return predicted.loss(*self.outcomes)


def read_labels(
    labels: tables.TableLike,
    need_outcomes: bool = True,
    form: TableFormat | None = None,
    groups: Sequence[str] = (),
) -> Labels:
    """Each of the columns `groups` that the file has is kept as text, under the name `group_column` gives."""
    path = tables.source_of(labels, "labels")
    needed = KEYS + _OUTCOME if need_outcomes else KEYS
    remedy = f"Give a table with {', '.join(needed)}, as `motor label` writes."
    extras = [tables.plain_name(name) for name in groups]
    parsers = dict.fromkeys(extras, tables.as_text) | _EHRSHOT | _PARSERS
    table = _in_our_names(path, tables.read_table(path, KEYS[1:], parsers, remedy, form or PLAIN))
    tables.require_columns(path, table.columns, KEYS, remedy)
    if table.is_empty():
        raise MotorError(f"{path}: has no rows. {remedy}")
    grouped = [table[name].cast(pl.String).alias(group_column(name)) for name in set(extras) if name in table]
    metadata = _metadata(path, table)
    moments = table["prediction_time"]
    if metadata.get("times_in_utc"):
        moments = _with_field(moments, zone=pl.lit("UTC"))
    clock = moments.struct["clock"]
    all_at_midnight = "config" not in metadata and (clock == clock.dt.truncate("1d")).all()
    table = table.drop(_MADE_WITH, strict=False).with_columns(prediction_time=moments.struct["time"])
    table = table.select(c for c in table if c.name in KEYS or (c.name in _PARSERS and c.count()))
    if need_outcomes and BOOLEAN not in table:
        tables.require_columns(path, table.columns, _OUTCOME, f"{remedy} Yes/no labels need {BOOLEAN}.")
    names = table["subject_id"].alias(SOURCE_ID)
    table = table.with_columns(subject_id=tables.as_id(names, PLAIN))

    def refuse(bad: pl.Series, what: str, remedy: str) -> None:
        if len(rows := bad.arg_true()):
            first = ", ".join(f"subject {names[row]} in row {row + 1}" for row in rows[:3])
            raise MotorError(f"{path}: {len(rows):,} rows have {what} (first: {first}). {remedy}")

    for column in table.drop(SPLIT, strict=False):
        refuse(column.is_null(), f"no {column.name}", "Fill it in, or remove them.")
    for name, remedy in [
        ("days", "The outcome must come after prediction_time."),
        ("weight", "A weight is one over the chance that the row was sampled."),
    ]:
        if name in table.columns:
            refuse(~table[name].is_finite(), f"{name} that is not finite", remedy)
            refuse(table[name] <= 0, f"{name} <= 0", remedy)
    if "days" in table and (gap_days := _gap_days(metadata)):
        refuse(table["days"] <= gap_days, f"days within their gap of {gap_days:g}", "Label them again.")
    refuse(table.select(KEYS).is_duplicated(), "the same subject_id and prediction_time", "Keep one of each.")
    is_past_limit = table.select(pl.len().over("subject_id") > MOST_TIMES_PER_SUBJECT).to_series()
    refuse(
        is_past_limit, f"a subject with over {MOST_TIMES_PER_SUBJECT:,} rows", "That is the limit: thin them."
    )
    if "observed" in table and "competing" in table:
        refuse(
            table["observed"] & table["competing"], "both observed and competing", "Only one can come first."
        )
    if (table["subject_id"].cast(pl.String) != names).any():
        table = table.with_columns(names)
    return Labels(path, table.with_columns(grouped), metadata, moments, all_at_midnight=all_at_midnight)


def _gap_days(metadata: dict[str, Any]) -> float:
    return metadata.get("config", {}).get("labels", {}).get("gap_days", 0.0)


def _in_our_names(path: tables.Source, table: pl.DataFrame) -> pl.DataFrame:
    """EHRSHOT has patient_id, and its yes/no outcome in value."""
    if "subject_id" in table or "patient_id" not in table:
        return table
    if "value" in table and not {BOOLEAN, *_OUTCOME} & set(table.columns):
        answers = tables.parse_column(path, table["value"], tables.as_boolean)
        table = table.with_columns(answers.alias(BOOLEAN))
    return table.rename({"patient_id": "subject_id"})


def _metadata(path: tables.Source, table: pl.DataFrame) -> dict[str, Any]:
    metadata = copy.deepcopy(tables.stored_facts(path))
    if _MADE_WITH in table and len(made := table[_MADE_WITH].drop_nulls().unique()):
        remedy = f"Leave its column {_MADE_WITH} as `motor label` wrote it, the same in every row."
        with reading(path, remedy):
            metadata |= json.loads(made.item())
    if "config" in metadata:
        if stored_version(metadata) > format_version("labels"):
            raise MotorError(f"{path}: was made by a later version. Upgrade motor-jax.")
        migrate("labels", metadata)
    return metadata


def _with_field(moments: pl.Series, **fields: pl.Expr) -> pl.Series:
    return moments.struct.unnest().with_columns(**fields).to_struct(moments.name)


def write_labels(table: pl.DataFrame, path: Path, metadata: dict[str, Any]) -> None:
    """CSV has no place for metadata, so what guards against wrong risks goes into a column, if any of it is set."""
    usual = Config().as_json()["records"]
    records = {key: value for key, value in metadata["config"]["records"].items() if value != usual[key]}
    gap = {"labels": {"gap_days": days}} if (days := metadata["config"]["labels"]["gap_days"]) else {}
    if tables.is_text_name(path) and (records or gap or metadata["until"]):
        made = {key: metadata[key] for key in ("format_version", "until")}
        made["config"] = {"records": records} | gap
        table = table.with_columns(pl.lit(json.dumps(made)).alias(_MADE_WITH))
    tables.write_table(table, path, metadata)


def one_moment(subject: int | str, time: datetime.date | str, option: str = "--time") -> Labels:
    """A subject and a prediction time, read as a row of a labels file would be."""
    try:
        moment = datetime.datetime.fromisoformat(str(time))
    except ValueError as error:
        raise MotorError(
            f"{option} {time}: is not a time. Write it like 2020-03-15 or '2020-03-15 18:00'."
        ) from error
    table = pl.DataFrame({"subject_id": [str(subject)], "prediction_time": [moment.isoformat()]})
    labels = read_labels(table, need_outcomes=False)
    assert labels.moments is not None
    moments = _with_field(labels.moments, is_date=pl.lit(":" not in str(time)))
    return replace(labels, path=tables.InMemory("subject", table, {}), moments=moments, all_at_midnight=False)


def group_column(name: str) -> str:
    return f"group {tables.plain_name(name)}"


def records_config_of(labels: Labels, default: RecordsConfig | None = None) -> RecordsConfig:
    """The settings that `label` read the records with, if it made these."""
    if "config" not in labels.facts:
        return default or RecordsConfig()
    return stored_config(labels.facts["config"], labels.path).records


def require_same_corrections(labels: Labels, config: RecordsConfig) -> None:
    """Refuses labels whose event times were corrected otherwise: a model could then see its outcome."""
    if (used := records_config_of(labels, config)) == config:
        return
    differences = Config(records=used).differences(Config(records=config), "records")
    for name, (theirs, ours) in differences.items():
        if not name.startswith(("records.follow_up", "records.date_alone")):
            raise MotorError(
                f"{labels.path}: was made with {name}={theirs}, but the model reads records with {ours}, so "
                "the two disagree on when events happened. Use the same records settings for both."
            )
