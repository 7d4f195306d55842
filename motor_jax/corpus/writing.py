"""The second pass of `prepare`: from each shard to its tokens and targets, and from those to the stores."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.config.schema import CorpusConfig
from motor_jax.corpus.catalogue import tokenizer_for
from motor_jax.corpus.folder import STORED_SPLITS
from motor_jax.corpus.onsets import OnsetFinder, with_onsets
from motor_jax.corpus.store import Store, merge_stores
from motor_jax.corpus.targets import occurrences, target_rows
from motor_jax.corpus.tasks import TaskFinder
from motor_jax.corpus.tokenizer import UNKNOWN_CODE
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.io.outputs import whole_folder
from motor_jax.labels.screening import TrainingCoverage, longest_follow_up
from motor_jax.messages import MotorError
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import Ragged
from motor_jax.records.clock import DAY
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS, UNASSIGNED

DISCHARGES = "Discharges"
ENDING = "that end follow-up"
FOLLOWED_ON = "with follow-up after them"


class StoreMaker:
    """From a shard to its subjects' tokens and targets."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        tasks: pl.DataFrame,
        dataset: Dataset,
        withheld: np.ndarray,
        config: CorpusConfig,
    ) -> None:
        self._tokenizer = tokenizer_for(vocabulary, dataset)
        self._finder = TaskFinder(tasks, dataset.ontology, withheld)
        self._onset_finder = OnsetFinder(tasks, dataset.ontology, withheld)
        self._config = config

    def __call__(self, shard: Shard) -> Store:
        return self.with_counts(shard, np.ones(len(shard), bool))[0]

    def with_counts(self, shard: Shard, is_counted: np.ndarray) -> tuple[Store, np.ndarray]:
        """And how many of those subjects have each task as a target."""
        timelines = self._tokenizer.timelines(shard, self._config.drop_repeats)
        rows = target_rows(shard, timelines, self._config.wait_share, self._config.thin_dense_days)
        gaps = Ragged.from_owners(shard.gaps["subject"], len(shard), shard.gaps["start"].copy())
        listed = occurrences(self._finder(shard), self._finder.tasks_of_code, timelines, rows, gaps)
        store = Store(**vars(timelines), rows=rows, occurrences=listed, gaps=gaps)
        task_subjects = _subjects_per_task(listed.take(np.flatnonzero(is_counted)))
        onsets = self._onset_finder(shard)
        if not len(onsets.task):
            return store, task_subjects
        listed, is_target = with_onsets(store, onsets)
        subjects = np.bincount(
            onsets.task[is_target & is_counted[onsets.subject]], minlength=len(task_subjects)
        )
        subjects[: len(task_subjects)] += task_subjects
        return replace(store, occurrences=listed), subjects


@dataclass(frozen=True)
class StoreWriter:
    """Saves a shard's subjects that have something to predict, as a store for each split."""

    maker: StoreMaker
    split: np.ndarray
    scratch: Path

    def __call__(self, kept_shard: Path) -> Parts:
        shard = Shard.load(kept_shard)
        store, task_subjects = self.maker.with_counts(
            shard, self.split[shard.subjects] == SPLITS.index("train")
        )
        stays = shard.stays
        is_followed_on = stays["is_discharged"] & (shard.follow_up_end[stays["subject"]] > stays["end"] + DAY)
        parts: dict[str, object] = {
            "task_subjects": task_subjects,
            "name": kept_shard.name,
            "events": shard.counts,
            "follow_up": shard.follow_up_counts,
            "discharges": [int(shard.stays["is_discharged"].sum()), int(is_followed_on.sum())],
            "history": len(shard.history.code),
        }
        kept = {}
        with whole_folder(self.scratch / kept_shard.name) as folder:
            for split in STORED_SPLITS:
                useful = np.flatnonzero(
                    (store.rows.lengths > 0) & (self.split[shard.subjects] == SPLITS.index(split))
                )
                store.take(useful).save(folder / split)
                kept[split] = shard.subjects[useful]
        return parts | kept


def _subjects_per_task(listed: Ragged) -> np.ndarray:
    task = np.ascontiguousarray(listed.items["task"])
    shape = (len(listed.offsets) - 1, task.max(initial=0) + 1)
    has = sparse.csr_array((np.ones(len(task), bool), task, listed.offsets), shape)
    # The product merges a subject's repeats in one pass, with no sort.
    return np.bincount((has @ sparse.eye_array(shape[1], dtype=bool, format="csr")).indices)


def write_stores(
    dataset: Dataset, shards: list[Path], writer: StoreWriter, tasks: int, folder: Path
) -> tuple[dict[str, dict[str, int]], np.ndarray, TrainingCoverage]:
    """Returns counts to show, how many training subjects have each task as a target, and what the data is like."""
    members = np.concatenate([dataset.subjects_in(split) for split in STORED_SPLITS])
    results = list(dataset.work.map("Tokenising", writer, shards))
    subjects = Counter[str]()
    follow_up = Counter[str]()
    events = Counter({"read": int(dataset.event_counts[members].sum())})
    task_subjects = np.zeros(tasks, np.int64)
    for parts in results:
        task_subjects[: len(parts["task_subjects"])] += parts["task_subjects"]
        events.update(parts["events"])
        follow_up.update(parts["follow_up"])
    history = sum(parts["history"] for parts in results)
    if history and events[UNKNOWN_CODE] == history:
        raise MotorError(
            f"{dataset.name}: the vocabulary knows none of its codes. `motor map` proposes a map for --map."
        )
    for split in STORED_SPLITS:
        merge_stores(
            [(writer.scratch / parts["name"] / split, parts[split]) for parts in results], folder / split
        )
        store = Store.open(folder / split)
        if not len(store.occurrences.items):
            raise MotorError(
                f"{dataset.name}: the {split} split has nothing to predict, as no task occurs after an earlier "
                "event and within follow-up. Give it more subjects."
            )
        subjects[f"in {split}"] = len(store)
        idle = len(dataset.subjects_in(split)) - len(store)
        subjects[f"left out of {split}: no moment with follow-up after it"] = idle
    subjects["in held_out, never read"] = int((dataset.split == SPLITS.index("held_out")).sum())
    subjects["left out: in no split"] = int((dataset.split == UNASSIGNED).sum())
    known_share = 1 - events[UNKNOWN_CODE] / history
    train = Store.open(folder / "train")
    unknown_age_share = 1 - float(train.subjects["has_birth"].mean())
    followed = train.subjects["follow_up_end"] - train.rows.items["time"][train.rows.offsets[:-1]]
    follow_up_days = longest_follow_up(np.arange(len(train)), followed / DAY)
    counts: dict[str, dict[str, int]] = {
        "Subjects": subjects,
        "Events of train and tuning": events,
        "Subjects whose follow-up ends": follow_up,
    }
    discharges, followed_on = np.sum([parts["discharges"] for parts in results], axis=0).tolist()
    if discharges:
        counts[DISCHARGES] = {ENDING: discharges - followed_on, FOLLOWED_ON: followed_on}
    return counts, task_subjects, TrainingCoverage(known_share, unknown_age_share, follow_up_days)
