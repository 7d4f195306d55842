"""Subgroups of the labels (Appendix J.12), and weights by visits (J.11)."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.io.disclosure import FEWEST_SUBJECTS
from motor_jax.labels.file import Labels, group_column
from motor_jax.labels.times import visit_ends
from motor_jax.limits import MOST_SUBGROUPS
from motor_jax.messages import MotorError
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import Ragged
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.records.stays import StayCodes

BY_VISITS = "weighted by visits"

_AGE_BANDS = {"0 to 17": 0, "18 to 39": 18, "40 to 64": 40, "65 to 79": 65, "80 or more": 80}
SEX_CODES = r"(?i)^(sex|gender)/|^OMOP/(8507|8532)$"
_RARE = "rare values"


class Group(NamedTuple):
    by: str
    name: str
    rows: np.ndarray
    weight: np.ndarray | float = 1.0  # beyond the labels' own


def groups_of(labels: Labels, by: Sequence[str], dataset: Dataset | None) -> Iterator[Group]:
    """Each of `by` is a column of the labels, else sex, age or visits, else a pattern of static codes."""
    for name in dict.fromkeys(by):
        if group_column(name) in labels.table:
            values = labels.table[group_column(name)]
        elif dataset is None:
            raise MotorError(
                f"--by {name}: {labels.path} has no such column. For sex, age, visits or a static code, add --data."
            )
        else:
            values = _from_records(labels, name, dataset)
            if name == "visits":
                yield Group(name, BY_VISITS, np.arange(len(labels)), values.to_numpy())
                continue
        if values.n_unique() > MOST_SUBGROUPS:
            raise MotorError(
                f"--by {name}: gives {values.n_unique():,} groups, and the most is {MOST_SUBGROUPS}. Band it."
            )
        counts = pl.DataFrame({"value": values, "subject": labels.subject_ids})
        is_rare = counts.select(pl.col("subject").n_unique().over("value") < FEWEST_SUBJECTS).to_series()
        if (is_rare & values.is_not_null()).any():  # its name could be someone's
            values = values.cast(pl.String).set(is_rare & values.is_not_null(), _RARE)
        for value in values.unique().sort(nulls_last=True):
            yield Group(
                name,
                f"{name}={'unknown' if value is None else value}",
                values.eq_missing(value).arg_true().to_numpy(),
            )


def _from_records(labels: Labels, name: str, dataset: Dataset) -> pl.Series:
    codes = dataset.ontology.codes
    if name == "visits":
        job = partial(_visits, dataset.corrector.stay_codes)
    elif name == "age":
        job = partial(_age_band)
    elif name == "sex":
        if not (marked := codes.str.contains(SEX_CODES).to_numpy()).any():
            raise MotorError(
                f"{dataset.name}: no code starts with SEX/ or GENDER/. Give --by a pattern of its codes."
            )
        job = partial(_static_codes, codes, marked)
    else:
        job = partial(_static_codes, codes, dataset.matching([name]))
    subjects = dataset.find(labels.subject_ids, labels.path)
    rows, parts = zip(
        *dataset.map_rows("Grouping", job, subjects, labels.on_clock_of(dataset).times), strict=True
    )
    values = pl.concat(part["values"] for part in parts).to_series().gather(np.argsort(np.concatenate(rows)))
    if not values.count():
        raise MotorError(
            f"--by {name}: none of these subjects has {'a birth' if name == 'age' else 'it as a static fact'}."
        )
    return values


def _visits(stay_codes: StayCodes, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    """By the prediction time, as later ones depend on the outcome. A row counts at least once."""
    owner, ends = visit_ends(shard, stay_codes)
    visits = Ragged.from_owners(owner, len(shard), ends).count_until(subject, time)
    return {"values": pl.DataFrame({"visits": np.maximum(visits, 1)})}


def _age_band(shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    years = np.maximum(time - shard.birth[subject], 0) / (365.25 * DAY)
    band = pl.Series(list(_AGE_BANDS)).gather(np.searchsorted(list(_AGE_BANDS.values()), years, "right") - 1)
    return {"values": band.set(pl.Series(shard.birth[subject] == NEVER), None).to_frame("band")}


def _static_codes(
    codes: pl.Series, marked: np.ndarray, shard: Shard, subject: np.ndarray, _: np.ndarray
) -> Parts:
    """Some exports date such facts at birth."""
    events = shard.history.where(marked[shard.history.code])
    born = np.where(shard.birth == NEVER, ALWAYS, end_of_day(shard.birth))
    events = events.where(events.time <= born[events.subject])
    static = pl.DataFrame({"subject": events.subject.astype(np.int64), "code": codes.gather(events.code)})
    joined = static.group_by("subject").agg(pl.col("code").unique().sort().str.join(" and "))
    asked = pl.DataFrame({"subject": subject.astype(np.int64)})
    return {"values": asked.join(joined, "subject", "left", maintain_order="left").select("code")}
