"""The predictions file, which every method writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.durations import EXAMPLES, Duration, Horizon, column_suffix, days_of
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike
from motor_jax.io.tables.form import PLAIN, TableFormat
from motor_jax.limits import MOST_HORIZONS
from motor_jax.messages import MotorError, log
from motor_jax.predictions.curves import KEYS, BinaryPredictions, Curves, Predicted, list_column
from motor_jax.predictions.likelihood import piece_of

_STARTS = "piece_starts_days"
_HAZARDS = "hazards_per_day"
_COMPETING = "competing_hazards_per_day"
SPLIT = "split"
REASON = "reason"
FOLD = "fold"
PROBABILITY = "predicted_boolean_probability"
_REMEDY = "Give a Parquet file as `motor predict` writes."


def predictions_table(
    keys: pl.DataFrame, predicted: Predicted, horizons: Sequence[float] = (), gap_days: float = 0
) -> pl.DataFrame:
    """A horizon's column is such as `absolute_risk_30d` if there is a competing hazard, and else `risk_30d`.

    With `gap_days` it ends in `_after_<gap>d`, as the risk holds only for those who get through the gap.
    """
    if isinstance(predicted, BinaryPredictions):
        probability = pl.Series(PROBABILITY, predicted.probability, pl.Float64)
        return keys.with_columns((probability >= 0.5).alias("predicted_boolean_value"), probability)
    lists: dict[str, np.ndarray] = {
        _STARTS: np.tile(predicted.piece_starts_days, (len(keys), 1)).astype(np.float64),
        _HAZARDS: predicted.hazards_per_day.astype(np.float32),
    }
    risk = predicted.risk
    if predicted.competing_hazards_per_day is not None:
        lists[_COMPETING] = predicted.competing_hazards_per_day.astype(np.float32)
        risk = predicted.absolute_risk
    condition = f"_after_{Horizon.in_usual_unit(gap_days).name}" if gap_days else ""
    return keys.with_columns(
        *(list_column(name, rows) for name, rows in lists.items()),
        *(
            pl.Series(f"{risk.__name__}_{column_suffix(days)}{condition}", risk(days))
            for days in dict.fromkeys(horizons)
        ),
    )


def on_pieces_of_all(parts: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """The same predictions, cut so that they can be one table. Where a part has no competing hazard, it is 0."""
    if _STARTS not in parts[0]:
        return list(parts)
    starts_by_part = [part[_STARTS].drop_nulls()[0].to_numpy() for part in parts]
    starts = np.unique(np.concatenate(starts_by_part))
    has_competing = any(_COMPETING in part for part in parts)
    cut = []
    for part, part_starts in zip(parts, starts_by_part, strict=True):
        if has_competing and _COMPETING not in part:
            part = part.with_columns((pl.col(_HAZARDS) * 0).alias(_COMPETING))
        hazards = pl.col([_HAZARDS, _COMPETING] if has_competing else [_HAZARDS]).list.gather(
            piece_of(starts, part_starts).tolist()
        )
        all_starts = pl.when(pl.col(_STARTS).is_not_null()).then(pl.lit(starts.tolist())).alias(_STARTS)
        cut.append(part.with_columns(hazards, all_starts))
    return cut


def states_split(predicted: Predicted, path: Path | None, split: str) -> bool:
    """Whether the table has a column of splits.

    `meds-evaluation` takes no further column, so yes/no predictions of one split leave it to Parquet's facts.
    """
    keeps_facts = path is None or tables.is_parquet_name(path)
    return not (isinstance(predicted, BinaryPredictions) and split != "all" and keeps_facts)


def with_reasons(table: pl.DataFrame, reason: pl.Series, kept: Sequence[str]) -> pl.DataFrame:
    """A row with a reason is blank but for the columns in `kept`. The column is there only if some row has one."""
    if not reason.count():
        return table
    return table.select(*kept, reason.alias(REASON), pl.when(reason.is_null()).then(pl.exclude(kept)))


def checked_horizons(path: PathLike | None, horizons: Duration | Sequence[Duration]) -> list[Horizon]:
    given = np.ravel(np.array(horizons, object)).tolist()
    listed = [days for days in map(days_of, given) if days]
    if len(listed) < len(given):
        raise MotorError(
            f"--horizons must be numbers of days above 0, such as 30,365. Write each as {EXAMPLES}."
        )
    if len(listed) > MOST_HORIZONS:
        raise MotorError(
            f"--horizons: has {len(listed):,} days, and the limit is {MOST_HORIZONS:,}. Give fewer."
        )
    if path is not None and not listed:
        tables.require_parquet_name(path, "CSV holds only risks by a day, so it needs --horizons")
    return listed


def write_predictions(table: pl.DataFrame, path: Path | None, facts: Mapping[str, Any]) -> pa.Table:
    """Returns what it wrote, or would have. CSV gets no lists."""
    if any(name.startswith("absolute_risk_") for name in table.columns):
        log.info(
            "absolute_risk is the cumulative incidence: the chance of the outcome before any competing event."
        )
    elif any(name.startswith("risk_") for name in table.columns) and not facts.get("includes_death"):
        log.info(
            "risk has no competing death. Unless the outcome includes death, that overstates it in the old and the ill."
        )
    if path is not None:
        table = (
            table.drop(_STARTS, _HAZARDS, _COMPETING, strict=False) if tables.is_text_name(path) else table
        )
        tables.write_table(table, path, facts)
    return tables.as_arrow(table, facts)


def has_native_columns(names: Sequence[str], binary: bool) -> bool:
    return (PROBABILITY if binary else _HAZARDS) in names


def read_predictions(
    path: tables.Source, binary: bool = False, form: TableFormat = PLAIN
) -> tuple[pl.DataFrame, Predicted]:
    """The keys of the rows that have a prediction, and what is predicted for them."""
    needed = (
        {PROBABILITY: tables.as_number} if binary else dict.fromkeys([_STARTS, _HAZARDS], tables.as_numbers)
    )
    parsers = {"subject_id": tables.as_id, "prediction_time": tables.as_time, **needed}
    optional = {_COMPETING: tables.as_numbers, FOLD: tables.as_text, REASON: tables.as_text}
    table = tables.read_table(path, list(parsers), parsers | optional, _REMEDY, form)
    if REASON in table:
        table = table.filter(pl.col(REASON).fill_null("") == "").drop(REASON)
    if binary:
        table = table.filter(pl.col(PROBABILITY).is_not_nan())
    if table.is_empty():
        raise MotorError(f"{path}: has no rows with a prediction. Predict a split that has labels.")
    table = table.select(column for column in table if column.name in parsers or column.count())
    if empty := [column.name for column in table if column.has_nulls()]:
        raise MotorError(f"{path}: {empty[0]} is empty in some rows. Every row needs a whole prediction.")
    if repeats := table.select(KEYS).is_duplicated().sum():
        raise MotorError(
            f"{path}: {repeats:,} rows share a subject_id and prediction_time. Keep one of each."
        )
    if not binary:
        return table.select(KEYS), _curves(path, table)
    if bad := (~table[PROBABILITY].is_between(0, 1)).sum():
        raise MotorError(f"{path}: {bad:,} rows have a {PROBABILITY} that is not between 0 and 1.")
    return table.select(KEYS), BinaryPredictions(table[PROBABILITY].to_numpy())


def _curves(path: tables.Source, table: pl.DataFrame) -> Curves:
    starts = table[_STARTS][0].to_numpy()
    increasing = len(starts) and starts[0] == 0 and np.all(np.diff(starts) > 0)
    if not increasing or table[_STARTS].n_unique() > 1:
        raise MotorError(f"{path}: {_STARTS} must rise from 0, and be the same in every row.")

    def hazards_in(name: str) -> np.ndarray:
        if (table[name].list.len() != len(starts)).any():
            raise MotorError(f"{path}: {name} must have one value for each of the {len(starts)} pieces.")
        hazards = table[name].list.to_array(len(starts)).to_numpy()
        if len(bad := np.flatnonzero(~(np.isfinite(hazards) & (hazards >= 0)).all(axis=1))):
            raise MotorError(
                f"{path}: {len(bad):,} rows have a hazard that is negative or not finite "
                f"(first: subject {table['subject_id'][int(bad[0])]}). Hazards are events per day."
            )
        return hazards

    competing = hazards_in(_COMPETING) if _COMPETING in table else None
    fold = table[FOLD].rank("dense").to_numpy() if FOLD in table else None
    return Curves(starts, hazards_in(_HAZARDS), competing, fold)
