"""Rules on measured values, such as `LAB/creatinine >= 2` or `LAB/creatinine >= p90`."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from motor_jax.messages import MotorError
from motor_jax.ragged import Ragged, firsts
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import ABOVE, BELOW, Events
from motor_jax.records.units import UNIT_INFIX

_DROPPED_MANTISSA_BITS = 11  # leaves 12, or nearly four digits
_RULE = re.compile(r"\s*(.*?\S)\s*(>=|<=|>|<)\s*(p?)([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*")


class ValueRule(NamedTuple):
    pattern: str
    sign: str
    bound: float
    is_percentile: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _RULE.fullmatch(text)
        if not found or (found[3] and not 0 < float(found[4]) < 100):
            raise MotorError(
                f"{text!r} is not a rule on values. Write a code pattern, one of >= > <= <, and a number with no "
                "unit or a percentile, such as 'LAB/creatinine >= 2' or 'LAB/creatinine >= p90'."
            )
        return cls(found[1], found[2], float(found[4]), bool(found[3]))

    @classmethod
    def named(cls, name: str) -> Self:
        """From what `str` gave for a settled rule. A code keeps any spaces at its ends."""
        pattern, sign, bound = name.rsplit(" ", 2)
        return cls(pattern, sign, float(bound))

    def __str__(self) -> str:
        return f"{self.pattern} {self.sign} {('p' if self.is_percentile else '')}{self.bound:.9g}"

    def settled(self, numbers: pl.DataFrame) -> "ValueRule | None":
        """With a percentile replaced by the cut that comes nearest to it, or None if the values never differ.

        `numbers` counts the pattern's values, as `count_numbers` does.
        """
        if not self.is_percentile:
            return self
        values, counts = numbers.group_by("number").agg(pl.col("count").sum()).sort("number")
        if len(values) < 2:
            return None
        below = counts.cum_sum().to_numpy()[:-1] / counts.sum()
        cut = values[int(np.abs(below - self.bound / 100).argmin()) + 1]
        spellings = np.array([f"{cut:.{digits}e}" for digits in range(9)], float)
        shortest = spellings[rounded_down(spellings.astype(np.float32)) == cut][0]
        return ValueRule(self.pattern, ">=" if ">" in self.sign else "<", float(shortest))


def codes_of_rule(ontology: Ontology, pattern: str) -> np.ndarray:
    """Values in another unit than their code's usual one count only if the pattern names that unit."""
    covered = ontology.matching([pattern])
    if UNIT_INFIX not in pattern:
        indices = np.flatnonzero(covered)
        covered[indices] = ~ontology.codes.gather(indices).str.contains(UNIT_INFIX, literal=True).to_numpy()
    return covered


class RuleFinder:
    """Finds the events that meet some rules, none of which is still a percentile."""

    def __init__(self, rules: Sequence[ValueRule], ontology: Ontology) -> None:
        covered = {pattern: codes_of_rule(ontology, pattern) for pattern in {rule.pattern for rule in rules}}
        pairs = [(code, n) for n, rule in enumerate(rules) for code in np.flatnonzero(covered[rule.pattern])]
        code, rule = np.array(sorted(pairs), np.int32).reshape(-1, 2).T
        self._rules_of_code = Ragged.from_owners(code, len(ontology), rule)
        self._bound = np.array([rule.bound for rule in rules], np.float32)  # as values are stored
        self._above = np.array([">" in rule.sign for rule in rules], bool)
        self._or_equal = np.array(["=" in rule.sign for rule in rules], bool)

    def __call__(self, events: Events) -> Events:
        """An event once for each rule that it meets, with that rule's number as its code."""
        judged, met, is_open = self._judged(events)
        return judged.where(met & ~is_open)

    def undecided(self, events: Events) -> int:
        """How often a bound leaves a rule open, as `<0.04` does `>= 0.01`. The rule is then not met."""
        return int(self._judged(events)[2].sum())

    def _judged(self, events: Events) -> tuple[Events, np.ndarray, np.ndarray]:
        events = events.where((self._rules_of_code.lengths > 0).take(events.code) & ~np.isnan(events.number))
        rules = self._rules_of_code.take(events.code)
        judged = events.where(rules.owners)._replace(code=rules.items)
        rule = rules.items
        number = judged.number
        bound = self._bound[rule]
        met = np.where(number == bound, self._or_equal[rule], (number > bound) == self._above[rule])
        return judged, met, judged.text == np.where(met == self._above[rule], BELOW, ABOVE)


def rounded_down(number: np.ndarray) -> np.ndarray:
    """Float32 values on a grid coarse enough to count exactly in little memory."""
    bits = (number + np.float32(0)).view(np.uint32)
    low = np.uint32(2**_DROPPED_MANTISSA_BITS - 1)
    return (np.where(number < 0, bits + low, bits) & ~low).view(np.float32)


def count_numbers(measured: Events) -> pl.DataFrame:
    """How many of the events, which all have a number, have each code and rounded number."""
    bits = np.sort(measured.code.astype(np.int64) << 32 | rounded_down(measured.number).view(np.uint32))
    starts = np.flatnonzero(firsts(bits))
    return pl.DataFrame(
        {
            "code": (bits[starts] >> 32).astype(np.int32),
            "number": bits[starts].astype(np.uint32).view(np.float32),
            "count": np.diff(starts, append=len(bits)),
        }
    )


def settle(
    rules: Sequence[ValueRule], numbers: pl.DataFrame, covered: Sequence[np.ndarray]
) -> list[ValueRule]:
    """Each of the user's rules with a fixed bound. `covered` marks the codes of each."""
    settled = []
    for rule, codes in zip(rules, covered, strict=True):
        counts = numbers.filter(pl.col("code").is_in(np.flatnonzero(codes)))
        if counts.is_empty() or (fixed := rule.settled(counts)) is None:
            cause = "no number" if counts.is_empty() else "only one value"
            raise MotorError(f"{rule}: the training subjects have {cause} for that code. Name another.")
        settled.append(fixed)
    return settled
