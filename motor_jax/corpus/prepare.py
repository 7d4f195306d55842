"""From a MEDS folder to a corpus."""

import datetime
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.config import sizes
from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.origin import Origin
from motor_jax.config.schema import CorpusConfig, Overrides
from motor_jax.corpus.carrying import history_seen
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.extension import extended, recorded
from motor_jax.corpus.extra_tasks import TaskFinder, choose_extra_tasks, dying
from motor_jax.corpus.folder import STORED_SPLITS, content_hash, store_checksums
from motor_jax.corpus.inheritance import Inheritance
from motor_jax.corpus.manifest import CorpusManifest
from motor_jax.corpus.onsets import OnsetFinder, onset_tasks, with_onsets
from motor_jax.corpus.pieces import MOST_OCCURRENCES, choose_pieces
from motor_jax.corpus.resplit import resplit
from motor_jax.corpus.statistics import CodeCounts, count_codes
from motor_jax.corpus.store import Store, merge_stores, sample_store
from motor_jax.corpus.targets import occurrences, target_rows
from motor_jax.corpus.tasks import TaskCounts, count_targets
from motor_jax.corpus.tokenizer import UNKNOWN_CODE, Tokenizer
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.corpus.withholding import patterns_of, withheld_codes
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, new_folder, whole_folder, write_manifest
from motor_jax.io.tables import TableLike
from motor_jax.labels.screening import TrainingCoverage, longest_follow_up
from motor_jax.messages import MotorError, log, log_counts, spell_days
from motor_jax.parallel.journal import Parts
from motor_jax.predictions.curves import list_column
from motor_jax.ragged import Ragged
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY
from motor_jax.records.cutoff import DateLike, as_date
from motor_jax.records.dataset import CodeFacts, Dataset, working_on
from motor_jax.records.guard import Guard
from motor_jax.records.maps import overlaid, read_map
from motor_jax.records.ontology import Ontology
from motor_jax.records.patterns import require_markers_match
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS, UNASSIGNED
from motor_jax.records.values import ValueRule

_MOST_ROWS_MEASURED = 10_000


@public
def prepare(
    data: TableLike,
    corpus: PathLike,
    *,
    withhold: Sequence[str] = (),
    withhold_tasks: Sequence[PathLike] = (),
    leave_out: TableLike | None = None,
    splits: TableLike | None = None,
    until: DateLike | None = None,
    start: PathLike | None = None,
    add_codes: bool = False,
    code_map: TableLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> None:
    """Writes the corpus that `pretrain` reads.

    Its vocabulary, tasks and pieces come from the train split alone.

    Parameters
    ----------
    data
        A MEDS folder, or a table of events.
    corpus
        The folder to write.
    withhold
        Patterns of codes that stay in the history but are never predicted, with their descendants and mapped
        equivalents.
    withhold_tasks
        Tasks whose codes are withheld in the same way.
    leave_out
        A file or table with `subject_id`, such as a cohort's labels. Those subjects are not learnt from.
    splits
        A file or table with `subject_id` and `split`, in place of the data's own.
    until
        Nothing after this day is seen.
    start
        A run whose pretraining is to be continued. Its vocabulary and pieces are kept, and those of its tasks that
        this data records.
    add_codes
        With `start`, whether this data's own common codes get tokens too, mapped or not.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    overwrite
        Whether to replace an earlier output.
    scheduler
        The address of a Dask cluster to do the work on.

    Examples
    --------
    >>> motor_jax.prepare("DATA", "corpus", withhold_tasks=["stroke"])
    """
    withhold = [withhold] if isinstance(withhold, str) else list(withhold)
    withhold_tasks = [withhold_tasks] if isinstance(withhold_tasks, str | Path) else withhold_tasks
    of_tasks = patterns_of(withhold_tasks)
    date = as_date(until)
    if add_codes and start is None:
        raise MotorError("--add-codes adds to the vocabulary of an earlier run. Give one with --start.")
    mapped = read_map(code_map)
    earlier = None if start is None else Inheritance.of(Path(start), mapped)
    settings = load_config(config, overrides, None if earlier is None else earlier.config)
    origin = (Origin() if earlier is None else earlier.origin).then(config, overrides, settings)
    if earlier is not None:
        settings, withhold = earlier.constrain(settings, overrides or {}, withhold, of_tasks)
        of_tasks = {}
    inputs = (settings.records, settings.corpus, withhold, of_tasks, date, add_codes)
    more = [start, leave_out, splits, code_map]
    with (
        new_folder(corpus, overwrite, layouts.CORPUS, [data, config, *withhold_tasks, *more]) as folder,
        working_on(data, corpus, scheduler, inputs, more) as work,
    ):
        learnt = CodeFacts(code_map=overlaid(mapped)) if earlier is None else earlier.learnt(add_codes)
        dataset = Dataset(data, settings.records, learnt, work).checked_against(mapped)
        if earlier is None:
            require_markers_match(dataset)
        dataset = resplit(dataset, splits, leave_out).view(until=date)
        withheld = withheld_codes(dataset, withhold, of_tasks, required=earlier is None)
        counted = _count(dataset, withheld, settings.corpus, date)
        counted.guard.save(folder)
        settings = sizes.for_subjects(settings, counted.tasks.everyone)
        if earlier is None:
            vocabulary, tasks = _choose(dataset, counted, withheld, settings.corpus)
        else:
            vocabulary, tasks = _inherit(earlier.catalogue, dataset, counted, settings.corpus, add_codes)
        writer = _StoreWriter(
            Tokenizer(vocabulary, dataset.ontology),
            TaskFinder(tasks, dataset.ontology, withheld),
            OnsetFinder(tasks, dataset.ontology, withheld),
            dataset.split,
            settings.corpus,
            work.scratch(),
        )
        counts, subjects, familiar = _write_stores(dataset, counted.shards, writer, len(tasks), folder)
        with ThreadPoolExecutor(1) as meanwhile:
            checksums = meanwhile.submit(store_checksums, folder)
            if earlier is None:
                sample = sample_store(folder / "train", MOST_OCCURRENCES)
                starts, log_rates = choose_pieces(sample, len(tasks), settings.corpus.pieces)
                tasks = tasks.with_columns(list_column("log_rates", log_rates.T))
            else:
                starts = earlier.catalogue.piece_starts_minutes
        known = pl.concat([vocabulary.table["code"], vocabulary.links["code"], vocabulary.links["parent"]])
        described = [meds.read_descriptions(dataset.path).filter(pl.col("code").is_in(known.implode()))]
        described += [] if earlier is None else [earlier.catalogue.descriptions]
        descriptions = pl.concat(described).unique("code", keep="last").sort("code")
        catalogue = Catalogue(vocabulary, tasks.with_columns(subjects=subjects), starts, descriptions)
        catalogue.save(folder)
        train = Store.open(folder / "train")
        so_far = train.rows.items["token"][:: -(-len(train.rows.items) // _MOST_ROWS_MEASURED)]
        seen = history_seen(so_far, sizes.for_records(settings, train.tokens.lengths).model)
        facts: CorpusManifest = {
            "config": settings.as_json(),
            "origin": asdict(origin),
            "withhold": list(dict.fromkeys(chain(withhold, *of_tasks.values()))),
            "until": None if date is None else date.isoformat(),
            "inherited": earlier is not None,
            "fingerprint": dataset.fingerprint,
            "content_hash": content_hash(checksums.result(), catalogue),
            "counts": counts,
            "familiar": familiar._asdict(),
        }
        write_manifest(folder, "corpus", facts)
    for title, block in counts.items():
        log_counts(title, block)
    chosen = {
        "tokens in the vocabulary": len(vocabulary),
        "tasks": len(tasks),
        "(of these, tasks that no training subject has)": int((subjects == 0).sum()),
        "codes withheld": withheld.sum(),
    }
    if earlier is not None:
        chosen["(of the tokens, new here)"] = len(vocabulary) - len(earlier.catalogue.vocabulary)
        chosen["tasks left out, as this data never records them"] = len(earlier.catalogue.tasks) - len(tasks)
    log_counts("Chosen from the train split" if earlier is None else f"Taken from {start}", chosen)
    days = ", ".join(map(spell_days, catalogue.piece_starts_days))
    log.info(f"{len(starts):>14}  pieces, starting at days {days}")
    log.info(f"The vocabulary has the codes of {familiar.known_share:.0%} of the events. {seen}")


class _Counted(NamedTuple):
    codes: CodeCounts
    tasks: TaskCounts
    deaths: int
    guard: Guard
    shards: list[Path]  # where those of train and tuning were kept on the way


def _count(
    dataset: Dataset, withheld: np.ndarray, config: CorpusConfig, until: datetime.date | None
) -> _Counted:
    scratch = dataset.work.scratch()
    (train, tuning) = map(dataset.subjects_in, STORED_SPLITS)
    code_counts = CodeCounts(dataset.ontology, scratch)
    task_counts = TaskCounts(dataset.ontology)
    is_train = dataset.split == SPLITS.index("train")
    mark = partial(dataset.hasher.sample, split=dataset.split, until=until)
    count = partial(_keep_and_count, dataset.ontology, is_train, withheld, config.longest_text, mark, scratch)
    shards = []
    marks = []
    deaths = 0
    for parts in dataset.map("Counting codes", count, np.concatenate([train, tuning])):
        code_counts.add(parts)
        task_counts.add(parts)
        shards.append(scratch / parts["name"])
        marks.append(parts["marks"])
        deaths += parts["deaths"]
    return _Counted(code_counts, task_counts, deaths, Guard.of(marks), shards)


def _choose(
    dataset: Dataset, counted: _Counted, withheld: np.ndarray, config: CorpusConfig
) -> tuple[Vocabulary, pl.DataFrame]:
    codes = counted.tasks.choose(config).select("code", "entropy", kind=pl.lit("code"))
    extra = choose_extra_tasks(dataset, counted.codes, counted.deaths, withheld, config)
    tasks = pl.concat([codes, extra], how="diagonal")
    if tasks.is_empty():
        raise MotorError(
            f"{dataset.name}: there is no task, as no code that is not withheld occurs during follow-up in "
            f"{config.min_subjects} training subjects. Lower corpus.min_subjects, or give more data."
        )
    described = pl.Series(
        [
            ValueRule.named(name).pattern if kind == "value" else name
            for name, kind in tasks["code", "kind"].rows()
        ]
    ).replace_strict(*meds.read_descriptions(dataset.path), default=None, return_dtype=pl.String)
    vocabulary = Vocabulary.choose(counted.codes, config, dataset, for_sharing=True)
    tasks = tasks.with_columns(description=described)
    if config.first_occurrences:
        tasks = pl.concat([tasks, onset_tasks(tasks.filter(kind="code"))])
    return vocabulary, tasks


def _inherit(
    earlier: Catalogue, dataset: Dataset, counted: _Counted, config: CorpusConfig, add_codes: bool
) -> tuple[Vocabulary, pl.DataFrame]:
    vocabulary = earlier.vocabulary
    if add_codes:
        vocabulary = extended(vocabulary, Vocabulary.choose(counted.codes, config, dataset, for_sharing=True))
    measured = counted.codes.subjects_with_number
    tasks = recorded(earlier.tasks, dataset.ontology, counted.tasks.subjects, measured, counted.deaths)
    if tasks.is_empty():
        raise MotorError(
            f"{dataset.name}: records none of the run's tasks. `motor map` proposes a map for --map."
        )
    return vocabulary, tasks


def _keep_and_count(
    ontology: Ontology,
    is_train: np.ndarray,
    withheld: np.ndarray,
    longest_text: int,
    mark: Callable[[Shard], np.ndarray],
    scratch: Path,
    shard: Shard,
) -> Parts:
    name = str(shard.subjects[0])
    with whole_folder(scratch / name) as folder:
        shard.save(folder)
    train = shard.of_subjects(is_train[shard.subjects])
    return {
        "name": name,
        "marks": mark(shard),
        "everyone": int((is_train[shard.subjects] & (shard.follow_up_end != ALWAYS)).sum()),
        "deaths": int(is_train[shard.subjects[dying(shard)]].sum()),
        **count_codes(train, ontology, longest_text),
        **count_targets(train, ontology, withheld),
    }


@dataclass(frozen=True)
class _StoreWriter:
    """Saves a shard's subjects that have something to predict, as a store for each split."""

    tokenizer: Tokenizer
    finder: TaskFinder
    onset_finder: OnsetFinder
    split: np.ndarray
    config: CorpusConfig
    scratch: Path

    def __call__(self, kept_shard: Path) -> Parts:
        shard = Shard.load(kept_shard)
        timelines = self.tokenizer.timelines(shard, self.config.drop_repeats)
        rows = target_rows(shard, timelines, self.config.wait_share, self.config.thin_dense_days)
        gaps = Ragged.from_owners(shard.gaps["subject"], len(shard), shard.gaps["start"].copy())
        listed = occurrences(self.finder(shard), self.finder.tasks_of_code, timelines, rows, gaps)
        store = Store(timelines.subjects, timelines.tokens, timelines.facts, rows, listed, gaps)
        is_train = self.split[shard.subjects] == SPLITS.index("train")
        task_subjects = _subjects_per_task(listed.take(np.flatnonzero(is_train)))
        onsets = self.onset_finder(shard)
        if len(onsets.task):
            listed, is_target = with_onsets(store, onsets)
            store = replace(store, occurrences=listed)
            onset_subjects = np.bincount(
                onsets.task[is_target & is_train[onsets.subject]], minlength=len(task_subjects)
            )
            onset_subjects[: len(task_subjects)] += task_subjects
            task_subjects = onset_subjects
        parts: dict[str, object] = {
            "task_subjects": task_subjects,
            "name": kept_shard.name,
            "events": shard.counts,
            "follow_up": shard.follow_up_counts,
        }
        parts["history"] = len(shard.history.code)
        kept = {}
        with whole_folder(self.scratch / kept_shard.name) as folder:
            for split in STORED_SPLITS:
                useful = np.flatnonzero(
                    (rows.lengths > 0) & (self.split[shard.subjects] == SPLITS.index(split))
                )
                own = store.take(useful)
                own.save(folder / split)
                kept[split] = shard.subjects[useful]
        return parts | kept


def _subjects_per_task(listed: Ragged) -> np.ndarray:
    task = np.ascontiguousarray(listed.items["task"])
    shape = (len(listed.offsets) - 1, task.max(initial=0) + 1)
    has = sparse.csr_array((np.ones(len(task), bool), task, listed.offsets), shape)
    # The product merges a subject's repeats in one pass, with no sort.
    return np.bincount((has @ sparse.eye_array(shape[1], dtype=bool, format="csr")).indices)


def _write_stores(
    dataset: Dataset, shards: list[Path], writer: _StoreWriter, tasks: int, folder: Path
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
    known_share = 1 - events[UNKNOWN_CODE] / sum(parts["history"] for parts in results)
    train = Store.open(folder / "train")
    unknown_age_share = 1 - float(train.subjects["has_birth"].mean())
    followed = train.subjects["follow_up_end"] - train.rows.items["time"][train.rows.offsets[:-1]]
    follow_up_days = longest_follow_up(np.arange(len(train)), followed / DAY)
    counts: dict[str, dict[str, int]] = {
        "Subjects": subjects,
        "Events of train and tuning": events,
        "Subjects whose follow-up ends": follow_up,
    }
    return counts, task_subjects, TrainingCoverage(known_share, unknown_age_share, follow_up_days)
