"""Weighted counts of concordant pairs in O(n log n), for many weightings of the same rows."""

import numpy as np

from motor_jax.ragged import offsets_of


class PrefixRanks:
    """For each query, the weight of `scores[:stop]` below its score, with ties counting half.

    This is a wavelet matrix. Rows are partitioned by each bit of their rank in turn; that and each
    query's path through it are found once, so that a new weighting costs one cumulative sum per bit.
    The rows that every prefix holds need none of that, and are only counted by rank.
    """

    def __init__(self, scores: np.ndarray, query_scores: np.ndarray, stops: np.ndarray) -> None:
        levels, query_rank = np.unique(query_scores, return_inverse=True)
        query_rank = 2 * query_rank + 1  # odd ranks equal a query's score, and even ones lie between
        scores = scores[: stops.max()]
        self._shared = stops.min()
        below = np.searchsorted(levels, scores)
        rank = 2 * below + (levels.take(below, mode="clip") == scores)
        self._shared_rank = rank[: self._shared]
        self._query_rank = query_rank
        self._ranks = 2 * len(levels) + 1
        rows = np.arange(self._shared, len(scores))
        low = np.zeros_like(stops)
        high = stops - self._shared
        self._terms: list[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = []
        # Takes and products, as masks and `where` are several times slower on bits that cannot be guessed.
        for bit in reversed(range((2 * len(levels)).bit_length())):
            is_zero = (rank.take(rows) & 1 << bit) == 0
            query_bit = query_rank >> bit & 1
            zeros = offsets_of(is_zero)
            zero_rows = rows.take(np.flatnonzero(is_zero))
            ends = [zeros.take(low), zeros.take(high)]
            self._terms.append((zero_rows, ends[0] * query_bit, ends[1] * query_bit, 1))
            low, high = (
                end + query_bit * (zeros[-1] + at - 2 * end)
                for at, end in zip((low, high), ends, strict=True)
            )
            rows = np.concatenate([zero_rows, rows.take(np.flatnonzero(~is_zero))])
        self._terms.append((rows, low, high, 0.5))

    def weight_below(self, weights: np.ndarray) -> np.ndarray:
        by_rank = np.bincount(self._shared_rank, weights[: self._shared], self._ranks)
        total = (np.cumsum(by_rank) - by_rank / 2).take(self._query_rank)
        for rows, low, high, share in self._terms:
            running = np.zeros(len(rows) + 1)
            np.cumsum(weights.take(rows), out=running[1:])
            total += share * (running.take(high) - running.take(low))
        return total
