"""A map of codes: one site's codes, read as those that a run or model knows.

It applies after the corrections. So events have the times that `label` gave them, whatever their codes become.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.messages import MotorError
from motor_jax.records import meds
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard
from motor_jax.records.units import UNIT_INFIX, Units

NO_MAP: pl.DataFrame = pl.DataFrame(schema={"code": pl.String, "to_code": pl.String})

_REMEDY = "Give a table with code and to_code, as `motor map` writes."


def read_map(given: TableLike | None, form: TableFormat | None = None) -> pl.DataFrame:
    """`code` and `to_code`, which is null where a code is to stay as it is."""
    if given is None:
        return NO_MAP
    path = tables.source_of(given, "map")
    parsers = dict.fromkeys(NO_MAP.columns, tables.as_text)
    table = tables.read_table(path, NO_MAP.columns, parsers, _REMEDY, form or PLAIN)
    # A quote keeps a formula as text.
    table = table.select(pl.col(*NO_MAP.columns).str.replace(r"^'([=+\-@])", "${1}").replace("", None))
    table = table.with_columns(pl.col("to_code").replace("NA", None))  # as R saves an empty cell
    if len(lost := table.filter(pl.col("code").is_null(), pl.col("to_code").is_not_null())):
        raise MotorError(
            f"{path}: a row has the to_code {lost['to_code'][0]}, but no code. Fill it in, or remove it."
        )
    table = table.drop_nulls("code").unique(maintain_order=True)
    if len(twice := table.filter(pl.col("code").is_duplicated())):
        raise MotorError(f"{path}: has {twice['code'][0]} twice, with different to_codes. Keep one row.")
    is_marker = meds.is_one_of(table["to_code"], f"{meds.BIRTHS}|{meds.DEATHS}|{meds.ENTRY}|{meds.EXIT}")
    if len(markers := table.filter(is_marker)):
        raise MotorError(
            f"{path}: maps {markers['code'][0]} to {markers['to_code'][0]}, which would change labels too. Remove the "
            "row, and name that code when converting, or in records.birth_codes or records.death_codes."
        )
    return table


def overlaid(*maps: pl.DataFrame) -> pl.DataFrame:
    """Where they differ on a code, the first counts."""
    table = pl.concat(maps).unique("code", keep="first")
    return table.filter(pl.col("code") != pl.col("to_code")).sort("code")


def units_through(
    counts: pl.DataFrame, learnt: pl.DataFrame, code_map: pl.DataFrame
) -> tuple[Units, pl.DataFrame]:
    """The units, where a mapped code's usual one is its target's. And the map, with the codes of other units."""
    if code_map.is_empty():
        return Units.of(counts, learnt), code_map
    of_targets = Units.of(counts.group_by(pl.col("code").replace(*code_map), "unit").sum(), learnt).usual
    inherited = code_map.join(of_targets, left_on="to_code", right_on="code").select("code", "unit")
    units = Units.of(counts, pl.concat([inherited, of_targets]))
    apart = units.others.join(code_map, "code").select(
        code="apart", to_code=pl.concat_str("to_code", "unit", separator=UNIT_INFIX)
    )
    return units, pl.concat([code_map, apart])


@dataclass(frozen=True)
class Renaming:
    codes: np.ndarray | None = None  # what each code of an ontology becomes, if any changes

    @classmethod
    def of(cls, code_map: pl.DataFrame, ontology: Ontology) -> Self:
        return cls(ontology.index(ontology.codes.replace(*code_map)) if len(code_map) else None)

    def __call__(self, shard: Shard) -> Shard:
        if self.codes is None:
            return shard
        history = shard.history._replace(code=self.codes[shard.history.code])
        redated = shard.redated._replace(code=self.codes[shard.redated.code])
        return replace(shard, history=history, redated=redated)

    def beside(self, shard: Shard) -> Shard:
        """With each event under both its codes, for rules that may be written in either."""
        if self.codes is None:
            return shard
        renamed = self(shard)
        changed = renamed.history.where(renamed.history.code != shard.history.code)
        is_changed = renamed.redated.code != shard.redated.code
        return replace(
            shard,
            history=Events.joined(shard.history, changed).in_order(),
            redated=Events.joined(shard.redated, renamed.redated.where(is_changed)),
            outcome_times=np.append(shard.outcome_times, shard.outcome_times[is_changed]),
        )
