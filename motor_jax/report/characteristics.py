"""A paper's Table 1: who is in the cohort, at each subject's first prediction time."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import polars as pl

from motor_jax.evaluation.groups import SEX_CODES
from motor_jax.io.disclosure import FEW, is_few, spell_count, spell_roughly
from motor_jax.io.pages.grids import Cell, Grid
from motor_jax.labels.eligibility import completed_years
from motor_jax.labels.file import Labels
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import firsts, lasts
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Shard
from motor_jax.records.splits import SPLITS

_CODES_SHOWN = 8  # with values, and as many without
_LEAST_FOR_QUARTILES = 20  # subjects. No code that fewer have is named either


def characteristics(dataset: Dataset, labels: Labels, by_split: bool = True) -> Grid:
    """A column for each split, or else for those with the outcome and those without."""
    labels = labels.on_clock_of(dataset)
    labels = labels[np.lexsort((labels.times, labels.subject_ids))]
    labels = labels[firsts(labels.subject_ids)]
    subjects = dataset.find(labels.subject_ids, labels.path)
    codes = dataset.ontology.codes
    counted = dataset.map_rows("Describing", partial(_count, len(codes)), subjects, labels.times)
    had, measured = np.sum([parts["counts"] for _, parts in counted], axis=0)
    is_sex = codes.str.contains(SEX_CODES).to_numpy()
    has_values = measured > had / 2
    common = np.argsort(-had, kind="stable")[: np.count_nonzero(had >= _LEAST_FOR_QUARTILES)]
    sexes, present, values = (
        common[kind[common]][:_CODES_SHOWN].tolist()
        for kind in (is_sex, ~is_sex & ~has_values, ~is_sex & has_values)
    )
    job = partial(_describe, [*sexes, *present], values)
    indices, parts = zip(*dataset.map_rows("Describing", job, subjects, labels.times), strict=True)
    table = pl.concat(part["rows"] for part in parts)[np.argsort(np.concatenate(indices))].fill_nan(None)
    table = table.with_columns(outcome=labels.observed, split=dataset.split[subjects])
    if not labels.is_binary:
        table = table.with_columns(
            days=labels.days, died=labels.competing if labels.competing is not None else None
        )
    columns = {name: table.filter(split=number) for number, name in enumerate(SPLITS)}
    if not by_split:
        columns = {"with the outcome": table.filter("outcome"), "without": table.filter(~pl.col("outcome"))}
    descriptions = dict(meds.read_descriptions(dataset.path).rows())
    names = {
        code: Cell(codes[code], descriptions.get(codes[code], "")) for code in (*sexes, *present, *values)
    }
    return _grid(
        {name: rows for name, rows in columns.items() if len(rows)}, table, names, sexes, present, values
    )


def _grid(
    columns: Mapping[str, pl.DataFrame],
    whole: pl.DataFrame,
    names: Mapping[int, Cell],
    sexes: list[int],
    present: list[int],
    values: list[int],
) -> Grid:
    grid = [[Cell("Number (%), or median (quartiles)"), *map(Cell, columns)]]

    def add_count(name: Cell, which: pl.Expr) -> None:
        grid.append([name, *(_share(len(rows.filter(which)), len(rows)) for rows in columns.values())])

    def add_number(name: Cell, column: str) -> None:
        if whole[column].count():
            grid.append([name, *(_quartiles(rows[column]) for rows in columns.values())])
        if whole[column].has_nulls():
            add_count(Cell(f"{name.text}, missing"), pl.col(column).is_null())

    grid.append([Cell("Subjects"), *(Cell(spell_count(len(rows))) for rows in columns.values())])
    add_number(Cell("Age in years"), "age")
    by_sex = [(names[code], pl.col(str(code))) for code in sexes]
    if len(whole.filter(lacks_sex := ~pl.any_horizontal(False, *map(str, sexes)))):
        by_sex.append((Cell("Sex, missing"), lacks_sex))
    parts = [_parts([len(rows.filter(which)) for _, which in by_sex], len(rows)) for rows in columns.values()]
    grid += [[name, *cells] for (name, _), *cells in zip(by_sex, *parts, strict=True)]
    add_number(Cell("Days of history"), "history")
    add_number(Cell("Events in the record"), "events")
    for code in present:
        add_count(names[code], pl.col(str(code)))
    for code in values:
        add_number(names[code], str(code))
    if "days" in whole:
        add_number(Cell("Days of follow-up"), "days")
    add_count(Cell("The outcome"), pl.col("outcome"))
    if "died" in whole and whole["died"].cast(pl.Boolean).any():
        add_count(Cell("Death before it"), pl.col("died"))
    return grid


def _share(count: int, among: int) -> Cell:
    if is_few(count) or is_few(among - count) or is_few(among):
        return Cell(FEW if is_few(count) or is_few(among) else "nearly all")
    return Cell(f"{count:,} ({count / among:.1%})")


def _parts(counts: list[int], among: int) -> list[Cell]:
    """They add up to the whole, so one that is hidden would be the whole minus the others."""
    if any(map(is_few, counts)):
        return [Cell(spell_roughly(count)) for count in counts]
    return [_share(count, among) for count in counts]


def _quartiles(values: pl.Series) -> Cell:
    if values.count() < _LEAST_FOR_QUARTILES:
        return Cell("too few")
    median, low, high = (
        f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        for value in np.quantile(values.drop_nulls().to_numpy(), [0.5, 0.25, 0.75])
    )
    return Cell(f"{median} ({low} to {high})")


def _count(codes: int, shard: Shard, _: np.ndarray, time: np.ndarray) -> Parts:
    """How many subjects have had each code, and how many with a number. Each subject of the shard has one row."""
    events = shard.history.where(shard.history.time <= time[shard.history.subject])
    pairs = events.subject.astype(np.int64) * codes + events.code
    kinds = (pairs, pairs[~np.isnan(events.number)])
    return {"counts": np.array([np.bincount(np.unique(kind) % codes, minlength=codes) for kind in kinds])}


def _describe(present: list[int], values: list[int], shard: Shard, _: np.ndarray, time: np.ndarray) -> Parts:
    events = shard.history.where(shard.history.time <= time[shard.history.subject])
    began = events.where(events.time != ALWAYS).first_time(len(shard))
    rows = {
        "age": np.where(shard.birth == NEVER, np.nan, completed_years(np.minimum(shard.birth, time), time)),
        "history": (time - np.minimum(began, time)) // DAY,
        "events": np.bincount(events.subject, minlength=len(shard)),
    }
    for code in present:
        rows[str(code)] = np.bincount(events.subject[events.code == code], minlength=len(shard)) > 0
    for code in values:
        measured = events.where((events.code == code) & ~np.isnan(events.number))
        latest = lasts(measured.subject)
        rows[str(code)] = np.full(len(shard), np.nan)
        rows[str(code)][measured.subject[latest]] = measured.number[latest]
    return {"rows": pl.DataFrame(rows)}
