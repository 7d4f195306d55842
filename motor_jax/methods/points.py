"""A clinical score, such as SIRS: points for rules on a subject's latest values. A small file defines one."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from motor_jax.config.loading import SHIPPED, read_named_yaml, shipped_names
from motor_jax.labels.file import Labels
from motor_jax.labels.task import duration_in, require_known_keys
from motor_jax.messages import MotorError, log, nearest
from motor_jax.parallel.journal import Parts
from motor_jax.predictions.risks import SCORE
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.dataset import Dataset
from motor_jax.records.patterns import in_one_unit
from motor_jax.records.shard import Shard
from motor_jax.records.values import RuleFinder, ValueRule

SCORES = SHIPPED / "scores"

_KEYS = ("variables", "within_days", "cutoffs", "points")
_NEARLY_ALL = 0.98  # of a code's values. A rule that so many meet must be for another unit
_LEAST_VALUES = 100  # to tell


class _Finder(NamedTuple):
    """Of one rule, in one data set."""

    item: int
    points: float
    rule: ValueRule
    codes: np.ndarray  # marks those of its variable
    meets: RuleFinder


class PointsScore(NamedTuple):
    """Each item gives the most points of its rules that are met, and the score is their sum."""

    path: Path
    items: Sequence[Mapping[ValueRule, float]]
    variables: Mapping[str, Sequence[str]]  # the patterns that each name in a rule stands for
    within_days: float | None  # an older value gives no points
    cutoffs: list[float]

    @property
    def facts(self) -> dict[str, Any]:
        """For its predictions."""
        items = {
            f"item {number}": " or ".join(f"{rule} ({points:g})" for rule, points in item.items())
            for number, item in enumerate(self.items, 1)
        }
        return {
            "cutoffs": self.cutoffs,
            "settings": {self.path.stem: items | {"within_days": self.within_days}},
        }

    def of_labels(self, dataset: Dataset, labels: Labels) -> pl.Series:
        labels = labels.on_clock_of(dataset)
        finders = [finder for number in range(len(self.items)) for finder in self._finders(dataset, number)]
        job = partial(_score, finders, self.within_days)
        subjects = dataset.find(labels.subject_ids, labels.path)
        indices, parts = zip(*dataset.map_rows(self.path.stem, job, subjects, labels.times), strict=True)
        for finder, (values, met) in zip(
            finders, np.sum([part["counts"] for part in parts], axis=0), strict=True
        ):
            if values >= _LEAST_VALUES and met >= _NEARLY_ALL * values:
                raise MotorError(
                    f"{self.path}: {met / values:.0%} of the values in {dataset.name} meet {finder.rule}, so they "
                    "seem to be in another unit. Give the rule in the data's unit, in a copy of that file."
                )
        return pl.Series(
            SCORE, np.concatenate([part["score"] for part in parts])[np.argsort(np.concatenate(indices))]
        )

    def _finders(self, dataset: Dataset, item: int) -> list[_Finder]:
        finders = []
        for rule, points in self.items[item].items():
            patterns = self.variables.get(rule.pattern, [rule.pattern])
            present = [pattern for pattern in patterns if dataset.covered_by([pattern], False).any()]
            if present:
                rules, codes = zip(
                    *(in_one_unit(dataset, rule._replace(pattern=name)) for name in present), strict=True
                )
                finders.append(
                    _Finder(item, points, rule, np.any(codes, axis=0), RuleFinder(rules, dataset.ontology))
                )
                continue
            lack = f"{self.path}: {dataset.name} has no code for {rule.pattern} ({', '.join(patterns)})."
            if rule.pattern not in self.variables:
                raise MotorError(
                    f"{lack} The nearest codes: {nearest(rule.pattern, dataset.ontology.codes)}."
                )
            log.warning(f"{lack} The rule {rule} gives no points.")
        if not finders:
            raise MotorError(
                f"{self.path}: no rule of its item {item + 1} has a code in {dataset.name}. Name your own codes under "
                "`variables`, in a copy of that file."
            )
        return finders


def read_points(given: object) -> PointsScore | None:
    """None unless it is a YAML file, or a shipped score's name that no file or folder has."""
    if not isinstance(given, str | os.PathLike):
        return None
    name = os.fspath(given)
    is_shipped = name in shipped_names(SCORES) and not Path(name).exists()
    if not is_shipped and Path(name).suffix not in (".yaml", ".yml"):
        return None
    path, content = read_named_yaml(name, SCORES, "score")
    require_known_keys(path, content, _KEYS)
    items, variables, cutoffs = (
        content.get("points"),
        content.get("variables", {}),
        content.get("cutoffs", []),
    )
    cutoffs = cutoffs if isinstance(cutoffs, list) else [cutoffs]
    are_items = isinstance(items, list) and all(
        isinstance(item, dict) and _are_numbers(list(item.values())) for item in items
    )
    if not items or not are_items:
        raise MotorError(f"{path}: needs `points`, a list of items such as {{HR > 90: 1, HR > 130: 3}}.")
    if not _are_numbers(cutoffs) and cutoffs:
        raise MotorError(f"{path}: cutoffs must be a list of numbers, such as [2].")
    if not isinstance(variables, dict):
        raise MotorError(
            f"{path}: variables must give the codes of each name, as in `pulse: [HR, LOINC/8867-4]`."
        )
    rules = [{ValueRule.parse(str(text)): points for text, points in item.items()} for item in items]
    if any(rule.is_percentile for item in rules for rule in item):
        raise MotorError(f"{path}: a score's rules take numbers, and not percentiles.")
    patterns = {
        str(key): list(map(str, codes if isinstance(codes, list) else [codes]))
        for key, codes in variables.items()
    }
    return PointsScore(
        path, rules, patterns, duration_in(path, content, "within_days", 0), sorted(map(float, cutoffs))
    )


def _are_numbers(values: list[object]) -> bool:
    return bool(values) and all(type(value) in (int, float) for value in values)


def _score(
    finders: Sequence[_Finder], within_days: float | None, shard: Shard, subject: np.ndarray, time: np.ndarray
) -> Parts:
    """Of several values at one moment, any can meet a rule."""
    points = np.full((finders[-1].item + 1, len(time)), np.nan)
    counts = []
    for finder in finders:
        measured = shard.history.where(finder.codes[shard.history.code] & ~np.isnan(shard.history.number))
        met = finder.meets(measured)
        latest = measured.times(len(shard)).last_until(subject, time, NEVER)
        is_met = (latest != NEVER) & (met.times(len(shard)).last_until(subject, time, NEVER) == latest)
        if within_days is not None:
            is_met &= (latest >= time - round(within_days * DAY)) | (latest == ALWAYS)
        points[finder.item] = np.fmax(points[finder.item], np.where(is_met, finder.points, np.nan))
        counts.append([len(measured.time), len(met.time)])
    return {"score": np.nansum(points, axis=0), "counts": np.array(counts)}
