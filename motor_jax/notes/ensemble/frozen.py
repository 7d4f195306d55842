"""The members of a stack that read notes through a frozen BERT. Its spans are computed once, and kept on disk."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from motor_jax.io.arrays import read_array
from motor_jax.messages import MotorError
from motor_jax.notes.bert.sentences import FrozenBert
from motor_jax.notes.ensemble import members
from motor_jax.notes.ensemble.attention import Blocks
from motor_jax.notes.ensemble.spans import Spans, read_spans
from motor_jax.notes.reading.table import Notes
from motor_jax.parallel.journal import Parts, Work

_NOTES_AT_ONCE = 200


def frozen_members(
    splits: members.Splits, bert: FrozenBert, descriptions: Sequence[str], views: Sequence[str], work: Work
) -> dict[str, members.BaseLearner]:
    """A ridge on the mean state beside those `views` of the words, and attention."""
    train, tuning = (_on_disk(bert, notes, work) for notes in (splits.train, splits.tuning))
    start = members.first_queries(splits, descriptions, bert.means)
    return {
        "ridge": members.ridge(splits, views, [members.means_of(train), members.means_of(tuning)]),
        "attention": members.attending(splits, train, tuning, start),
    }


def _on_disk(bert: FrozenBert, notes: Notes, work: Work) -> Blocks:
    folder = work.scratch()
    texts = notes.texts

    def encode(first: int) -> Parts:
        spans, _ = read_spans(bert, texts[first : first + _NOTES_AT_ONCE])
        if not np.isfinite(spans.vectors).all():
            raise MotorError(
                f"{bert.stored.name}: gives states that are not finite. Copy or download it again."
            )
        np.save(folder / f"{first}.npy", spans.vectors.astype(np.float16))
        return {"counts": spans.counts}

    firsts = range(0, len(texts), _NOTES_AT_ONCE)
    done = work.map_here(f"Reading {notes.table['split'][0]} notes", encode, firsts)
    files: dict[Path, np.ndarray] = {
        folder / f"{first}.npy": parts["counts"] for first, parts in zip(firsts, done, strict=True)
    }

    def blocks() -> Iterator[Spans]:
        return (Spans(read_array(file).astype(np.float32), counts) for file, counts in files.items())

    return blocks
