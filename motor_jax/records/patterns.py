"""What a task's patterns and rules cover in a data set. One that cannot be what its author meant is refused."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from motor_jax.config.schema import RecordsConfig
from motor_jax.messages import MotorError, log, nearest
from motor_jax.records import units
from motor_jax.records.dataset import Dataset
from motor_jax.records.values import ValueRule, codes_of_rule


def require_each_matches(dataset: Dataset, patterns: Sequence[str], source: object) -> None:
    """A task may spell a code in several terminologies. A pattern for one that the data lacks is passed over."""
    unused = []
    for pattern in patterns:
        if dataset.lists(pattern):
            continue
        start = re.split(r"[*?[]", pattern)[0]
        terminology = start[: start.rfind("/") + 1]
        if dataset.ontology.codes.str.starts_with(terminology).any():
            raise MotorError(
                f"{source}: no code of {dataset.name} matches {pattern}. Correct it, or remove it if no subject has "
                f"it. The nearest codes: {nearest(pattern.strip('*'), dataset.ontology.codes)}."
            )
        unused.append(pattern)
    if unused:
        log.info(f"Passed over, as the data has no code of their terminology: {', '.join(unused)}")


def require_markers_match(dataset: Dataset) -> None:
    """A setting that names no code would lose every death, or every stay."""
    for name in ("birth_codes", "death_codes", "admission_codes", "discharge_codes"):
        usual = getattr(RecordsConfig(), name)
        added = [pattern for pattern in getattr(dataset.config, name) if pattern not in usual]
        if added and not any(map(dataset.lists, added)):
            raise MotorError(
                f"records.{name}: no code of {dataset.name} matches {' or '.join(added)}. The nearest codes: "
                f"{nearest(added[0].strip('*'), dataset.ontology.codes)}."
            )


def in_one_unit(dataset: Dataset, rule: ValueRule) -> tuple[ValueRule, np.ndarray]:
    """The rule as it is applied, and the codes whose values it judges. One bound cannot hold for two units."""
    if units.UNIT_INFIX in rule.pattern:
        code, _, unit = rule.pattern.partition(units.UNIT_INFIX)
        pattern = code + units.UNIT_INFIX + units.plain_unit(pl.Series([unit]))[0]
        rule = rule._replace(pattern=dataset.units.usual_code(pattern) or pattern)
        dataset.matching([rule.pattern])
        return rule, codes_of_rule(dataset.ontology, rule.pattern)
    covered = dataset.matching([rule.pattern])
    mixed = dataset.units.others["code"].filter(covered[dataset.ontology.index(dataset.units.others["code"])])
    if len(mixed):
        raise MotorError(
            f"{rule}: {mixed[0]} has values in several units. Give a rule for each unit that should count, on the "
            f"codes {' and '.join(dataset.units.spellings(mixed[0]))}."
        )
    return rule, covered
