"""Further pretraining of a BERT on notes."""

import math
import shutil
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from motor_jax.config.arguments import public
from motor_jax.config.schema import Config, Overrides, flatten, stored_config
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, local_path, new_folder, read_manifest, write_manifest
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import MotorError, log
from motor_jax.notes.bert import steps
from motor_jax.notes.bert.folder import DEFAULT_START, WEIGHTS, StoredBert
from motor_jax.notes.bert.network import Pretrainer
from motor_jax.notes.bert.pairs import Masked, Pairs, Sentences, pair_capacity
from motor_jax.notes.exposure import (
    base_model_of,
    guard_of,
    guard_of_notes,
    leaving_out,
    stages_of,
)
from motor_jax.notes.reading.table import Notes, read_notes
from motor_jax.training.devices import require_accelerator
from motor_jax.training.loop import OnStep, train
from motor_jax.training.manager import best_parameters
from motor_jax.training.mesh import on_first_process, sole_trainer
from motor_jax.training.step import Parameters, Trainer

_SECTION = "notes_pretrain"
_TUNING_TOKENS = 2**17
_SCORINGS = 10


@public
def notes_pretrain(
    notes: TableLike,
    bert: PathLike,
    *,
    start: PathLike | None = None,
    leave_out: TableLike | Sequence[TableLike] = (),
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    on_step: OnStep | None = None,
) -> None:
    """Pretrains a BERT further on the train split's notes.

    Parameters
    ----------
    notes
        A table of notes, or its file.
    bert
        The folder to write, which `transformers` loads. If it exists, training resumes.
    start
        A BERT's folder, or its name on the model hub. By default BiomedBERT.
    leave_out
        Tables of labels. No note is read of a subject, or with a text, that one of them holds out.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    on_step
        Called with each line of metrics.jsonl, with the total as `steps` and whether it is the `last`.

    Examples
    --------
    >>> motor_jax.notes_pretrain("notes.csv", "bert", leave_out=["codes.parquet"])
    """
    path = local_path(bert)
    lists = leave_out if isinstance(leave_out, list | tuple) else [leave_out]
    earlier = read_manifest(path, "bert") if (path / "bert.json").exists() and not overwrite else None
    default = None if earlier is None else stored_config(earlier["config"], path)
    settings = steps.load_settings(_SECTION, config, overrides, default)
    table, stage = leaving_out(read_notes(notes, table_format), lists, table_format)
    stored = StoredBert.open(start or (DEFAULT_START if earlier is None else earlier["start"]))
    stored.require_capacity(settings.notes.chunk_tokens)
    pairs, tuning = _pairs(table, stored, settings)
    facts = {
        "start": str(stored.folder.resolve()) if Path(stored.name).is_dir() else stored.name,
        "base_model": base_model_of(stored.name),
        "tokens": len(pairs.sentences.tokens.items),
        "corpus_hash": [split.sentences.digest() for split in (pairs, tuning)],
        "stages": [*stages_of(stored.folder), stage],
        "config": steps.used_settings(settings, _SECTION),
    }
    if earlier is not None:
        _require_same(path, earlier, facts)
        if (path / WEIGHTS).exists():
            log.info(f"{path}: already finished. Pass --overwrite to train it anew.")
            return

    section = settings.notes_pretrain
    seed = settings.train.seed
    require_accelerator()
    layout = steps.BatchLayout(section.batch_size, settings)
    total = math.ceil(section.epochs * len(pairs) / section.batch_size)

    def build() -> Pretrainer:
        return Pretrainer(stored.shape, nnx.Rngs(seed))

    train_config = layout.train_config(total, section.learning_rate, -(-total // _SCORINGS))
    trainer = Trainer(
        build,
        steps.pretraining_loss(stored.shape, layout.compute),
        train_config,
        layout.mesh,
        stored.weights_for(build),
        steps.optimiser_for(_SECTION, train_config, int(section.warmup_share * total), decays=True),
    )
    trainer.require_memory()
    row = _stream(pairs, seed)
    tuning_row = _stream(tuning, 0)

    def batch(step: int) -> Any:
        return layout.batch(range(step * section.batch_size, (step + 1) * section.batch_size), row)

    def score(parameters: Parameters) -> float:
        return trainer.mean_loss(parameters, layout.batches(range(len(tuning)), tuning_row))

    def create() -> None:
        with (
            sole_trainer(path / "bert.json"),
            new_folder(path, overwrite, layouts.BERT, [notes, stored.folder, *lists]) as folder,
        ):
            (guard_of_notes(table) | guard_of(stored.folder)).save(folder)
            write_manifest(folder, "bert", facts)

    if earlier is None:
        on_first_process(create)
    log.info(
        f"{stored.name} on {layout}\n{facts['tokens']:,} tokens in {len(pairs):,} examples: "
        f"{section.epochs:g} epochs are {total:,} steps"
    )
    with sole_trainer(path / "bert.json"):
        train(trainer, batch, score, path, peak_flops=layout.device.peak_flops, on_step=on_step)
        _, best = best_parameters(path, trainer.abstract_state.parameters)
        on_first_process(partial(stored.export, best, path))
        on_first_process(partial(shutil.rmtree, path / "checkpoints"))


def train_tokens(notes: TableLike, start: PathLike, leave_out: Sequence[TableLike]) -> int:
    """The most that notes_pretrain.corpus_tokens can be."""
    table, _ = leaving_out(read_notes(notes, counted=False), leave_out, None)
    texts = table.in_split("train").texts
    wordpiece = StoredBert.open(start).wordpiece
    return len(Sentences.of(texts, wordpiece, pair_capacity(Config().notes.chunk_tokens)).tokens.items)


def _pairs(notes: Notes, stored: StoredBert, settings: Config) -> tuple[Pairs, Pairs]:
    """Of train and of tuning. Notes are shuffled first, so that a cut keeps a fair sample."""
    length = settings.notes.chunk_tokens
    asked = settings.notes_pretrain.corpus_tokens
    made = []
    for split, most in (("train", asked), ("tuning", _TUNING_TOKENS)):
        texts = notes.in_split(split).texts
        shuffled = texts.take(np.random.default_rng(0).permutation(len(texts)))
        sentences = Sentences.of(shuffled, stored.wordpiece, pair_capacity(length), most)
        if not (found := len(sentences.tokens.items)):
            raise MotorError(f"{notes.source}: its {split} notes have no words. Check the column text.")
        if split == "train" and found < (asked or 0):
            raise MotorError(
                f"{notes.source}: its train notes have {found:,} tokens. Set notes_pretrain.corpus_tokens to at "
                "most that."
            )
        made.append(Pairs(sentences, stored.wordpiece, length))
    return made[0], made[1]


def _stream(pairs: Pairs, seed: int) -> Any:
    """The example at each place of an endless stream. Each epoch has its own order, pairs and masks."""
    order = lru_cache(2)(lambda epoch: np.random.default_rng([seed, 0, epoch]).permutation(len(pairs)))

    def row(index: int | None) -> Masked:
        if index is None:
            return pairs.empty()
        epoch, place = divmod(index, len(pairs))
        return pairs.example(order(epoch)[place], np.random.default_rng([seed, 1, index]))

    return row


def _require_same(path: Path, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    was = flatten(earlier["config"])
    asked = flatten(now["config"])
    changed = [
        f"with {k}={v}, not {asked[k]}" for k, v in was.items() if v != asked[k] and k not in steps.HOW
    ]
    changed += [f"from {earlier['start']}"] if earlier["start"] != now["start"] else []
    changed += (
        ["on other notes, or with another --leave-out"]
        if earlier["corpus_hash"] != now["corpus_hash"]
        else []
    )
    if changed:
        raise MotorError(
            f"{path}: was started {changed[0]}. Resume it as it was, or pass --overwrite to start anew."
        )
