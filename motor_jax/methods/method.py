"""A method takes features and a problem, and gives fitted heads with the readers that feed them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from motor_jax.methods import method_named
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.features.reader import Features, Reader
from motor_jax.methods.problem import Head, Problem, Search
from motor_jax.predictions.curves import KEYS, Predicted, combined
from motor_jax.records import meds

_PREDICTORS_SHOWN = 15


class Member(NamedTuple):
    """One head, and its weight among those of the same event."""

    method: str  # its name in `METHODS`
    reader: Reader
    head: Head
    weight: float = 1.0


def predict_members(members: Sequence[Member], inputs: Mapping[Reader, Any]) -> Predicted:
    """`inputs` has what each reader gave."""
    predictions = [member.head(inputs[member.reader]) for member in members]
    return combined(predictions, [member.weight for member in members])


class Fit(NamedTuple):
    """A model of one event: the outcome, or any competing one."""

    members: Sequence[Member]
    chosen: dict[str, Any]
    tried: list[dict[str, Any]]


def fit_once(name: str, features: Features, problem: Problem) -> Fit:
    """So that `auto` shares a member with any fit of that method on the same features."""
    method = method_named(name)
    labels = problem.labels
    outcomes = labels.table.drop(KEYS).hash_rows().to_numpy()
    rows = tuple(part.tobytes() for part in (labels.subject_ids, labels.times, outcomes, problem.is_train))
    settings = tuple(getattr(problem.config, section) for section in ("corpus", "fit", *method.sections))
    network = (problem.run, problem.config.train) if method.needs_run else None
    return features.once((name, rows, settings, network), lambda: method.fit(features, problem))


@dataclass(frozen=True)
class OneHead:
    """The usual way to fit: one head, on what one reader gives."""

    method: str
    choose_reader: Callable[[Features, Problem], Reader]
    fit_head: Callable[[Any, Problem], Search]

    def __call__(self, features: Features, problem: Problem) -> Fit:
        reader = problem.outcome_readers.get(self.method) or self.choose_reader(features, problem)
        search = self.fit_head(reader.read(features, problem.labels), problem)
        return Fit([Member(self.method, reader, search.best)], search.chosen, search.tried)


class Importance(NamedTuple):
    """How much each column matters to a baseline."""

    measure: str
    form: str  # of its numbers
    of_columns: Callable[[Any, Matrix], np.ndarray]  # from a head and its training rows

    def strongest(self, fit: Fit, features: Features, problem: Problem) -> dict[str, Any]:
        (member,) = fit.members
        assert isinstance(member.reader, Columns)
        train_matrix = member.reader.read(features, problem.labels)[problem.is_train]
        values = self.of_columns(member.head, train_matrix)
        names = member.reader.names()
        descriptions = dict(meds.read_descriptions(features.dataset.path).rows())
        rows = [
            [names[column][1], descriptions.get(names[column][0]), float(values[column])]
            for column in np.argsort(-np.abs(values), kind="stable")[:_PREDICTORS_SHOWN]
            if values[column]
        ]
        return {"measure": self.measure, "form": self.form, "rows": rows}


class Method(NamedTuple):
    fit: Callable[[Features, Problem], Fit]
    # A dataclass of arrays, called on features. A MODEL stores its fields by name, so a new name needs a migration.
    head: type
    sections: tuple[str, ...] = ()  # of the settings, beside `fit`
    train_settings: tuple[str, ...] = ()  # those of pretraining that it trains with too
    times: bool = True  # whether it takes time-to-event labels
    yes_no: bool = False
    needs_run: bool = False
    uses_pretrained_weights: bool = True  # if it needs a run
    importance: Importance | None = None

    def takes(self, is_binary: bool) -> bool:
        """Whether it fits yes/no labels, or else times to an event."""
        return self.yes_no if is_binary else self.times
