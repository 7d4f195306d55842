"""Cutting records into segments, and planning which segments share a pack."""

import numpy as np

from motor_jax.corpus.store import Store
from motor_jax.ragged import Ragged

_OPEN_PACKS = 64

# A segment is a range of its subject's tokens, with the rows and the occurrences listed there.
SEGMENT = np.dtype([("subject", "<i8"), ("tokens", "<i8", 2), ("rows", "<i8", 2), ("occurrences", "<i8", 2)])


def pack_capacity(store: Store, tokens: int, tasks: int) -> np.ndarray:
    """The capacity of a pack for tokens, rows, occurrences and static facts.

    The last three follow the store's averages, with enough to spare that tokens nearly always run out
    first. One token always fits: it has at most two rows, and a cut carries at most one of each task.
    """
    per_token = tokens / len(store.tokens.items)
    rows = min(2 * tokens, 1.3 * per_token * len(store.rows.items) + 2)
    occurrences = 3 * per_token * len(store.occurrences.items) + 3 * tasks
    facts = 2 * per_token * len(store.facts.items) + store.facts.lengths.max() + 1
    return np.array([tokens, *(-(-np.array([rows, occurrences, facts]) // 128) * 128)], np.int64)


def cut_segments(store: Store, capacity: np.ndarray, tasks: int) -> tuple[np.ndarray, np.ndarray]:
    """Segments that cover every token once, and the size of each."""
    sizes = np.stack([part.lengths for part in (store.tokens, store.rows, store.occurrences, store.facts)], 1)
    whole = (sizes <= capacity).all(axis=1)
    segments = np.zeros(whole.sum(), SEGMENT)
    segments["subject"] = np.flatnonzero(whole)
    for column, name in enumerate(["tokens", "rows", "occurrences"]):
        segments[name][:, 1] = sizes[whole, column]
    cut = [
        part for subject in np.flatnonzero(~whole).tolist() for part in _cut(store, subject, capacity, tasks)
    ]
    segments = np.concatenate([segments, np.array(cut, SEGMENT)])

    subject = segments["subject"]
    tokens, rows, occurrences = (np.diff(segments[name])[:, 0] for name in ["tokens", "rows", "occurrences"])
    carried = np.minimum(sizes[subject, 2] - segments["occurrences"][:, 1], tasks)
    return segments, np.stack([tokens, rows, occurrences + carried, sizes[subject, 3]], axis=1)


def _cut(store: Store, subject: int, capacity: np.ndarray, tasks: int) -> list[tuple]:
    tokens = np.arange(len(store.tokens[subject]) + 1)
    rows = np.searchsorted(store.rows[subject]["token"], tokens)
    before = np.stack([tokens, rows, np.searchsorted(store.occurrences[subject]["row"], rows)])
    free = capacity[:3] - [0, 0, tasks]
    segments = []
    start = 0
    while start < tokens[-1]:
        ends = (
            np.searchsorted(used, used[start] + most, "right")
            for used, most in zip(before, free, strict=True)
        )
        stop = min(ends) - 1
        segments.append((subject, *before[:, [start, stop]]))
        start = int(stop)
    return segments


def first_fit(sizes: np.ndarray, capacity: np.ndarray) -> Ragged:
    """The segments of each pack. Each goes to the first open pack that it fits, else the fullest is closed."""
    free = np.tile(capacity[:, None], _OPEN_PACKS)
    open_packs = list(range(_OPEN_PACKS))
    packs = _OPEN_PACKS
    pack_of = np.empty(len(sizes), np.int64)
    for segment, size in enumerate(sizes[:, :, None]):
        fits = (free >= size).all(axis=0)
        slot = fits.argmax()
        if not fits[slot]:
            slot = free[0].argmin()
            free[:, slot] = capacity
            open_packs[slot] = packs
            packs += 1
        free[:, slot] -= size[:, 0]
        pack_of[segment] = open_packs[slot]
    order = np.argsort(pack_of, kind="stable")
    return Ragged.from_owners(pack_of[order], 0, order)
