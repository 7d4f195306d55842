"""A paper's Table 1: who is in the cohort, at each subject's first prediction time."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.config.durations import TimeUnit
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
from motor_jax.records.values import codes_of_rule
from motor_jax.report.definition import competing_events
from motor_jax.report.words import SPLIT_WORDS, sex_in_words

_CODES_SHOWN = 8  # with values, and as many without
_LEAST_FOR_QUARTILES = 20  # subjects. No code that fewer have is named either


class _Variable(NamedTuple):
    name: Cell
    codes: np.ndarray
    has_values: bool = False
    is_sex: bool = False


def require_described(dataset: Dataset, patterns: Sequence[str]) -> None:
    for pattern in patterns:
        dataset.matching([pattern])


def characteristics(
    dataset: Dataset, labels: Labels, describe: Sequence[str] = (), by_split: bool = True
) -> Grid:
    """A column for each split, or else for those with the outcome and those without."""
    labels = labels.on_clock_of(dataset)
    labels = labels[np.lexsort((labels.times, labels.subject_ids))]
    first = labels[firsts(labels.subject_ids)]
    subjects = dataset.find(first.subject_ids, labels.path)
    variables = _variables(dataset, subjects, first.times, describe)
    found = dataset.map_rows("Describing", partial(_describe, variables), subjects, first.times)
    indices, parts = zip(*found, strict=True)
    table = pl.concat(part["rows"] for part in parts)[np.argsort(np.concatenate(indices))].fill_nan(None)
    table = table.hstack(_fates(labels)).with_columns(split=dataset.split[subjects])
    columns = {
        SPLIT_WORDS[name].capitalize(): table.filter(split=number) for number, name in enumerate(SPLITS)
    }
    if not by_split:
        columns = {"With the outcome": table.filter("outcome"), "Without": table.filter(~pl.col("outcome"))}
    competing = competing_events(labels.facts).removeprefix("a ")
    return _grid({name: rows for name, rows in columns.items() if len(rows)}, table, variables, competing)


def _fates(labels: Labels) -> pl.DataFrame:
    """Of each subject. The time between an end of the risk and their next row is no follow-up."""
    rows = pl.DataFrame({"subject": labels.subject_ids, "outcome": labels.observed})
    if labels.is_binary:
        return rows.group_by("subject", maintain_order=True).agg(pl.col("outcome").any()).drop("subject")
    competing = np.zeros(len(labels), bool) if labels.competing is None else labels.competing
    to_next = (pl.col("time").diff().shift(-1).over("subject") / DAY).fill_null(np.inf)
    stops = pl.col("outcome") | pl.col("competing") | to_next.is_infinite()
    rows = rows.with_columns(competing=competing, time=labels.times, days=labels.days).with_columns(
        at_risk=pl.when(stops).then(pl.min_horizontal("days", to_next)).otherwise(to_next)
    )
    return (
        rows.group_by("subject", maintain_order=True)
        .agg(
            pl.col("outcome").any(),
            competing=pl.col("competing").any() & ~pl.col("outcome").any(),
            follow_up=pl.col("at_risk").sum(),
        )
        .drop("subject")
    )


def _variables(
    dataset: Dataset, subjects: np.ndarray, times: np.ndarray, describe: Sequence[str]
) -> list[_Variable]:
    """Sex, and then what the user chose, or else the commonest codes. Static codes of one pattern get a row each."""
    codes = dataset.ontology.codes
    counted = dataset.map_rows("Describing", partial(_count, len(codes)), subjects, times)
    had, measured, static, ever, ever_measured = np.sum([parts["counts"] for _, parts in counted], axis=0)
    descriptions = dict(meds.read_descriptions(dataset.path).rows())
    is_sex = codes.str.contains(SEX_CODES).to_numpy()
    has_values = measured > had / 2
    common = np.argsort(-had, kind="stable")[: np.count_nonzero(had >= _LEAST_FOR_QUARTILES)]

    def named(name: str) -> Cell:
        return Cell(descriptions[name], name) if name in descriptions else Cell(name)

    def each(kind: np.ndarray) -> list[_Variable]:
        chosen = common[kind[common]][:_CODES_SHOWN].tolist()
        return [_Variable(named(codes[code]), np.array([code]), has_values[code]) for code in chosen]

    variables = [
        sex._replace(
            name=Cell(f"Sex: {sex_in_words(codes[int(sex.codes[0])])}"), has_values=False, is_sex=True
        )
        for sex in each(is_sex)
    ]
    if not describe:
        return variables + each(~is_sex & ~has_values) + each(~is_sex & has_values)
    for pattern in dict.fromkeys(describe):
        covered = dataset.matching([pattern]) & ~is_sex
        if ever_measured[covered].sum() > ever[covered].sum() / 2:
            in_usual_unit = codes_of_rule(dataset.ontology, pattern)
            variables.append(_Variable(named(pattern), np.flatnonzero(in_usual_unit), True))
        elif np.count_nonzero(had[covered]) > 1 and static[covered].sum() > had[covered].sum() / 2:
            variables += each(covered)
        elif covered.any():
            variables.append(_Variable(named(pattern), np.flatnonzero(covered)))
    return variables


def _grid(
    columns: Mapping[str, pl.DataFrame], whole: pl.DataFrame, variables: list[_Variable], competing: str
) -> Grid:
    grid = [[Cell("Number (%), or median (quartiles)"), *map(Cell, columns)]]

    def add_count(name: Cell, which: pl.Expr) -> None:
        grid.append([name, *(_share(len(rows.filter(which)), len(rows)) for rows in columns.values())])

    def add_number(name: Cell, column: str, scale: float = 1) -> None:
        if whole[column].count():
            grid.append([name, *(_quartiles(rows[column] * scale) for rows in columns.values())])
        if whole[column].has_nulls():
            add_count(Cell(f"{name.text}, missing"), pl.col(column).is_null())

    def add_duration(column: str, what: str) -> None:
        unit = TimeUnit.suiting(float(np.median(whole[column].to_numpy())))
        add_number(Cell(f"{unit.name.title()} of {what}"), column, unit.per_day)

    grid.append([Cell("Subjects"), *(Cell(spell_count(len(rows))) for rows in columns.values())])
    add_number(Cell("Age in years"), "age")
    by_sex = [(sex.name, pl.col(str(number))) for number, sex in enumerate(variables) if sex.is_sex]
    if len(whole.filter(lacks_sex := ~pl.any_horizontal(False, *(has for _, has in by_sex)))):
        by_sex.append((Cell("Sex, missing"), lacks_sex))
    parts = [_parts([len(rows.filter(which)) for _, which in by_sex], len(rows)) for rows in columns.values()]
    grid += [[name, *cells] for (name, _), *cells in zip(by_sex, *parts, strict=True)]
    if whole["history"].max():
        add_duration("history", "history")
    add_number(Cell("Events in the record"), "events")
    for number, variable in enumerate(variables):
        if variable.has_values:
            add_number(variable.name, str(number))
        elif not variable.is_sex:
            add_count(variable.name, pl.col(str(number)))
    if "follow_up" in whole:
        add_duration("follow_up", "follow-up")
    add_count(Cell("The outcome"), pl.col("outcome"))
    if "competing" in whole and whole["competing"].any():
        add_count(Cell(f"{competing[0].upper()}{competing[1:]} before it"), pl.col("competing"))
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
    """How many subjects have had each code, with a number, and as a static fact. Then the first two at any time.

    Each subject of the shard has one row.
    """
    events = shard.history
    is_known = events.time <= time[events.subject]
    has_number = ~np.isnan(events.number) & (events.number != 1)  # which a yes has
    pairs = events.subject.astype(np.int64) * codes + events.code
    kinds = (is_known, is_known & has_number, events.time == ALWAYS, slice(None), has_number)
    return {
        "counts": np.array([np.bincount(np.unique(pairs[kind]) % codes, minlength=codes) for kind in kinds])
    }


def _describe(variables: list[_Variable], shard: Shard, _: np.ndarray, time: np.ndarray) -> Parts:
    events = shard.history.where(shard.history.time <= time[shard.history.subject])
    began = events.dated().first_time(len(shard))
    rows = {
        "age": np.where(shard.birth == NEVER, np.nan, completed_years(np.minimum(shard.birth, time), time)),
        "history": (time - np.minimum(began, time)) / DAY,
        "events": np.bincount(events.subject, minlength=len(shard)),
    }
    for number, variable in enumerate(variables):
        found = events.where(np.isin(events.code, variable.codes))
        if variable.has_values:
            measured = found.where(~np.isnan(found.number))
            latest = lasts(measured.subject)
            rows[str(number)] = np.full(len(shard), np.nan)
            rows[str(number)][measured.subject[latest]] = measured.number[latest]
        else:
            rows[str(number)] = np.bincount(found.subject, minlength=len(shard)) > 0
    return {"rows": pl.DataFrame(rows)}
