"""From a record to the hazards of a run's own tasks."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from motor_jax.config.durations import column_suffix
from motor_jax.corpus.catalogue import tokenizer_for
from motor_jax.corpus.onsets import ONSET, OnsetFinder, Onsets, onset_task_of
from motor_jax.corpus.writing import DISCHARGES, ENDING, FOLLOWED_ON
from motor_jax.inference.embed import encode
from motor_jax.io.disclosure import FEW
from motor_jax.labels.file import Labels
from motor_jax.labels.moments import UNKNOWN, Moments
from motor_jax.labels.splits import PredictionRows, Predictor
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.file import REASON, SPLIT
from motor_jax.ragged import Ragged
from motor_jax.records.dataset import Dataset
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Shard
from motor_jax.runs.run import Run

LEAST_SUBJECTS = 10
_HAZARDS_AT_ONCE = 2**22
_FEW_FOLLOWED_ON = 0.05


def as_predictor(run: Run, dataset: Dataset) -> Predictor:
    """A run with no targets at quiet moments gives the risk after the last event, however long ago that was."""
    predictor = run.predictor(dataset)
    if run.config.corpus.wait_share:
        return predictor
    remedy = "For a risk on any day, prepare with corpus.wait_share=1, as `small` does, or use `motor fit`."
    return predictor._replace(moments=Moments(UNKNOWN, after_events=True), remedy=remedy)


def is_learnt(run: Run) -> np.ndarray:
    """Marks the tasks that enough subjects had. Any other's hazard could be anything."""
    return (run.catalogue.tasks["subjects"] >= LEAST_SUBJECTS).to_numpy()


def is_listed(run: Run) -> np.ndarray:
    """Marks the tasks that users name. One on a first occurrence is a part of its code's."""
    return (run.catalogue.tasks["kind"] != ONSET).to_numpy()


def competing_tasks(run: Run, other_than: int = -1) -> list[int]:
    """Death, and where the records are stays the commonest code for a discharge, unless a stay is forecast."""
    tasks = run.catalogue.tasks
    competing = (tasks["kind"] == "death").arg_true().to_list()
    if _discharge_competes(run):
        admissions, discharges = _stay_tasks(run)
        if other_than not in admissions + discharges:
            competing += sorted(discharges, key=lambda task: -tasks["subjects"][task])[:1]
    return [task for task in competing if task != other_than]


def _discharge_competes(run: Run) -> bool:
    """If follow-up went on after discharges, the run's hazards are of events in or out of hospital."""
    counts = run.manifest["counts"].get(DISCHARGES, {})
    ending, followed_on = (
        0 if counts.get(name) == FEW else counts.get(name, 0) for name in (ENDING, FOLLOWED_ON)
    )
    return run.config.labels.discharge_competes and followed_on < _FEW_FOLLOWED_ON * ending


def _stay_tasks(run: Run) -> list[list[int]]:
    """Those of admissions, and those of discharges."""
    codes = run.catalogue.tasks["code"]
    ontology = Ontology(codes, run.vocabulary.links)
    records = run.config.records
    return [
        np.flatnonzero(
            ontology.matching(patterns)[ontology.index(codes)] & is_listed(run) & is_learnt(run)
        ).tolist()
        for patterns in (records.admission_codes, records.discharge_codes)
    ]


class Forecaster:
    """For a subject who has not yet had a task's code, the next occurrence is the first, which has its own task."""

    def __init__(self, run: Run, dataset: Dataset, tasks: np.ndarray) -> None:
        self._run = run
        self._dataset = dataset
        self._tasks = tasks
        onsets = onset_task_of(run.catalogue.tasks)[tasks]
        self._onsets = np.where((onsets >= 0) & is_learnt(run)[onsets], onsets, tasks)
        self._tokenizer = tokenizer_for(run.vocabulary, dataset)
        withheld = dataset.related_to(run.manifest["withhold"], required=False)
        self._finder = OnsetFinder(run.catalogue.tasks, dataset.ontology, withheld)

    def __call__(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Hazards a day, as [rows, tasks, pieces]."""
        ((_, hazards),) = self.in_parts(shard, subject, time, len(subject))
        return hazards

    def in_parts(
        self, shard: Shard, subject: np.ndarray, time: np.ndarray, rows: int
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The same for so many rows at a time."""
        run = self._run
        states = encode(run, self._tokenizer.timelines(shard, run.config.corpus.drop_repeats), subject, time)
        onsets = self._finder(shard)
        for first in range(0, len(subject), rows):
            some = slice(first, first + rows)
            has_had = self._has_had(onsets, len(shard), subject[some], time[some])[..., None]
            repeats, firsts = (
                run.hazards_per_day(states[some], tasks) for tasks in (self._tasks, self._onsets)
            )
            yield some, np.where(has_had, repeats, firsts)

    def of_labels(self, labels: Labels) -> np.ndarray:
        subjects = self._dataset.find(labels.subject_ids, labels.path)
        hazards = np.empty((len(labels), len(self._tasks), len(self._run.catalogue.piece_starts_days)))
        for shard in self._dataset.shards(subjects, "Forecasting"):
            rows, subject = shard.holds(subjects)
            hazards[rows] = self(shard, subject, labels.times[rows])
        return hazards

    def _has_had(self, onsets: Onsets, subjects: int, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        column = np.full(len(self._run.tasks), -1)
        has_onset = self._onsets != self._tasks
        column[self._onsets[has_onset]] = np.flatnonzero(has_onset)
        wanted = np.flatnonzero(column[onsets.task] >= 0)
        of_row = Ragged.from_owners(onsets.subject[wanted], subjects, wanted).take(subject)
        has_had = np.zeros((len(subject), len(self._tasks)), bool)
        has_had[of_row.owners, column[onsets.task[of_row.items]]] = (
            onsets.time[of_row.items] <= time[of_row.owners]
        )
        return has_had


def risks_of(run: Run, hazards: np.ndarray, tasks: np.ndarray, days: float) -> np.ndarray:
    """[rows, tasks], from [rows, tasks, pieces]. Those of them that compete do so with every other."""
    competing = np.zeros_like(hazards)
    for event in competing_tasks(run):
        is_ended = tasks != event
        if run.catalogue.tasks["kind"][event] != "death":
            is_ended &= ~np.isin(tasks, np.concatenate(_stay_tasks(run)))
        competing[:, is_ended] += hazards[:, tasks == event]
    pieces = run.catalogue.piece_starts_days
    flat = (part.reshape(-1, len(pieces)) for part in (hazards, competing))
    return Curves(pieces, *flat).absolute_risk(days).reshape(hazards.shape[:2])


def forecast_parts(
    run: Run, dataset: Dataset, asked: PredictionRows, tasks: Sequence[int], horizons: Sequence[float]
) -> Iterator[pl.DataFrame]:
    """A row for each prediction time and task, a shard after another."""
    with_competing = np.array(list(dict.fromkeys([*tasks, *competing_tasks(run)])))
    forecaster = Forecaster(run, dataset, with_competing)
    labels = asked.labels
    keys = labels.keys.with_columns(asked.split.alias(SPLIT))
    if asked.reason.count():
        keys = keys.with_columns(asked.reason.alias(REASON))
    codes = run.catalogue.tasks["code"].gather(list(tasks))
    kind = "absolute_risk" if competing_tasks(run) else "risk"
    size = max(_HAZARDS_AT_ONCE // (len(with_competing) * len(run.catalogue.piece_starts_days)), 1)
    subjects = dataset.find(labels.subject_ids, labels.path)
    for shard in dataset.shards(subjects, "Forecasting"):
        rows, subject = shard.holds(subjects)
        for some, hazards in forecaster.in_parts(shard, subject, labels.times[rows], size):
            label = np.repeat(rows[some], len(tasks))
            risks = [
                pl.Series(
                    f"{kind}_{column_suffix(days)}",
                    risks_of(run, hazards, with_competing, days)[:, : len(tasks)].ravel(),
                )
                for days in dict.fromkeys(horizons)
            ]
            blank = asked.reason.gather(label).is_not_null()
            code = codes.gather(np.arange(len(label)) % len(tasks))
            yield keys[label].with_columns(code, *(risk.set(blank, None) for risk in risks))
