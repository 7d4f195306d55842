"""A fitted model: readers of features, under heads that can be combined."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict

import numpy as np

from motor_jax.config.schema import Config
from motor_jax.corpus.catalogue import tokenizer_for
from motor_jax.io.tables import TableLike
from motor_jax.labels.file import Labels
from motor_jax.labels.moments import Moments
from motor_jax.labels.screening import TrainingCoverage
from motor_jax.labels.splits import Predictor
from motor_jax.messages import MotorError
from motor_jax.methods import method_named
from motor_jax.methods.features.reader import Features, Reader
from motor_jax.methods.features.states import States
from motor_jax.methods.method import Member
from motor_jax.parallel.cores import in_threads
from motor_jax.parallel.journal import Work
from motor_jax.predictions.curves import Curves, Predicted, combined, stacked
from motor_jax.predictions.recalibration import corrected
from motor_jax.records.dataset import CodeMetadata, Dataset
from motor_jax.records.guard import Guard
from motor_jax.records.shard import Shard
from motor_jax.runs.run import Run

USUAL_HORIZON_DAYS = 365

_MOST_ROWS_KEPT = 100_000
_ROWS_AT_ONCE = 20_000


class Choice(TypedDict):
    chosen: dict[str, Any]
    tried: list[dict[str, Any]]


class ModelFacts(Choice):
    """What model.json says of how a model was fitted."""

    task: str
    definition: dict[str, Any]  # of the outcome and the cohort, if `label` made the labels
    moments: dict[str, Any]  # of labels.moments.Moments
    heads_span_gap: bool  # whether their time counts from the prediction time, and not from the end of a gap
    fitted_without_marks: bool  # so any that the guard has are from recalibration
    yes_no: bool
    competing: Choice | None
    fingerprint: dict[str, str]
    predictors: dict[str, Any] | None  # what a baseline leans on most
    on_tuning: dict[str, Any] | None  # how well it ranks there, and its mean prediction
    familiar: dict[str, Any]  # of labels.screening.TrainingCoverage
    profile: dict[str, Any] | None  # of its subjects, to measure drift from
    recalibration: dict[str, Any] | None  # the corrections, and the number and profile of their labels
    alerts: dict[str, float] | None  # the `threshold` for a budget of alerts, and how they are counted
    leanings: list[tuple[str, bool, float]] | None  # see reasons/leanings.py


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """A fitted model of one outcome, as `fit` and `load_model` give it.

    Attributes
    ----------
    method : str
        Such as `probe` or `cox`.
    task : str
        The name of its outcome.
    config : Config
        Its settings.
    chosen : dict
        The settings that were best on tuning, with their `tuning_loss`.
    tried : list of dict
        The same for each fit that was tried.
    """

    method: str
    config: Config
    outcome: Sequence[Member]
    competing: Sequence[Member]  # of any competing event, such as death
    facts: ModelFacts
    guard: Guard  # of the labels' subjects. A run has its own

    def __repr__(self) -> str:
        return f"Model({self.method!r}, task {self.task!r}, chosen {self.chosen})"

    @property
    def task(self) -> str:
        return self.facts["task"]

    @property
    def chosen(self) -> dict[str, Any]:
        return self.facts["chosen"]

    @property
    def tried(self) -> list[dict[str, Any]]:
        return self.facts["tried"]

    @property
    def readers(self) -> list[Reader]:
        return list(dict.fromkeys(member.reader for member in [*self.outcome, *self.competing]))

    def with_readers(self, readers: Iterable[Reader]) -> "Model":
        """With those in place of its `readers`."""
        new = dict(zip(self.readers, readers, strict=True))
        return replace(
            self,
            outcome=[member._replace(reader=new[member.reader]) for member in self.outcome],
            competing=[member._replace(reader=new[member.reader]) for member in self.competing],
        )

    @property
    def run(self) -> Run | None:
        return next((reader.run for reader in self.readers if isinstance(reader, States)), None)

    @property
    def profile(self) -> dict[str, Any]:
        """Of the subjects that its risks were last made right for."""
        return (self.facts["recalibration"] or self.facts)["profile"] or {}

    @property
    def moments(self) -> Moments:
        return Moments(**self.facts["moments"])

    @property
    def horizon_days(self) -> float:
        """What it gives a risk by, unless it is asked for another: that of its alerts, of its labels, or a year."""
        of_labels = self.facts["definition"].get("labels", {}).get("horizon_days")
        return (self.facts["alerts"] or {}).get("horizon_days") or of_labels or USUAL_HORIZON_DAYS

    @property
    def scores_moments(self) -> bool:
        """Whether it was fitted at steps of under a day, so that the time of day matters."""
        return (self.facts["definition"].get("labels", {}).get("every") or 1) < 1

    @property
    def coverage(self) -> TrainingCoverage:
        return TrainingCoverage(**self.facts["familiar"])

    def require_horizons_apply(self, horizons: Sequence[float]) -> None:
        if self.facts["yes_no"] and horizons:
            raise MotorError(
                "The model was fitted to yes/no labels, which have no horizon. Leave out --horizons."
            )

    def open_data(self, data: TableLike, work: Work) -> Dataset:
        learnt = CodeMetadata.merged([reader.vocabulary.learnt for reader in self.readers])
        return Dataset(data, self.config.records, learnt, work, follows_up=False)

    def predictor(self, dataset: Dataset) -> Predictor:
        guard = self.guard.or_by_fingerprint(self.facts["fingerprint"])
        if self.facts["fitted_without_marks"]:
            guard = replace(guard, stages=[(self.facts["fingerprint"], None)])
        if self.run is not None:
            guard |= self.run.guard
        known_codes = tokenizer_for(self.readers[0].vocabulary, dataset).known_codes
        return Predictor(
            "The model", guard, self.coverage, known_codes, self.facts["definition"], self.moments
        )

    def predict(self, features: Features, labels: Labels) -> Predicted:
        """The features of a few rows are kept for other models. Those of many are dropped as soon as they are used."""
        if len(labels) <= _MOST_ROWS_KEPT:
            return self.predict_from([reader.read(features, labels) for reader in self.readers])
        dataset = features.dataset
        predict = self.shard_predictor(dataset)
        subjects = dataset.find(labels.subject_ids, labels.path)
        places, parts = [], []
        for shard in dataset.shards(subjects, "Predicting"):
            rows, subject = shard.holds(subjects)
            order = np.lexsort((labels.times[rows], subject))
            places.append(rows[order])
            parts.append(predict(shard, subject[order], labels.times[rows[order]]))
        return stacked(parts)[np.argsort(np.concatenate(places))]

    def shard_predictor(self, dataset: Dataset) -> Callable[[Shard, np.ndarray, np.ndarray], Predicted]:
        """For the subject and time of some rows of a shard, in that order."""
        readers = [(reader, reader.shard_reader(dataset)) for reader in self.readers]

        def heads_on(rows: tuple[Shard, np.ndarray, np.ndarray], number: int) -> dict[int, Predicted]:
            reader, read = readers[number]
            return self._heads_of(reader, read(*rows))

        def predict(shard: Shard, subject: np.ndarray, time: np.ndarray) -> Predicted:
            parts = []
            for start in range(0, len(subject), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                theirs = shard.of_subjects(np.isin(np.arange(len(shard)), subject[rows]))
                job = partial(heads_on, (theirs, subject[rows], time[rows]))
                parts.append(self._combined(in_threads(job, range(len(readers)))))
            return stacked(parts)

        return predict

    def predict_from(self, inputs: Iterable[Any]) -> Predicted:
        """`inputs` has what each of the `readers` gave."""
        return self._combined(self._heads_of(*pair) for pair in zip(self.readers, inputs, strict=True))

    def _heads_of(self, reader: Reader, inputs: Any) -> dict[int, Predicted]:
        """What that reader's members predict, by their places among the outcome's and then the competing ones."""
        members = enumerate([*self.outcome, *self.competing])
        return {place: member.head(inputs) for place, member in members if member.reader == reader}

    def _combined(self, of_readers: Iterable[dict[int, Predicted]]) -> Predicted:
        by_place = {place: each for found in of_readers for place, each in found.items()}
        heads = [by_place[place] for place in range(len(by_place))]
        predicted = combined(heads[: len(self.outcome)], [member.weight for member in self.outcome])
        if self.competing:
            competing = combined(heads[len(self.outcome) :], [member.weight for member in self.competing])
            assert isinstance(predicted, Curves)
            assert isinstance(competing, Curves)
            predicted = predicted.with_competing(competing)
        if isinstance(predicted, Curves) and (gap_days := self.moments.gap_days):
            predicted = predicted.from_day(gap_days) if self.facts["heads_span_gap"] else predicted
            predicted = predicted.delayed(gap_days)
        return corrected(predicted, (self.facts["recalibration"] or {}).get("corrections", {}))

    def provenance(self, dataset: Dataset) -> dict[str, Any]:
        """What a predictions file says of how it was made."""
        method = method_named(self.method)
        config = self.config.as_json()
        settings = {name: config[name] for name in ("fit", *method.sections)}
        is_unfinished = False
        imported_from = None
        recalibration = self.facts["recalibration"]
        if self.run is not None:
            pretraining = self.run.config.as_json()
            settings |= {name: pretraining[name] for name in ("corpus", "model")}
            if method.uses_pretrained_weights:
                is_unfinished = not self.run.is_finished
                imported_from = self.run.imported_from
                if self.run.catalogue.names_tasks:  # else these settings have never been used
                    settings["train"] = pretraining["train"]
        if method.train_settings:
            settings["train, in fine-tuning"] = {key: config["train"][key] for key in method.train_settings}
        return {
            "method": self.method,
            "chosen": self.chosen,
            "fits": len(self.tried),
            "settings": settings,
            "predictors": self.facts["predictors"],
            "includes_death": self.facts["definition"].get("includes_death", False),
            "alerts": self.facts["alerts"],
            "unfinished_run": is_unfinished,
            "imported_from": imported_from,
            "is_other_data": dataset.fingerprint["data"] != self.facts["fingerprint"]["data"],
            "mapped_codes": int(dataset.learnt.code_map["code"].is_in(dataset.codes_in_use.implode()).sum()),
            "case_mix_in_fitting": (self.facts["profile"] or {}).get("case_mix"),
            "recalibration": recalibration
            and {key: recalibration[key] for key in ("corrections", "rows", "events")},
        }
