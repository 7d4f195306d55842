"""Keeping apart the values of one code that come in several units.

A code stands for its values in one unit: the one that a run or model learnt it in, else its commonest. A value in
any other has the code `<code>//UNIT/<unit>`, whose parent is the code.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from motor_jax.records.blocks import Batch, Coded

UNIT_INFIX = "//UNIT/"
KEPT_APART = "kept under a code of their own: values in another unit than their code's usual one"
NO_UNITS = pl.DataFrame(schema={"code": pl.String, "unit": pl.String})

_UNSTATED = "unstated"


def plain_unit(units: pl.Series) -> pl.Series:
    """One spelling for `mg/dL`, `MG/DL` and `mg / dl`."""
    plain = units.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s", "")
    return plain.str.replace_all("\u03bc", "u").replace("", None).fill_null(_UNSTATED)


def count_units(batch: Batch) -> pl.DataFrame:
    """Of the events that have a number or a unit: code, unit and count."""
    rows = np.flatnonzero((batch.unit.indices >= 0) | batch.number.is_not_null().to_numpy())
    pairs, counts = np.unique(_pairs(batch, rows), return_counts=True)
    return _spelt(batch, pairs).with_columns(count=counts)


@dataclass(frozen=True)
class Units:
    usual: pl.DataFrame  # code and unit, for each code that states one
    others: pl.DataFrame  # code, unit and the code that it is kept `apart` under

    @classmethod
    def of(cls, counts: pl.DataFrame, learnt: pl.DataFrame) -> Self:
        """Values that state no unit are taken to be in their code's, unless it has several."""
        is_stated = pl.col("unit") != _UNSTATED
        ranked = counts.sort("count", "unit", descending=[True, False])
        ranked = ranked.filter(is_stated | (is_stated.sum().over("code") > 1))
        usual = pl.concat([learnt, ranked.drop("count")]).unique("code", keep="first").sort("code")
        others = ranked.join(usual, ["code", "unit"], "anti")
        unstated = others.select("code", unit=pl.lit(_UNSTATED)).join(usual, ["code", "unit"], "anti")
        unstated = counts.drop("count").join(unstated, ["code", "unit"], "semi")
        others = pl.concat([others.drop("count"), unstated]).unique().sort("code", "unit")
        return cls(usual, others.with_columns(apart=pl.concat_str("code", "unit", separator=UNIT_INFIX)))

    @property
    def links(self) -> pl.DataFrame:
        return self.others.select(code="apart", parent="code")

    def codes_of(self, batch: Batch) -> Coded:
        """The batch's codes, with values in other units kept apart."""
        if self.others.is_empty():
            return batch.code
        is_split = batch.code.values.is_in(self.others["code"].implode()).to_numpy()[batch.code.indices]
        rows = np.flatnonzero(is_split & ((batch.unit.indices >= 0) | batch.number.is_not_null().to_numpy()))
        pairs, pair = np.unique(_pairs(batch, rows), return_inverse=True)
        found = _spelt(batch, pairs).join(self.others, ["code", "unit"], "left", maintain_order="left")
        indices = batch.code.indices.copy()
        indices[rows] = len(batch.code.values) + pair
        added = found["apart"].fill_null(found["code"]).alias("code")
        return Coded(indices, pl.concat([batch.code.values, added]))

    def usual_code(self, pattern: str) -> str | None:
        """The code, if `pattern` spells it with its usual unit."""
        code, _, unit = pattern.partition(UNIT_INFIX)
        return code if len(self.usual.filter(code=code, unit=unit)) else None

    def spellings(self, code: str) -> list[str]:
        units = [*self.usual.filter(code=code)["unit"], *self.others.filter(code=code)["unit"]]
        return [code + UNIT_INFIX + unit for unit in units]


def _pairs(batch: Batch, rows: np.ndarray) -> np.ndarray:
    return batch.code.indices[rows].astype(np.int64) << 32 | batch.unit.indices[rows] + 1


def _spelt(batch: Batch, pairs: np.ndarray) -> pl.DataFrame:
    units = Coded((pairs & 0xFFFFFFFF) - 1, batch.unit.values).decoded()
    return pl.DataFrame({"code": batch.code.values.gather(pairs >> 32), "unit": plain_unit(units)})
