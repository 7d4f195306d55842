"""Choosing the codes whose next occurrence the model learns to predict (Appendix O)."""

import numpy as np
import polars as pl
from scipy.special import entr

from motor_jax.corpus.statistics import subjects_with
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard


def target_events(shard: Shard, withheld: np.ndarray) -> Events:
    """The events that can be occurrences: dated, within follow-up, and not of a withheld code."""
    events = shard.history
    followed = (events.time > shard.entry[events.subject]) & (
        events.time <= shard.follow_up_end[events.subject]
    )
    return events.where(followed & ~withheld[events.code])


class TaskCounts:
    """How many training subjects and events each code has, with its descendants, among target events."""

    def __init__(self, ontology: Ontology, withheld: np.ndarray) -> None:
        self._ontology, self._withheld = ontology, withheld
        self._everyone = 0
        self._subjects = np.zeros(len(ontology), np.int64)
        self._own_events = np.zeros(len(ontology), np.int64)

    def add(self, shard: Shard) -> None:
        events = target_events(shard, self._withheld)
        self._everyone += len(shard)
        self._subjects += subjects_with(events, len(shard), self._ontology)
        self._own_events += np.bincount(events.code, minlength=len(self._ontology))

    def choose(self, tasks: int, min_subjects: int) -> pl.DataFrame:
        """The codes of highest entropy given their parents: H(C|O) = p(O) · H(p(C) / p(O)).

        With several parents, p(O) is that of the rarest. A code with the very same events as a parent
        would be the same task twice, and is left out.
        """
        ontology, subjects = self._ontology, self._subjects
        with_parents = np.full(len(ontology), self._everyone)
        np.minimum.at(with_parents, ontology.child, subjects[ontology.parent])
        share = subjects / np.maximum(with_parents, 1)
        entropy = with_parents / self._everyone * (entr(share) + entr(1 - share))

        events = self._own_events @ ontology.lineage.sign()
        # On a cycle each code is the other's parent, and one must stay.
        depth = np.diff(ontology.lineage.indptr) * len(ontology) + np.arange(len(ontology))
        same = (events[ontology.child] == events[ontology.parent]) & (
            depth[ontology.child] > depth[ontology.parent]
        )
        eligible = subjects >= min_subjects
        eligible[ontology.child[same]] = False
        table = pl.DataFrame({"code": ontology.codes, "subjects": subjects, "entropy": entropy}).filter(
            eligible
        )
        return table.sort("entropy", "subjects", "code", descending=[True, True, False]).head(tasks)
