"""Totals by key over many shards."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from motor_jax.parallel import sql

_MOST_ROWS_HELD = 3_000_000


class Tally:
    """Merges tables by `keys`. Merging waits until as much has come as is held, so it takes linear time."""

    def __init__(self, keys: Sequence[str], *totals: pl.Expr) -> None:
        self._keys = list(keys)
        self._totals = totals
        self._tables: list[pl.DataFrame] = []

    def add(self, table: pl.DataFrame) -> None:
        self._tables.append(table)
        if sum(map(len, self._tables[1:])) > max(len(self._tables[0]), _MOST_ROWS_HELD):
            self.total()

    def total(self) -> pl.DataFrame:
        self._tables = [pl.concat(self._tables).group_by(self._keys).agg(*self._totals)]
        return self._tables[0]


class CommonKeys:
    """The keys whose `count` reaches a minimum, when the rare ones may be too many to hold."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._tables: list[pl.DataFrame] = []
        self._spilled: list[Path] = []

    def add(self, table: pl.DataFrame) -> None:
        if sum(map(len, self._tables)) > _MOST_ROWS_HELD:
            self._spill()
        self._tables.append(table)

    def at_least(self, least: int) -> pl.DataFrame:
        if not self._spilled:
            return self._held().filter(pl.col("count") >= least)
        self._spill()
        with sql.connect(self._scratch) as database:
            query = f"SELECT * EXCLUDE (count), sum(count)::BIGINT AS count FROM {sql.parquet(self._spilled)}"
            return sql.table(database, f"{query} GROUP BY ALL HAVING sum(count) >= {least}")

    def _held(self) -> pl.DataFrame:
        return pl.concat(self._tables).group_by(pl.exclude("count")).sum()

    def _spill(self) -> None:
        self._spilled.append(self._scratch / f"{secrets.token_hex(8)}.parquet")
        self._held().write_parquet(self._spilled[-1])
        self._tables = []
