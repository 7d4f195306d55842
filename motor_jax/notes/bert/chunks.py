"""A note as chunks that BERT can read, and its probabilities from theirs."""

from collections.abc import Sequence

import numpy as np

from motor_jax.messages import log, show_progress
from motor_jax.notes.bert.network import Text
from motor_jax.notes.bert.wordpiece import WordPiece
from motor_jax.ragged import Ragged, offsets_of, spans

_NOTES_AT_ONCE = 1_000
_POOLING_SCALE = 2  # c of Huang et al., ClinicalBERT (2019)


class Chunks:
    """The first `most` chunks of each note, of `length` tokens with [CLS] and [SEP]. An empty note has one."""

    def __init__(self, texts: Sequence[str], wordpiece: WordPiece, length: int, most: int) -> None:
        self._wordpiece = wordpiece
        self._length = length
        capacity = length - 2
        parts = []
        self.cut_short = 0
        self.limit = capacity * most
        for first in range(0, len(texts), _NOTES_AT_ONCE):
            show_progress("Tokenising", first, len(texts))
            whole = wordpiece(texts[first : first + _NOTES_AT_ONCE])
            kept = np.minimum(whole.lengths, self.limit)
            starts = whole.offsets[:-1]
            parts.append(Ragged(offsets_of(kept), whole.items[spans(starts, starts + kept)]))
            self.cut_short += int((whole.lengths > kept).sum())
        show_progress("Tokenising", len(texts), len(texts))
        self._tokens, self.per_note = Ragged.joined(parts).in_parts(capacity)
        self.note = np.repeat(np.arange(len(texts)), self.per_note)

    def __len__(self) -> int:
        return len(self.note)

    def log(self, which: str) -> None:
        log.info(
            f"{which}: {len(self.per_note):,} notes in {len(self):,} chunks. "
            f"{self.cut_short:,} were cut short, after {self.limit:,} tokens."
        )

    def text(self, chunk: int | None) -> Text:
        """One row, or padding."""
        words = self._wordpiece
        tokens = [] if chunk is None else [words.first, *self._tokens[chunk].tolist(), words.separator]
        ids = np.full(self._length, words.pad, np.int32)
        ids[: len(tokens)] = tokens
        return Text(ids, np.int32(self._length), np.int32(len(tokens)))

    def pooled(self, probabilities: np.ndarray) -> np.ndarray:
        """From [chunks, labels] to [notes, labels]: the more chunks, the more their mean counts against their top."""
        starts = offsets_of(self.per_note)[:-1]
        count = self.per_note[:, None]
        top = np.maximum.reduceat(probabilities, starts)
        mean = np.add.reduceat(probabilities, starts) / count
        return (top + mean * count / _POOLING_SCALE) / (1 + count / _POOLING_SCALE)
