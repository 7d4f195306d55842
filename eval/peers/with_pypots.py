"""PyPOTS's GRU-D on PhysioNet 2012: death in hospital. Run it in the environment of pypots.txt.

    python eval/peers/with_pypots.py DATA OUT

DATA is from data_prep.physionet2012. OUT gets death_in_hospital.parquet for the held-out stays, and each
candidate's tuning scores in training.json.

From TSDB and BenchPOTS, which prepare this set for PyPOTS: 48 steps of hourly means, standardised on train.
From PyPOTS's classification tutorial (BrewPOTS): 32 hidden units, batches of 32, Adam at 0.001, and the epoch of
least cross-entropy on tuning. GRU-D scores above BRITS in that tutorial, and is cheaper.

Departures, each meant to help it:
- BenchPOTS drops age, sex, unit and height. Our model has them, so here they are features of every step. Weight is
  a time series in both. Measurements at exactly 48:00, which BenchPOTS also drops, join the last hour.
- BenchPOTS keeps impossible values, and a pH of 735 flattens every other pH. Here values are clipped to quantiles of
  train. As many laboratory values are skewed, normal scores of their ranks are a second candidate.
- The tutorial's 10 epochs are for a demonstration, and it advises 100 or more. Its patience of 3 is 5 here.
- 128 hidden units are also tried. Cross-entropy on tuning chooses among the four candidates.
"""

import argparse
import itertools
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from pypots.classification import GRUD
from pypots.optim import Adam
from pypots.utils.random import set_random_seed
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import QuantileTransformer, StandardScaler

TASK = "death_in_hospital"
HOURS = 48
CLIPPED_SHARE = 0.005  # at each end
HIDDEN_SIZES = (32, 128)


def hourly_features(events: pl.DataFrame, labels: pl.DataFrame) -> np.ndarray:
    """Labels by hours by features, with NaN where nothing was measured."""
    code = pl.col("code")
    rows = events.join(labels.with_row_index("row"), on="subject_id")
    rows = rows.filter(pl.col("time").is_null() | (pl.col("time") <= pl.col("prediction_time")))
    hours_before = (pl.col("prediction_time") - pl.col("time")).dt.total_seconds() / 3600
    hour = (HOURS - hours_before).floor().clip(0, HOURS - 1).cast(pl.Int64)
    measured = rows.filter(code.str.starts_with("ICU/"), code != "ICU/Height")
    means = measured.group_by("row", "code", hour=hour).agg(pl.col("numeric_value").mean())
    column = means["code"].rank("dense").to_numpy() - 1
    series = np.full((len(labels), HOURS, column.max() + 1), np.nan)
    series[means["row"].to_numpy(), means["hour"].to_numpy(), column] = means["numeric_value"].to_numpy()

    categories = rows.filter(pl.col("time").is_null())["code"].unique().sort()
    by_stay = rows.group_by("row").agg(
        *[(code == category).any().alias(category) for category in categories],
        age=hours_before.filter(code == "MEDS_BIRTH").first(),
        height=pl.col("numeric_value").filter(code == "ICU/Height").first(),
    )
    static = by_stay.sort("row").drop("row").cast(pl.Float64).to_numpy()
    return np.concatenate([series, np.repeat(static[:, None], HOURS, axis=1)], axis=2)


def scalings(features: np.ndarray, is_train: np.ndarray) -> dict[str, np.ndarray]:
    steps = features.reshape(-1, features.shape[-1])
    in_train = np.repeat(is_train, HOURS)
    clipped = np.clip(steps, *np.nanquantile(steps[in_train], [CLIPPED_SHARE, 1 - CLIPPED_SHARE], axis=0))
    ranks = QuantileTransformer(n_quantiles=200, output_distribution="normal", subsample=None)
    # Its extremes are at 5.2 standard deviations, however many values tie there.
    normal_scores = np.clip(ranks.fit(steps[in_train]).transform(steps), -3, 3)
    scaled = {}
    for name, values in {"clipped": clipped, "normal_scores": normal_scores}.items():
        standardised = StandardScaler().fit(values[in_train]).transform(values)
        scaled[name] = standardised.reshape(features.shape).astype(np.float32)
    return scaled


def fitted(train: dict[str, np.ndarray], tuning: dict[str, np.ndarray], hidden_size: int) -> Any:
    set_random_seed(0)
    model = GRUD(
        n_steps=HOURS,
        n_features=train["X"].shape[-1],
        n_classes=2,
        rnn_hidden_size=hidden_size,
        batch_size=32,
        epochs=100,
        patience=5,
        optimizer=Adam(lr=1e-3),
        device="cpu",
    )
    model.fit(train, tuning)
    return model


def probabilities(model: Any, features: np.ndarray) -> np.ndarray:
    return model.predict({"X": features})["classification_proba"][:, 1]


def main(data: Path, out: Path) -> None:
    torch.set_num_threads(1)
    out.mkdir(parents=True, exist_ok=True)
    splits = pl.read_parquet(data / "metadata/subject_splits.parquet")
    labels = pl.read_parquet(data / f"labels/{TASK}.parquet").join(splits, on="subject_id").sort("subject_id")
    train, tuning, held_out = (
        (labels["split"] == name).to_numpy() for name in ("train", "tuning", "held_out")
    )
    died = labels["boolean_value"].cast(pl.Int64).to_numpy()
    inputs = scalings(hourly_features(pl.read_parquet(data / "data/*.parquet"), labels), train)

    candidates = []
    for (scaling, features), hidden_size in itertools.product(inputs.items(), HIDDEN_SIZES):
        started = time.process_time()
        train_set, tuning_set = ({"X": features[rows], "y": died[rows]} for rows in (train, tuning))
        model = fitted(train_set, tuning_set, hidden_size)
        predicted = probabilities(model, features[tuning])
        scores = {
            "scaling": scaling,
            "hidden_size": hidden_size,
            "best_epoch": model.best_epoch,
            "tuning_log_loss": log_loss(died[tuning], predicted),
            "tuning_auroc": roc_auc_score(died[tuning], predicted),
            "seconds": time.process_time() - started,
        }
        candidates.append((scores, model))
    candidates.sort(key=lambda candidate: candidate[0]["tuning_log_loss"])

    best, model = candidates[0]
    predicted = probabilities(model, inputs[best["scaling"]][held_out])
    rows = labels.filter(held_out).select("subject_id", "prediction_time")
    rows.with_columns(predicted_boolean_probability=predicted).write_parquet(out / f"{TASK}.parquet")
    (out / "training.json").write_text(json.dumps([scores for scores, _ in candidates], indent=2), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    main(options.data, options.out)
