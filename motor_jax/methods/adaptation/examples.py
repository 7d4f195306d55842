"""The packs that a network is trained on for a task: labels, and beside them the targets of pretraining."""

import datetime
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from motor_jax.corpus.layout import lay_out_rows
from motor_jax.corpus.packs import Packs
from motor_jax.corpus.store import Store
from motor_jax.corpus.withholding import withheld_codes
from motor_jax.corpus.writing import StoreMaker
from motor_jax.inference.embed import encode
from motor_jax.kernels.targets import Targets
from motor_jax.labels.file import Labels
from motor_jax.methods.adaptation.probe_solver import events_and_exposure
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.objectives.network import needs_next_values
from motor_jax.ragged import Ragged
from motor_jax.records.clock import DAY, date_of, end_of_date
from motor_jax.records.dataset import Dataset
from motor_jax.runs.run import Run


class Example(NamedTuple):
    tokens: Tokens
    rows: Rows  # of the labels
    events: Float[Array, "rows pieces"]  # weight × δ
    exposure: Float[Array, "rows pieces"]  # weight × U
    weight: Float[Array, " rows"]
    pretraining: tuple[Rows, Targets, Array] | None = None  # the rest of a Pack on the same tokens


class Examples:
    """Each label is in one. Only the tokens that some label's state depends on are held."""

    def __init__(
        self, dataset: Dataset, labels: Labels, run: Run, starts: np.ndarray, tokens: int, seed: int
    ) -> None:
        self._times = labels.times
        self._timelines, self._subject = run.needed_timelines(dataset, labels)
        self._packs = run.query_packs(self._timelines, self._subject, self._times, tokens, seed)
        self._outcomes = _outcomes_of(labels, starts)

    def __len__(self) -> int:
        return len(self._packs)

    def __getitem__(self, index: int | None) -> Example:
        """With no index, one that adds nothing to the loss."""
        asked, tokens, rows = self._packs[index or 0]
        return Example(
            tokens, rows, *self._outcomes(asked[: 0 if index is None else None], len(rows.position))
        )

    def states(self, run: Run) -> np.ndarray:
        return encode(run, self._timelines, self._subject, self._times)


class JointExamples:
    """The whole records of the labels' subjects, packed as for pretraining. One pass serves both losses."""

    def __init__(
        self, dataset: Dataset, labels: Labels, run: Run, starts: np.ndarray, tokens: int, seed: int
    ) -> None:
        self._store, self._subject = _store_of(dataset, labels, run)
        carried = run.catalogue.carry_forward(run.config.model)
        self._packs = Packs(self._store, tokens, len(run.tasks), seed, carried, needs_next_values(run.config))
        self._times = labels.times
        self._token = self._store.last_token_at(self._subject, self._times)
        pack, self._position = self._packs.locate(self._subject, self._token)
        self._with_labels, owner = np.unique(pack, return_inverse=True)
        self._labels = Ragged.from_owners(np.sort(owner), 0, np.argsort(owner, kind="stable"))
        self._rows = -(-self._labels.lengths.max() // 128) * 128
        self._outcomes = _outcomes_of(labels, starts)

    def __len__(self) -> int:
        return len(self._with_labels)

    def __getitem__(self, index: int) -> Example:
        pack = self._packs[self._with_labels[index]]
        asked = self._labels[index]
        moments = (column[asked] for column in (self._subject, self._token, self._times, self._position))
        rows = lay_out_rows(self._store, *moments, rows=self._rows)  # type: ignore[misc]
        pretraining = pack.rows, pack.targets, pack.next_values
        return Example(pack.tokens, rows, *self._outcomes(asked, self._rows), pretraining)


def _store_of(dataset: Dataset, labels: Labels, run: Run) -> tuple[Store, np.ndarray]:
    """And each label's subject in it. It has no target that the run withheld.

    It ends with the last day that the labels tell of, as later days may be kept for a test.
    """
    reach = labels.times if labels.is_binary else labels.times + (labels.days + labels.gap_days) * DAY
    last = date_of(int(min(reach.max(), end_of_date(labels.until or datetime.date.max))))
    dataset = dataset.view(until=last, follows_up=True)
    withheld = withheld_codes(dataset, run.manifest["withhold"], {}, required=False)
    make = StoreMaker(run.vocabulary, run.catalogue.tasks, dataset, withheld, run.config.corpus)
    subjects = dataset.find(labels.subject_ids, labels.path)
    stores, members = zip(*((make(shard), shard.subjects) for shard in dataset.shards(subjects)), strict=True)
    order = np.argsort(np.concatenate(members))
    return Store.joined(stores).take(order), np.unique(subjects, return_inverse=True)[1]


def _outcomes_of(labels: Labels, starts: np.ndarray) -> Callable[[np.ndarray, int], tuple[Any, Any, Any]]:
    """Gives the events, exposure and weight of some labels, padded to so many rows."""
    columns = (*events_and_exposure(labels, starts), labels.weight)
    events, exposure, weight = ((column / labels.weight.min()).astype(np.float32) for column in columns)

    def padded(asked: np.ndarray, rows: int) -> tuple[Any, Any, Any]:
        padding = [(0, rows - len(asked)), (0, 0)]
        return (
            np.pad(events[asked], padding),
            np.pad(exposure[asked], padding),
            np.pad(weight[asked], padding[0]),
        )

    return padded
