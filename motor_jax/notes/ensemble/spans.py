"""A note as the vectors of its spans: runs of a few tokens, each read in its sentence by a frozen BERT."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from motor_jax.ragged import offsets_of

if TYPE_CHECKING:
    from motor_jax.notes.bert.sentences import FrozenBert

# Not at a lone line break, as many notes are wrapped. Some exports put a comma in the place of one.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?:,+\s*|\s+)|\n\s*\n")
_SPAN_TOKENS = 4
_SHORT_LENGTHS = (8, 12, 16, 20, 24, 32, 48, 64)


class Spans(NamedTuple):
    vectors: np.ndarray  # [spans, width], each of length 1
    counts: np.ndarray  # of each text. One with no token has a single span of zeros

    @property
    def starts(self) -> np.ndarray:
        return offsets_of(self.counts)[:-1]

    def means(self) -> np.ndarray:
        """[texts, width]"""
        return unit(np.add.reduceat(self.vectors, self.starts))


def sentences_of(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()] or [""]


def row_lengths(longest: int) -> list[int]:
    return [*(length for length in _SHORT_LENGTHS if length < longest), longest]


def read_spans(bert: "FrozenBert", texts: Sequence[str]) -> tuple[Spans, Spans]:
    """By note, and the same by sentence. Nothing is cut: a sentence too long for the BERT is read in parts."""
    split = [sentences_of(text) for text in texts]
    tokens = bert.stored.wordpiece([sentence for note in split for sentence in note])
    parts, per_sentence = tokens.in_parts(bert.capacity)
    offsets = offsets_of(np.maximum(-(-parts.lengths // _SPAN_TOKENS), 1))
    vectors = np.zeros((offsets[-1], bert.stored.shape.hidden_size), np.float32)
    for part, states in bert(parts):
        if len(words := states[1:-1]):
            sums = np.add.reduceat(words, range(0, len(words), _SPAN_TOKENS))
            vectors[offsets[part] : offsets[part + 1]] = unit(sums)
    by_sentence = offsets[offsets_of(per_sentence)]
    by_note = by_sentence[offsets_of(np.fromiter(map(len, split), int))]
    return Spans(vectors, np.diff(by_note)), Spans(vectors, np.diff(by_sentence))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
