"""Choosing the codes whose next occurrence the model learns to predict (Appendix O)."""

import numpy as np
import polars as pl
from scipy.special import entr

from motor_jax.config.schema import CorpusConfig
from motor_jax.corpus.kinds import kinds_of, required_codes
from motor_jax.corpus.statistics import subjects_with
from motor_jax.parallel.journal import Parts
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard


def target_events(shard: Shard, withheld: np.ndarray) -> Events:
    """The events that can be occurrences: dated, within follow-up, and not of a withheld code."""
    events = shard.occurrences(~withheld)
    return events.where(shard.is_observed(events.subject, events.time))


def count_targets(shard: Shard, ontology: Ontology, withheld: np.ndarray) -> Parts:
    """One shard's share of TaskCounts."""
    events = target_events(shard, withheld)
    return {
        "target_subjects": subjects_with(events, len(shard), ontology),
        "target_events": np.bincount(events.code, minlength=len(ontology)),
    }


class TaskCounts:
    """How many training subjects and events each code has, with its descendants, among target events."""

    def __init__(self, ontology: Ontology) -> None:
        self._ontology = ontology
        self.everyone = 0  # who has a dated record
        self.subjects = np.zeros(len(ontology), np.int64)
        self._own_events = np.zeros(len(ontology), np.int64)

    def add(self, parts: Parts) -> None:
        self.everyone += parts["everyone"]
        self.subjects += parts["target_subjects"]
        self._own_events += parts["target_events"]

    def choose(self, config: CorpusConfig) -> pl.DataFrame:
        """The codes of highest entropy given their parents: H(C|O) = p(O) · H(p(C) / p(O)).

        With several parents, p(O) is that of the rarest. A code with the very same events as a parent
        would be the same task twice, and is left out.
        """
        ontology = self._ontology
        subjects = self.subjects
        with_parents = np.full(len(ontology), self.everyone)
        np.minimum.at(with_parents, ontology.child, subjects[ontology.parent])
        share = subjects / np.maximum(with_parents, 1)
        entropy = with_parents / max(self.everyone, 1) * (entr(share) + entr(1 - share))

        events = self._own_events @ ontology.lineage.sign()
        # On a cycle each code is the other's parent, and one must stay.
        depth = np.diff(ontology.lineage.indptr) * len(ontology) + np.arange(len(ontology))
        same = (events[ontology.child] == events[ontology.parent]) & (
            depth[ontology.child] > depth[ontology.parent]
        )
        eligible = subjects >= config.min_subjects
        required = required_codes(ontology, config.required_tasks, eligible, "corpus.required_tasks")
        eligible[ontology.child[same]] = False
        table = pl.DataFrame(
            {"code": ontology.codes, "subjects": subjects, "entropy": entropy, "required": required}
        )
        ranked = table.filter(eligible | required).sort(
            "entropy", "subjects", "code", descending=[True, True, False]
        )
        turn = pl.int_range(pl.len())
        if config.share_among_kinds:
            turn = turn.over(pl.lit(kinds_of(ranked["code"])))
        by_turn = ranked.with_row_index("rank").sort(~pl.col("required"), turn, "rank")
        return by_turn.head(max(config.tasks, int(required.sum()))).sort("rank").drop("rank", "required")
