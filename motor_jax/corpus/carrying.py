"""What a segment is handed beside its own tokens: static facts, and a summary of the record before it."""

from dataclasses import dataclass

import numpy as np

from motor_jax.config.schema import ModelConfig
from motor_jax.corpus.tokenizer import Timelines
from motor_jax.ragged import Ragged


@dataclass(frozen=True)
class Carrier:
    """The summary is each code's latest token."""

    codes: np.ndarray | None = None  # of each token of the vocabulary. Without them there is no summary

    def earlier_tokens(self, timelines: Timelines, subject: np.ndarray, start: np.ndarray) -> Ragged:
        """For the segments that begin at these places of their subjects' timelines."""
        lengths = np.zeros(len(subject), np.int64)
        found = [np.zeros(0, np.int32)]
        if self.codes is not None:
            for segment in np.flatnonzero(start):
                before = timelines.tokens[subject[segment]]["token"][: start[segment]]
                latest = np.full(self.codes.max() + 1, -1)
                np.maximum.at(latest, self.codes[before], np.arange(len(before)))
                found.append(before[latest[latest >= 0]])
                lengths[segment] = len(found[-1])
        return Ragged.from_owners(
            np.repeat(np.arange(len(subject)), lengths), len(subject), np.concatenate(found)
        )

    def room(self, timelines: Timelines, subject: np.ndarray, start: np.ndarray) -> np.ndarray:
        """At most how many facts and earlier tokens each of those segments has."""
        room = timelines.facts.lengths[subject]
        if self.codes is None:
            return room
        distinct = np.zeros(len(timelines.subjects), np.int64)
        for cut in np.unique(subject[start > 0]):
            distinct[cut] = np.count_nonzero(np.bincount(self.codes[timelines.tokens[cut]["token"]]))
        return room + np.minimum(distinct[subject], start)


def history_seen(tokens: np.ndarray, config: ModelConfig) -> str:
    """In words, for moments with so many tokens before them."""
    reach = config.layers * (config.window - 1) + 1
    share = np.minimum(tokens, reach).sum() / tokens.sum() if tokens.any() else 1
    rest = (
        "Each code's latest token carries the rest." if config.carries_history else "The model sees no more."
    )
    return (
        f"Attention reaches the last {reach:,} tokens: the whole history at {np.mean(tokens <= reach):.0%} of "
        f"these moments, and {share:.0%} of their tokens. {rest}"
    )
