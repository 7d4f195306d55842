"""From a MEDS folder to a corpus."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from motor_jax.config import sizes
from motor_jax.config.arguments import public
from motor_jax.config.durations import spell_starts
from motor_jax.config.loading import load_config
from motor_jax.config.origin import Origin
from motor_jax.config.schema import Overrides
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.choosing import choose_tasks, choose_vocabulary, count_subjects, inherit
from motor_jax.corpus.extension import Inheritance
from motor_jax.corpus.folder import CorpusManifest, content_hash, store_checksums
from motor_jax.corpus.pieces import MOST_OCCURRENCES, choose_pieces
from motor_jax.corpus.store import sample_store
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.corpus.withholding import patterns_of, resplit, withheld_codes
from motor_jax.corpus.writing import StoreMaker, StoreWriter, write_stores
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, new_folder, write_manifest
from motor_jax.io.tables import TableLike
from motor_jax.messages import MotorError, log, log_counts
from motor_jax.predictions.curves import list_column
from motor_jax.records import meds
from motor_jax.records.cutoff import DateLike, as_date
from motor_jax.records.dataset import CodeMetadata, Dataset, working_on
from motor_jax.records.maps import overlaid, read_map
from motor_jax.records.patterns import require_markers_match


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
        this data records. An imported run gets new tasks and pieces.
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
    keeps_tasks = earlier is not None and earlier.catalogue.names_tasks
    if earlier is not None:
        settings = earlier.constrain(settings, overrides or {})
    if earlier is not None and keeps_tasks:
        withhold, of_tasks = earlier.withheld(withhold, of_tasks), {}
    inputs = (settings.records, settings.corpus, withhold, of_tasks, date, add_codes)
    more = [start, leave_out, splits, code_map]
    with (
        new_folder(corpus, overwrite, layouts.CORPUS, [data, config, *withhold_tasks, *more]) as folder,
        working_on(data, corpus, scheduler, inputs, more) as work,
    ):
        learnt = CodeMetadata(code_map=overlaid(mapped)) if earlier is None else earlier.learnt(add_codes)
        dataset = Dataset(data, settings.records, learnt, work).checked_against(mapped)
        if earlier is None:
            require_markers_match(dataset)
        dataset = resplit(dataset, splits, leave_out).view(until=date)
        withheld = withheld_codes(dataset, withhold, of_tasks, required=not keeps_tasks)
        counted = count_subjects(dataset, withheld, settings.corpus, date)
        counted.guard.save(folder)
        settings = sizes.for_subjects(settings, counted.tasks.everyone)
        if earlier is None:
            tasks = choose_tasks(dataset, counted, withheld, settings.corpus)
            vocabulary = choose_vocabulary(dataset, counted, withheld, settings.corpus)
        else:
            vocabulary, tasks = inherit(
                earlier.catalogue, dataset, counted, withheld, settings.corpus, add_codes
            )
        maker = StoreMaker(vocabulary, tasks, dataset, withheld, settings.corpus)
        writer = StoreWriter(maker, dataset.split, work.scratch())
        counts, subjects, coverage = write_stores(dataset, counted.shards, writer, len(tasks), folder)
        with ThreadPoolExecutor(1) as meanwhile:
            checksums = meanwhile.submit(store_checksums, folder)
            tasks, starts = _with_pieces(tasks, folder, settings.corpus.pieces, earlier)
        descriptions = _descriptions(dataset, vocabulary, earlier)
        catalogue = Catalogue(vocabulary, tasks.with_columns(subjects=subjects), starts, descriptions)
        catalogue.save(folder)
        manifest: CorpusManifest = {
            "config": settings.as_json(),
            "origin": asdict(origin),
            "withhold": list(dict.fromkeys(chain(withhold, *of_tasks.values()))),
            "until": None if date is None else date.isoformat(),
            "inherited": earlier is not None,
            "fingerprint": dataset.fingerprint,
            "content_hash": content_hash(checksums.result(), catalogue),
            "counts": counts,
            "familiar": coverage._asdict(),
        }
        write_manifest(folder, "corpus", manifest)
    for title, block in counts.items():
        log_counts(title, block)
    _log_choices(catalogue, int(withheld.sum()), earlier)
    log.info(f"The vocabulary has the codes of {coverage.known_share:.0%} of the events.")


def _with_pieces(
    tasks: pl.DataFrame, folder: Path, pieces: int, earlier: Inheritance | None
) -> tuple[pl.DataFrame, np.ndarray]:
    """The tasks with their event rates, and the minute at which each piece starts."""
    if earlier is not None and earlier.catalogue.names_tasks:
        return tasks, earlier.catalogue.piece_starts_minutes
    starts, log_rates = choose_pieces(sample_store(folder / "train", MOST_OCCURRENCES), len(tasks), pieces)
    return tasks.with_columns(list_column("log_rates", log_rates.T)), starts


def _descriptions(dataset: Dataset, vocabulary: Vocabulary, earlier: Inheritance | None) -> pl.DataFrame:
    known = pl.concat([vocabulary.table["code"], vocabulary.links["code"], vocabulary.links["parent"]])
    described = meds.read_descriptions(dataset.path).filter(pl.col("code").is_in(known.implode()))
    if earlier is not None:
        described = pl.concat([described, earlier.catalogue.descriptions])
    return described.unique("code", keep="last").sort("code")


def _log_choices(catalogue: Catalogue, withheld: int, earlier: Inheritance | None) -> None:
    tokens, tasks = len(catalogue.vocabulary), len(catalogue.tasks)
    chosen = {
        "tokens in the vocabulary": tokens,
        "tasks": tasks,
        "(of these, tasks that no training subject has)": int((catalogue.tasks["subjects"] == 0).sum()),
        "codes withheld": withheld,
    }
    earlier = earlier if earlier is not None and earlier.catalogue.names_tasks else None
    if earlier is not None:
        chosen["(of the tokens, new here)"] = tokens - len(earlier.catalogue.vocabulary)
        chosen["tasks left out, as this data never records them"] = len(earlier.catalogue.tasks) - tasks
    log_counts("Chosen from the train split" if earlier is None else f"Taken from {earlier.path}", chosen)
    log.info(
        f"{len(catalogue.piece_starts_days):>14}  pieces, starting at {spell_starts(catalogue.piece_starts_days)}"
    )
