"""What tables say of each subject once, however many rows repeat it, and whether they speak of the same subjects."""

from collections.abc import Mapping
from itertools import permutations

import polars as pl

from motor_jax.convert.roles import Roles
from motor_jax.convert.rows import STATED_AT
from motor_jax.messages import MotorError
from motor_jax.records import meds

IS_OPEN_END = (pl.col("code") == meds.EXIT) & pl.col("time").is_null()


def once_each(facts: pl.DataFrame) -> pl.DataFrame:
    """The birth is that of the earliest row with an age, so that later rows change nothing before them."""
    period = pl.when(pl.col("code") != meds.BIRTH).then("time")
    since = pl.when(pl.col("code") == meds.EXIT).then(STATED_AT)
    key = pl.struct("source_id", "code", "numeric_value", "text_value", period=period, since=since)
    return facts.sort(STATED_AT, "time", nulls_last=True).filter(key.is_first_distinct())


def require_consistent(path: object, facts: pl.DataFrame, roles: Roles) -> None:
    """`facts` are as `once_each` gives them."""
    static = [code for name, code in roles.wide.items() if name in roles.static]
    stated = facts.drop_nulls("source_id")
    changed = stated.filter(pl.col("code").is_in(static), pl.struct("source_id", "code").is_duplicated())
    if len(changed):
        raise MotorError(
            f"{path}: {changed['code'][0]} has several values for the subject {changed['source_id'][0]}. A static "
            "fact is seen from the start, so name this column with --wide instead."
        )
    periods = stated.filter(code=meds.EXIT).with_columns(span=pl.col("time") - pl.col(STATED_AT))
    repeated = periods.filter((pl.col(STATED_AT).shift(-1) < pl.col("time")).over("source_id", "span"))
    if len(repeated):
        raise MotorError(
            f"{path}: {roles.follow_up} is the same on several rows of the subject {repeated['source_id'][0]}, but "
            "it counts from each row's own time. Give it in a table with one row for each subject."
        )


def require_shared_ids(ids: Mapping[object, pl.Series], kinds: Mapping[object, set[str]]) -> None:
    """Tables that share a column of events may be of different sites. Others must have subjects in common."""
    for (name, ours), (other, theirs) in permutations(ids.items(), 2):
        only_ours, only_theirs = (
            ours.filter(~ours.is_in(theirs.implode())),
            theirs.filter(~theirs.is_in(ours.implode())),
        )
        bare = only_ours.str.strip_chars_start("0")
        if len(padded := only_ours.filter(bare.is_in(only_theirs.implode()))):
            raise MotorError(
                f"{name}: has the subject {padded.min()!s}, and {other} has {str(padded.min()).lstrip('0')}, which "
                "would be another. Spell the ids alike in both."
            )
    for name, ours in ids.items():
        others = [other for other in ids if other != name and kinds[other].isdisjoint(kinds[name])]
        if others and len(ours) and not any(ours.is_in(ids[other].implode()).any() for other in others):
            raise MotorError(
                f"{name}: shares no subject with {others[0]}. Its ids are such as {ours.min()!s}, and those such as "
                f"{ids[others[0]].min()!s}. Spell them alike in both."
            )
