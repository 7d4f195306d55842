"""Pretraining's examples: pairs of runs of whole sentences, with some words hidden."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from motor_jax.messages import show_progress
from motor_jax.notes.bert.network import Text
from motor_jax.notes.bert.wordpiece import WordPiece
from motor_jax.ragged import Ragged, offsets_of, spans

FOLLOWS = 0
RANDOM = 1
NO_PAIR = -1

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n\s*\n")  # not a lone line break: many notes are wrapped
_MASKED = 0.15
_AS_MASK = 0.8
_AS_OTHER_WORD = 0.1
_NOTES_AT_ONCE = 1_000
_DRAWS = 10


@dataclass(frozen=True)
class Sentences:
    tokens: Ragged  # of each sentence
    notes: np.ndarray  # the offsets of each note's sentences

    @classmethod
    def of(
        cls, texts: Sequence[str], wordpiece: WordPiece, longest: int, most_tokens: int | None = None
    ) -> Self:
        """A sentence of more than `longest` tokens becomes several. The text ends after `most_tokens`."""
        parts = []
        note_tokens = []
        total = 0
        for first in range(0, len(texts), _NOTES_AT_ONCE):
            show_progress("Tokenising", first, len(texts))
            split = [_SENTENCE_END.split(text) for text in texts[first : first + _NOTES_AT_ONCE]]
            parts.append(wordpiece([sentence for note in split for sentence in note]))
            note_tokens.append(np.diff(parts[-1].offsets[offsets_of(np.fromiter(map(len, split), int))]))
            total += len(parts[-1].items)
            if most_tokens is not None and total >= most_tokens:
                break
        show_progress("Tokenising", len(texts), len(texts))
        whole = Ragged.joined(parts)
        end = min(total, most_tokens or total)
        pieces = -(-whole.lengths // longest)
        starts = np.repeat(whole.offsets[:-1], pieces) + longest * spans(np.zeros_like(pieces), pieces)
        offsets = np.append(starts[starts < end], end)
        note_starts = np.unique(np.minimum(offsets_of(np.concatenate(note_tokens)), end))
        return cls(Ragged(offsets, whole.items[:end]), np.searchsorted(offsets, note_starts))

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (self.tokens.items, self.tokens.offsets, self.notes):
            digest.update(part.data)
        return digest.hexdigest()

    def note_of(self, sentence: int) -> int:
        return int(np.searchsorted(self.notes, sentence, "right")) - 1

    def end_of_run(self, sentence: int, capacity: int) -> int:
        """Where the longest run ends that starts at `sentence`, stays in its note and has at most `capacity` tokens."""
        fits = np.searchsorted(self.tokens.offsets, self.tokens.offsets[sentence] + capacity, "right") - 1
        return int(min(fits, self.notes[self.note_of(sentence) + 1]))

    def run(self, start: int, stop: int) -> np.ndarray:
        return self.tokens.items[self.tokens.offsets[start] : self.tokens.offsets[stop]]


class Masked(NamedTuple):
    text: Text
    positions: Any  # of the words to predict, then zeros
    words: Any
    follows: Any  # FOLLOWS, RANDOM or NO_PAIR


class Pairs:
    """The notes cut into windows that fill an example. A window of one sentence has no pair."""

    def __init__(self, sentences: Sentences, wordpiece: WordPiece, length: int) -> None:
        self.sentences = sentences
        self._wordpiece = wordpiece
        self._length = length
        self._capacity = pair_capacity(length)
        bounds = [0]
        while bounds[-1] < sentences.notes[-1]:
            bounds.append(sentences.end_of_run(bounds[-1], self._capacity))
        self._bounds = np.array(bounds)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def example(self, window: int, rng: np.random.Generator) -> Masked:
        first, second, follows = self._pair(window, rng)
        words = self._wordpiece
        row = self.empty()
        ends = [words.separator] if len(second) else []
        ids = np.concatenate([[words.first], first, [words.separator], second, ends]).astype(np.int32)
        candidates = np.r_[1 : 1 + len(first), 2 + len(first) : 2 + len(first) + len(second)]
        positions = np.sort(rng.choice(candidates, _masked_of(len(candidates)), replace=False))
        row.positions[: len(positions)] = positions
        row.words[: len(positions)] = ids[positions]
        fate = rng.random(len(positions))
        others = rng.choice(words.ordinary, len(positions))
        ids[positions] = np.select(
            [fate < _AS_MASK, fate < _AS_MASK + _AS_OTHER_WORD], [words.mask, others], ids[positions]
        )
        row.text.ids[: len(ids)] = ids
        text = Text(row.text.ids, np.int32(len(first) + 2), np.int32(len(ids)))
        return row._replace(text=text, follows=np.int32(follows))

    def empty(self) -> Masked:
        text = Text(np.full(self._length, self._wordpiece.pad, np.int32), np.int32(0), np.int32(0))
        positions, words = np.zeros((2, _masked_of(self._capacity)), np.int32)
        return Masked(text, positions, words, np.int32(NO_PAIR))

    def _pair(self, window: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        sentences = self.sentences
        start, stop = self._bounds[window : window + 2]
        middle = rng.integers(start + 1, stop) if stop - start > 1 else stop
        first = sentences.run(start, middle)
        second = sentences.run(middle, stop)
        note = sentences.note_of(start)
        # A random run has the capacity of the true one, and is found before the toss: else length would tell.
        capacity = len(second) if stop == sentences.notes[note + 1] else self._capacity - len(first)
        if not len(second):
            return first, second, NO_PAIR
        for other in rng.integers(sentences.notes[-1], size=_DRAWS).tolist():
            random = sentences.run(other, sentences.end_of_run(other, capacity))
            if len(random) and sentences.note_of(other) != note:
                return (first, second, FOLLOWS) if rng.random() < 0.5 else (first, random, RANDOM)
        return first, second, NO_PAIR


def pair_capacity(length: int) -> int:
    """The words that a pair can have, beside [CLS] and two [SEP]."""
    return length - 3


def _masked_of(words: int) -> int:
    return max(1, round(_MASKED * words))
