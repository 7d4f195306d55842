"""From a MEDS folder to a corpus."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.config import CorpusConfig, Overrides, load_config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.folder import STORED_SPLITS, content_hash
from motor_jax.corpus.pieces import choose_pieces
from motor_jax.corpus.statistics import CodeCounts
from motor_jax.corpus.store import Store, merge_stores
from motor_jax.corpus.targets import occurrences, target_rows
from motor_jax.corpus.tasks import TaskCounts, target_events
from motor_jax.corpus.tokenizer import Tokenizer
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.curves import list_column
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.outputs import PathLike, new_folder, write_manifest
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS, UNASSIGNED


def prepare(
    data: PathLike,
    corpus: PathLike,
    *,
    withhold: Sequence[str] = (),
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
) -> None:
    """Writes the corpus that `pretrain` reads.

    Its vocabulary, tasks and pieces come from the train split alone. Codes that match a glob in
    `withhold`, with their descendants and mapped equivalents, stay in the history but are never predicted.
    """
    settings = load_config(config, overrides)
    withhold = [withhold] if isinstance(withhold, str) else list(withhold)
    with new_folder(corpus, overwrite, "corpus.json", [data]) as folder:
        dataset = Dataset(data, settings.records)
        for split in STORED_SPLITS:
            dataset.subjects_in(split)
        withheld = np.zeros(len(dataset.ontology), bool)
        for pattern in withhold:
            withheld |= dataset.ontology.with_equivalents(dataset.ontology.require_match([pattern], data))
        vocabulary, tasks = _choose(dataset, withheld, settings.corpus)
        counts = _write_stores(dataset, vocabulary, tasks, withheld, settings.corpus, folder)
        starts, log_rates = choose_pieces(Store.open(folder / "train"), len(tasks), settings.corpus.pieces)
        catalogue = Catalogue(vocabulary, tasks.with_columns(list_column("log_rates", log_rates.T)), starts)
        catalogue.save(folder)
        facts = {
            "config": settings.as_json(),
            "withhold": withhold,
            "fingerprint": dataset.fingerprint(),
            "content_hash": content_hash(folder, catalogue),
            "counts": counts,
        }
        write_manifest(folder, "corpus", facts)
    for title, block in counts.items():
        log_counts(title, block)
    chosen = {
        "tokens in the vocabulary": len(vocabulary),
        "tasks": len(tasks),
        "codes withheld": withheld.sum(),
    }
    log_counts("Chosen from the train split", chosen)
    days = ", ".join(f"{start:.4g}" for start in catalogue.piece_starts_days)
    log.info(f"{len(starts):>14}  pieces, starting at days {days}")


def _choose(dataset: Dataset, withheld: np.ndarray, config: CorpusConfig) -> tuple[Vocabulary, pl.DataFrame]:
    code_counts, task_counts = (
        CodeCounts(dataset.ontology, config.longest_text),
        TaskCounts(dataset.ontology, withheld),
    )
    for shard in dataset.shards(dataset.subjects_in("train")):
        code_counts.add(shard)
        task_counts.add(shard)
    tasks = task_counts.choose(config.tasks, config.min_subjects)
    if tasks.is_empty():
        raise MotorError(
            f"{dataset.path}: there is no task, as no code that is not withheld occurs during follow-up in "
            f"{config.min_subjects} training subjects. Lower corpus.min_subjects, or give more data."
        )
    return Vocabulary.choose(
        code_counts, config.vocabulary_size, config.min_subjects, config.value_bins
    ), tasks


def _write_stores(
    dataset: Dataset,
    vocabulary: Vocabulary,
    tasks: pl.DataFrame,
    withheld: np.ndarray,
    config: CorpusConfig,
    folder: Path,
) -> dict[str, dict[str, int]]:
    tokenizer = Tokenizer(vocabulary, dataset.ontology)
    tasks_of_code = dataset.ontology.lineage_among(dataset.ontology.index(tasks["code"]))
    subjects, events, follow_up = Counter[str](), Counter[str](), Counter[str]()
    for split in STORED_SPLITS:
        parts = []
        for number, shard in enumerate(dataset.shards(dataset.subjects_in(split))):
            timelines = tokenizer.timelines(shard, config.drop_repeats)
            rows = target_rows(shard, timelines, config.wait_share)
            listed = occurrences(target_events(shard, withheld), tasks_of_code, timelines, rows)
            useful = np.flatnonzero(rows.lengths)
            parts.append((folder / f"{split}-{number}", shard.subjects[useful]))
            Store(timelines.subjects, timelines.tokens, timelines.facts, rows, listed).take(useful).save(
                parts[-1][0]
            )
            subjects[f"in {split}"] += len(useful)
            subjects[f"left out of {split}: no moment with follow-up after it"] += len(shard) - len(useful)
            events["read"] += int(dataset.event_counts[shard.subjects].sum())
            events.update(shard.counts)
            follow_up.update(shard.follow_up_counts)
        merge_stores(parts, folder / split)
        if not len(Store.open(folder / split).occurrences.items):
            raise MotorError(
                f"{dataset.path}: the {split} split has nothing to predict, as no task occurs after an earlier "
                "event and within follow-up. Give it more subjects."
            )
    subjects["in held_out, never read"] = int((dataset.split == SPLITS.index("held_out")).sum())
    subjects["left out: in no split"] = int((dataset.split == UNASSIGNED).sum())
    return {
        "Subjects": dict(subjects),
        "Events of train and tuning": dict(events) | dict(tokenizer.counts),
        "Subjects whose follow-up ends": dict(follow_up),
    }
