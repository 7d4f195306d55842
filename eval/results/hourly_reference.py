"""What an entrant to the PhysioNet 2019 challenge would fit: LightGBM on a table with a row for each hour.

Nothing here uses the product, so that `trees` can be judged against it.
"""

from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

_KEYS = ["subject_id", "prediction_time"]
_VITAL_SIGNS = ["HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp"]
_NEGATIVES_KEPT = 0.25


def hourly_features(events: pl.DataFrame, keys: pl.DataFrame) -> np.ndarray:
    """`keys` has every hour of its stays, in order."""
    code, value = pl.col("code"), pl.col("numeric_value")
    measured = events.filter(code.str.starts_with("ICU/")).select(
        "subject_id", value, code.str.strip_prefix("ICU/"), prediction_time="time"
    )
    names = sorted(measured["code"].unique())
    of_stay = events.group_by("subject_id").agg(
        birth=pl.col("time").filter(code == "MEDS_BIRTH").first(),
        is_male=(code == "SEX/M").any(),
        in_hospital=value.filter(code == "HOURS_IN/hospital").first(),
        in_unit=value.filter(code == "HOURS_IN/unit").first(),
    )
    table = (
        keys.join(measured.pivot("code", index=_KEYS), _KEYS, "left", maintain_order="left")
        .join(of_stay, "subject_id", maintain_order="left")
        .with_columns(hour=pl.int_range(pl.len()).over("subject_id"))
    )
    hour = pl.col("hour")
    table = table.with_columns(pl.col(names).forward_fill().over("subject_id").name.prefix("last "))
    columns = [
        (pl.col("prediction_time") - pl.col("birth")).dt.total_days() // 365,
        pl.col("is_male"),
        pl.col("in_hospital"),
        pl.col("in_unit") + hour,
        pl.col("last HR") / pl.col("last SBP"),
        pl.col("last BUN") / pl.col("last Creatinine"),
    ]
    for name in names:
        last, is_measured = pl.col(f"last {name}"), pl.col(name).is_not_null()
        since = hour - pl.when(is_measured).then(hour).forward_fill()
        running = [since, is_measured.cum_sum(), last - last.shift(12), last.cum_min(), last.cum_max()]
        if name in _VITAL_SIGNS:
            windows = (last.rolling_mean, last.rolling_min, last.rolling_max, last.rolling_std)
            running += [window(6, min_samples=1) for window in windows]
        columns += [last, *(column.over("subject_id") for column in running)]
    return table.select(
        column.cast(pl.Float32).alias(str(at)) for at, column in enumerate(columns)
    ).to_numpy()


def boosted_trees(data: Path, labels: Path, asked: pl.DataFrame) -> pl.DataFrame:
    events = pl.read_parquet(data / "data/*.parquet")
    splits = pl.read_parquet(data / "metadata/subject_splits.parquet")
    rows = (
        pl.read_parquet(labels).join(splits, "subject_id").filter(pl.col("split") != "held_out").sort(_KEYS)
    )
    features, is_septic = hourly_features(events, rows.select(_KEYS)), rows["boolean_value"].to_numpy()
    is_kept = is_septic | (np.random.default_rng(0).random(len(rows)) < _NEGATIVES_KEPT)
    settings = {
        "objective": "binary",
        "learning_rate": 0.04,
        "num_leaves": 15,
        "feature_fraction": 0.2,
        "lambda_l2": 100,
        "max_bin": 63,
        "min_data_in_leaf": 500,
        "early_stopping_round": 60,
        "verbosity": -1,
        "num_threads": 1,
    }
    train, tuning = (
        lightgbm.Dataset(features[chosen], is_septic[chosen], params=settings)
        for chosen in (is_kept & (rows["split"] == split).to_numpy() for split in ("train", "tuning"))
    )
    booster = lightgbm.train(settings, train, 1_000, valid_sets=[tuning])
    log_odds = np.asarray(booster.predict(hourly_features(events, asked), raw_score=True, num_threads=1))
    odds = np.exp(log_odds) * _NEGATIVES_KEPT
    return asked.with_columns(predicted_boolean_probability=odds / (1 + odds))
