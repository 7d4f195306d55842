"""`score`: the risk of everyone whom a model applies to on one day, a shard at a time."""

import datetime
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides
from motor_jax.io.outputs import PathLike, new_file
from motor_jax.io.pages.grids import Cell, as_text
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.write import write_parts
from motor_jax.labels.file import SOURCE_ID
from motor_jax.labels.membership import DEAD, UNOBSERVED, Membership
from motor_jax.labels.scan import with_settled_rules
from motor_jax.labels.screening import TrainingCoverage
from motor_jax.labels.task import read_task
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.methods.drift import DriftWatch
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.parallel.journal import temporary
from motor_jax.predictions.file import checked_horizons, predictions_table
from motor_jax.ragged import firsts
from motor_jax.records import meds
from motor_jax.records.clock import NEVER
from motor_jax.records.cutoff import DateLike, as_date
from motor_jax.records.dataset import Dataset
from motor_jax.records.maps import read_map

_USUAL_HORIZON_DAYS = 365
_MOST_STALE_DAYS = 31
_MOST_UNOBSERVED_SHARE = 0.9


@public
def score(
    model: Model | PathLike,
    data: TableLike,
    risks: PathLike,
    *,
    on: DateLike | None = None,
    horizons: float | Sequence[float] = (),
    task: PathLike | None = None,
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Writes the risks of everyone who is alive, under observation and in the model's cohort on one day.

    Parameters
    ----------
    model
        A fitted model, or its folder.
    data
        A MEDS folder, or a table of events.
    risks
        The Parquet or CSV file to write.
    on
        The day. Nothing after it is seen. By default the last of the data.
    horizons
        Days by which to give the risk. By default the task's own, or else 365.
    task
        A shipped task's name, or a task file, in place of the one that the model's labels were made with.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    overrides
        Records settings for another site's export.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        The checks of drift. Each `has_drifted` if its `shift`, from `usual` to `now`, is over its `limit`.

    Examples
    --------
    >>> motor_jax.score("probe", "DATA", "risks.csv", on="2026-03-01")["has_drifted"]
    """
    fitted = as_model(model, overrides, read_map(code_map))
    horizons = checked_horizons(None, horizons)
    fitted.require_horizons_apply(horizons)
    if task is None and not fitted.facts["definition"]:
        raise MotorError(
            "The model does not know its task, as `motor label` did not make its labels or they were kept as CSV. So "
            "it cannot tell who has already had the outcome. Give the task with --task."
        )
    date = as_date(on, "--on")
    with new_file(risks, overwrite, [model, data, task, code_map]) as scratch, temporary(None) as work:
        dataset = fitted.open_data(data, work)
        date = _checked_day(dataset, date)
        dataset = dataset.as_of(date)
        membership = _membership(fitted, dataset, task)
        if not horizons and not fitted.facts["yes_no"]:
            horizons = [membership.cohort.config.horizon_days or _USUAL_HORIZON_DAYS]
        watch = DriftWatch(fitted.profile, fitted.predictor(dataset).known_codes, dataset.ontology.codes)
        scoring = _Scoring(fitted, dataset, membership, date, watch)
        write_parts(scoring.parts(horizons), scratch, fitted.provenance(dataset) | {"on": date.isoformat()})
        TrainingCoverage(**fitted.facts["familiar"]).require_known(
            watch.known_share, "The model", dataset.name
        )
    log_counts(f"On {date}", scoring.counts)
    living = scoring.counts["subjects in the data"] - scoring.counts[DEAD]
    if scoring.counts[UNOBSERVED] > _MOST_UNOBSERVED_SHARE * living:
        log.warning(
            f"Nearly nobody is under observation on {date}. If the export ends each period at the subject's last "
            "event, end those of current patients on the day of the export."
        )
    if not scoring.counts["scored"]:
        log.warning("Nobody was scored.")
    checks = watch.checks()
    _log_drift(checks)
    return checks.to_arrow()


def _checked_day(dataset: Dataset, date: datetime.date | None) -> datetime.date:
    last = dataset.last_day
    if date is not None and (date - last).days > _MOST_STALE_DAYS:
        raise MotorError(
            f"{dataset.name}: ends on {last}, so it cannot say who is a patient on {date}, or what has happened to "
            "them since. Export it again, or give an earlier day."
        )
    if date is not None and date > last:
        log.warning(
            f"{dataset.name}: ends on {last}. The risks on {date} assume that nothing has happened since."
        )
    return date or last


def _membership(model: Model, dataset: Dataset, task: PathLike | None) -> Membership:
    if task is None:
        return Membership.of_definition(dataset, model.facts["definition"])
    outcome, settings = read_task(task, model.config)
    if outcome.codes:
        dataset.matching(outcome.codes, outcome.mapped)
    return Membership.of(dataset, with_settled_rules(dataset, outcome), settings.labels)


@dataclass(frozen=True)
class _Scoring:
    model: Model
    dataset: Dataset
    membership: Membership
    date: datetime.date
    watch: DriftWatch
    counts: Counter[str] = field(default_factory=Counter)

    def parts(self, horizons: Sequence[float]) -> Iterator[pl.DataFrame]:
        """At least one, so that a day with nobody still has its columns."""
        dataset = self.dataset
        readers = [reader.shard_reader(dataset) for reader in self.model.readers]
        needs_age = TrainingCoverage(**self.model.facts["familiar"]).needs_age
        is_first = True
        for shard in dataset.in_own_codes().shards(title="Scoring"):
            subject, time, rules = self.membership.on_day(shard, self.date, min(self.date, dataset.last_day))
            self.counts["subjects in the data"] += len(shard)
            self.counts["with no prediction time that day"] += len(shard) - int(firsts(subject).sum())
            kept = self._passing(rules | {"with no birth": (shard.birth[subject] != NEVER) | (not needs_age)})
            subject, time = subject[kept], time[kept]
            if not len(subject) and not is_first:
                continue
            is_first = False
            shard = dataset.renaming(shard)
            asked = (subject, time) if len(subject) else (np.zeros(1, int), np.zeros(1, int))
            predicted = self.model.predict_from([read(shard, *asked) for read in readers])[
                np.arange(len(subject))
            ]
            if len(subject):
                self.watch.add(shard, subject, time, predicted)
            keys = pl.DataFrame(
                {"subject_id": shard.subject_ids[subject], "prediction_time": time.astype("datetime64[us]")}
            )
            yield self._with_source_ids(
                predictions_table(keys, predicted, horizons).drop(pl.selectors.list())
            )

    def _passing(self, rules: dict[str, np.ndarray]) -> np.ndarray:
        kept = np.ones(len(next(iter(rules.values()))), bool)
        for who, passes in rules.items():
            self.counts[who] += int(np.count_nonzero(kept & ~passes))
            kept &= passes
        self.counts["scored"] += int(kept.sum())
        return kept

    def _with_source_ids(self, table: pl.DataFrame) -> pl.DataFrame:
        """The ids as the hospital spells them, if they were texts."""
        if not (path := self.dataset.path / meds.SOURCE_IDS_FILE).exists():
            return table
        named = table.lazy().join(
            pl.scan_parquet(path, glob=False), on="subject_id", how="left", maintain_order="left"
        )
        return named.with_columns(pl.coalesce(SOURCE_ID, pl.col("subject_id").cast(pl.String))).collect()


def _log_drift(checks: pl.DataFrame) -> None:
    drifted = checks.filter("has_drifted")
    if checks.is_empty():
        log.info("Drift was not checked: there are too few subjects, or the model is older than that check.")
    elif drifted.is_empty():
        log.info(f"No drift in {len(checks)} checks of codes, values and risks.")
    else:
        rows = [
            [
                Cell(own["check"]),
                *(Cell(f"{own[name]:.3g}") for name in ("usual", "now", "shift", "limit")),
                Cell(own["codes"] or ""),
            ]
            for own in drifted.to_dicts()
        ]
        heading = list(map(Cell, ["", "usual", "now", "shift", "limit", ""]))
        log.warning(
            f"The data has drifted in {len(drifted)} of {len(checks)} checks:\n{as_text([heading, *rows])}"
        )
