"""The pretraining tasks: the next occurrence of a code (Appendix O), death, and rules on values."""

import numpy as np
import polars as pl
from scipy.special import entr

from motor_jax.config.schema import CorpusConfig
from motor_jax.corpus.statistics import CodeCounts, kinds_of, required_codes, subjects_with
from motor_jax.io.disclosure import FEWEST_SUBJECTS
from motor_jax.messages import MotorError
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import Ragged
from motor_jax.records import meds
from motor_jax.records.corrections import is_death
from motor_jax.records.dataset import Dataset
from motor_jax.records.ontology import Ontology
from motor_jax.records.patterns import in_one_unit
from motor_jax.records.shard import NO_TEXT, Events, Shard
from motor_jax.records.values import RuleFinder, ValueRule, settle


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
        self._direct_events = np.zeros(len(ontology), np.int64)

    def add(self, parts: Parts) -> None:
        self.everyone += parts["everyone"]
        self.subjects += parts["target_subjects"]
        self._direct_events += parts["target_events"]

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

        events = self._direct_events @ ontology.lineage.sign()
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


def dying(shard: Shard) -> np.ndarray:
    """The subjects whose follow-up ends in death."""
    return np.flatnonzero(shard.is_observed(np.arange(len(shard)), shard.death))


def choose_extra_tasks(
    dataset: Dataset, counts: CodeCounts, deaths: int, withheld: np.ndarray, config: CorpusConfig
) -> pl.DataFrame:
    """As `code` and `kind`. A rule is named with its bound, so a run's task is the same at any site."""
    ontology = dataset.ontology
    numbers = counts.numbers.total()
    found = [in_one_unit(dataset, ValueRule.parse(text)) for text in config.value_rules]
    asked = [rule for rule, _ in found]
    covered = [codes for _, codes in found]
    for rule, codes in zip(asked, covered, strict=True):
        if withheld[codes].all():
            raise MotorError(
                f"corpus.value_rules has {rule}, but that code is withheld. Drop one of the two."
            )
    rules = settle(asked, numbers, covered)

    subjects = np.where(withheld, 0, counts.subjects_with_number)
    commonest = np.argsort(-subjects, kind="stable")[: config.value_codes]
    for code in commonest[subjects[commonest] >= config.min_subjects].tolist():
        of_code = numbers.filter(code=code)
        for share in config.value_percentiles:
            if subjects[code] * min(share, 100 - share) / 100 < min(config.min_subjects, FEWEST_SUBJECTS):
                continue  # the bound would be a few people's own value
            rule = ValueRule(ontology.codes[code], ">=" if share >= 50 else "<", share, is_percentile=True)
            rules += filter(None, [rule.settled(of_code)])

    names = dict.fromkeys(map(str, rules), "value")
    withholds_death = (withheld & is_death(ontology, dataset.config)).any()
    if config.death_task and deaths >= config.min_subjects and not withholds_death:
        names[meds.DEATH] = "death"
    return pl.DataFrame(list(names.items()), {"code": pl.String, "kind": pl.String}, orient="row")


class TaskFinder:
    """The events that are occurrences of a table of tasks. A death or a rule met is an event of a further code."""

    def __init__(self, tasks: pl.DataFrame, ontology: Ontology, withheld: np.ndarray) -> None:
        values, death = ((tasks["kind"] == kind).arg_true().to_numpy() for kind in ("value", "death"))
        extra = np.concatenate([values, death]).astype(np.int32)
        codes = ontology.index(tasks["code"]).copy()
        codes[tasks["kind"] != "code"] = -1
        self.tasks_of_code = Ragged.joined(
            [ontology.lineage_among(codes), Ragged(np.arange(len(extra) + 1), extra)]
        )
        self._rules = RuleFinder([ValueRule.named(name) for name in tasks["code"].gather(values)], ontology)
        self._withheld = withheld
        self._values = len(values)
        self._has_death = bool(len(death))

    def __call__(self, shard: Shard) -> Events:
        parts = [target_events(shard, self._withheld)]
        first = len(self._withheld)
        if self._values:
            met = self._rules(parts[0])
            parts.append(met._replace(code=met.code + first))
        if self._has_death:
            died = dying(shard)
            code, number, text = (
                np.full(len(died), fill) for fill in (first + self._values, np.nan, NO_TEXT)
            )
            parts.append(Events(died, shard.death[died], code, number, text))
        if len(parts) == 1:
            return parts[0]
        columns = (np.concatenate(column, dtype=column[0].dtype) for column in zip(*parts, strict=True))
        return Events(*columns).in_order()
