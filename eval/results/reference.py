"""What a hospital's own analyst would fit: LightGBM and a ridge regression on windowed counts and values.

Nothing here uses the product, so that `trees` and `cox` can be judged against it. For times to an event, both are
Poisson regressions with the days at risk as exposure.
"""

import datetime
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance

_KEYS = ["subject_id", "prediction_time"]
_LEAST_ROWS = 10  # that a feature must be present in


class Inputs(NamedTuple):
    rows: pl.DataFrame  # the labels, with their split
    counts: sparse.csr_matrix
    values: np.ndarray  # NaN where there is none

    def of(self, split: str) -> np.ndarray:
        return (self.rows["split"] == split).to_numpy()

    @property
    def is_binary(self) -> bool:
        return "boolean_value" in self.rows

    @property
    def events(self) -> np.ndarray:
        return self.rows["boolean_value" if self.is_binary else "observed"].to_numpy().astype(float)

    @property
    def years(self) -> np.ndarray:
        return self.rows["days"].to_numpy() / 365


def inputs_of(data: Path, labels: Path, windows_days: Sequence[float]) -> Inputs:
    splits = pl.read_parquet(data / "metadata/subject_splits.parquet")
    rows = pl.read_parquet(labels).join(splits, "subject_id", maintain_order="left")
    ago = (pl.col("prediction_time") - pl.col("time")) / datetime.timedelta(days=1)
    past = (
        pl.read_parquet(data / "data/*.parquet")
        .join(rows.select(_KEYS).with_row_index("row"), "subject_id")
        .with_columns(ago=ago)
        .filter(pl.col("ago").is_null() | (pl.col("ago") >= 0))
        .sort("time", "numeric_value")
    )
    windows = {"all": past} | {f"{days}": past.filter(pl.col("ago") < days) for days in windows_days}
    counts, values = [], [past.filter(code="MEDS_BIRTH").select("row", name=pl.lit("age"), value="ago")]
    value = pl.col("numeric_value")
    for window, events in windows.items():
        counts.append(events.group_by("row", name=pl.col("code") + window).agg(value=pl.len()))
        totals = events.group_by("row").agg(events=pl.len(), codes=pl.col("code").n_unique())
        counts.append(totals.unpivot(index="row", variable_name="name").with_columns(pl.col("name") + window))
        summaries = (
            events.drop_nulls("numeric_value")
            .group_by("row", "code")
            .agg(
                first=value.first(),
                last=value.last(),
                min=value.min(),
                max=value.max(),
                mean=value.mean(),
                sd=value.std(),
            )
            .unpivot(index=["row", "code"])
        )
        values.append(
            summaries.select("row", name=pl.col("code") + pl.col("variable") + window, value="value")
        )

    def matrix(parts: list[pl.DataFrame]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cells = (
            pl.concat(parts, how="vertical_relaxed").drop_nulls().filter(pl.len().over("name") >= _LEAST_ROWS)
        )
        return cells["value"].to_numpy(), cells["row"].to_numpy(), cells["name"].rank("dense").to_numpy() - 1

    found, row, column = matrix(values)
    dense = np.full((len(rows), column.max() + 1), np.nan)
    dense[row, column] = found
    found, row, column = matrix(counts)
    return Inputs(
        rows, sparse.csr_matrix((found.astype(float), (row, column)), (len(rows), column.max() + 1)), dense
    )


def _tuning_loss(inputs: Inputs, predicted: np.ndarray) -> float:
    tuning = inputs.of("tuning")
    if inputs.is_binary:
        return log_loss(inputs.events[tuning], predicted[tuning])
    return mean_poisson_deviance(inputs.events[tuning], (predicted * inputs.years)[tuning])


def _best_on_held_out(inputs: Inputs, candidates: list[np.ndarray]) -> pl.DataFrame:
    predicted = min(candidates, key=lambda candidate: _tuning_loss(inputs, candidate))[inputs.of("held_out")]
    keys = inputs.rows.filter(split="held_out").select(_KEYS)
    if inputs.is_binary:
        return keys.with_columns(predicted_boolean_probability=predicted)
    return keys.with_columns(
        piece_starts_days=[0.0], hazards_per_day=pl.concat_list(pl.Series(predicted / 365))
    )


def boosted_trees(inputs: Inputs) -> pl.DataFrame:
    features = sparse.hstack([inputs.counts, sparse.csr_matrix(inputs.values)], "csr")
    rate = (
        1.0
        if inputs.is_binary
        else inputs.events[inputs.of("train")].sum() / inputs.years[inputs.of("train")].sum()
    )
    train, tuning = (
        lightgbm.Dataset(
            features[rows],
            inputs.events[rows],
            init_score=None if inputs.is_binary else np.log(rate * inputs.years[rows]),
            params={"feature_pre_filter": False, "verbosity": -1},
        )
        for rows in map(inputs.of, ["train", "tuning"])
    )
    candidates = []
    for leaves, least_rows in product((4, 12, 31), (20, 100)):
        settings = {
            "objective": "binary" if inputs.is_binary else "poisson",
            "learning_rate": 0.03 if inputs.is_binary else 0.06,  # LightGBM halves a Poisson step
            "num_leaves": leaves,
            "min_data_in_leaf": least_rows,
            "feature_fraction": 0.3,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "lambda_l2": 10,
            "early_stopping_round": 60,
            "force_col_wise": True,
            "verbosity": -1,
        }
        booster = lightgbm.train(settings, train, 3_000, valid_sets=[tuning])
        candidates.append(rate * np.asarray(booster.predict(features)))
    return _best_on_held_out(inputs, candidates)


def ridge(inputs: Inputs) -> pl.DataFrame:
    """On log(1 + count), and on values that are clipped, standardised, and 0 where missing."""
    train = inputs.of("train")
    values = inputs.values[:, np.isfinite(inputs.values[train]).any(axis=0)]
    values = np.clip(values, *np.nanquantile(values[train], [0.01, 0.99], axis=0))
    values = (values - np.nanmean(values[train], axis=0)) / (np.nanstd(values[train], axis=0) + 1e-9)
    features = sparse.hstack([inputs.counts.log1p(), sparse.csr_matrix(np.nan_to_num(values))], "csr")
    events = inputs.events[train]
    candidates = []
    for penalty in np.geomspace(3, 0.001, 8) * events.mean():
        if inputs.is_binary:
            model = LogisticRegression(C=1 / (penalty * len(events)), max_iter=300).fit(
                features[train], events
            )
            candidates.append(model.predict_proba(features)[:, 1])
        else:
            years = inputs.years[train]
            model = PoissonRegressor(alpha=penalty / years.mean(), max_iter=300, tol=1e-6)
            candidates.append(model.fit(features[train], events / years, years).predict(features))
    return _best_on_held_out(inputs, candidates)
