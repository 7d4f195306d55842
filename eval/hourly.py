"""The PhysioNet 2019 challenge's own task, sepsis at every hour: AUROC and the challenge's utility score.

    python -m eval.hourly SOURCES OUT --methods probe finetune --set model.variable_dropout=0
    python -m eval.hourly SOURCES OUT --final --seeds 3

Models learn from hospital A. Without `--final` they are scored on its `tuning` stays and on the development half of
hospital B, so the figures may be used to choose. With it, they are scored on a fifth of A and the other half of B.

Run it again to resume. After changing the code, delete what it affects under OUT/work.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import motor_jax
from data_prep import physionet2019
from eval import hourly_reference
from eval.real import FITTING
from eval.real_sets import resplit
from motor_jax.cli.options import overrides
from motor_jax.cli.process import keep_compiled_programs
from motor_jax.cli.progress import show_messages
from motor_jax.config.loading import load_config
from motor_jax.io.pages.grids import as_markdown
from motor_jax.labels.file import read_labels
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fit import fit_method, make_problem, with_settings_of
from motor_jax.methods.predict import predict_rows
from motor_jax.metrics.binary import auroc
from motor_jax.metrics.bootstrap import poisson_times_drawn
from motor_jax.parallel.journal import identity
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.predictions.curves import KEYS
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS_FILE
from motor_jax.runs.run import Run
from motor_jax.studies.paper.results import grid
from motor_jax.studies.paper.scores import cell, difference
from motor_jax.studies.resuming import made_once

REFERENCE = "reference LightGBM"
BASELINES = ("trees", "logistic", REFERENCE)
PRETRAINED = ("auto", "finetune", "probe")
METHODS = (*PRETRAINED, "scratch", *BASELINES)
_FIRST_ID_AT_B = 100_000
_FALSE_ALARM = -0.05


def alarm_gains(labels: pl.DataFrame) -> np.ndarray:
    """What an alarm in each row adds to the utility of Reyna et al. (2020), over silence.

    The label turns on 6 hours before the onset. An alarm's reward rises from 0 at 12 hours before the onset to 1 at 6
    hours before, and falls to 0 at 3 hours after. Over those last 9 hours, the cost of silence grows from 0 to 2.
    """
    time = pl.col("prediction_time")
    since_label = (time - time.filter("boolean_value").min().over("subject_id")).dt.total_minutes() / 60
    hours = labels.select(since_label).to_series().to_numpy() - 6
    early = np.maximum((hours + 12) / 6, _FALSE_ALARM)
    late = (3 - hours) / 9 + 2 * (hours + 6) / 9
    return np.select([np.isnan(hours), hours <= -6, hours <= 3], [_FALSE_ALARM, early, late], 0)


def best_threshold(gains: np.ndarray, risk: np.ndarray) -> float:
    """The least risk at which to raise an alarm."""
    levels, level = np.unique(-risk, return_inverse=True)
    return -levels[np.argmax(np.cumsum(np.bincount(level, gains)))]


def utility(gains: np.ndarray, is_alarm: np.ndarray, weight: np.ndarray) -> float:
    """0 for no alarms, and 1 for the best that are possible."""
    return weight @ (gains * is_alarm) / (weight @ np.maximum(gains, 0))


@dataclass(frozen=True)
class Hourly:
    sources: Path
    out: Path
    overrides: Mapping[str, Any]
    is_final: bool
    opened: dict[Path, Run] = field(default_factory=dict)

    @property
    def fitting(self) -> dict[str, Any]:
        return {name: value for name, value in self.overrides.items() if name.startswith(FITTING)}

    @cached_property
    def data(self) -> Path:
        """Hospital A's `tuning` is held out too, and a new one is cut from `train`."""
        whole = self.out / "whole"
        if not whole.exists():
            physionet2019.convert(self.sources / "physionet2019", whole)
        return resplit(
            whole, pl.read_parquet(whole / SPLITS_FILE), pl.col("split") != "train", self.out / "data"
        )

    @property
    def labels(self) -> Path:
        return self.data / "labels/hourly.parquet"

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Those to predict, each with its `part`."""
        labels = self.data / "labels/hourly_reserved.parquet" if self.is_final else self.labels
        rows = pl.read_parquet(labels).join(pl.read_parquet(self.data / SPLITS_FILE), "subject_id")
        site = pl.when(pl.col("subject_id") < _FIRST_ID_AT_B).then(pl.lit("A")).otherwise(pl.lit("B"))
        rows = rows.with_columns(part=pl.when(split="held_out").then(site).otherwise("split")).drop("split")
        return rows.filter(pl.col("part").is_in(["tuning", *self.parts])).sort(KEYS)

    @property
    def parts(self) -> list[str]:
        return ["A" if self.is_final else "tuning", "B"]

    def run(self, seed: int) -> Path:
        settings = {name: value for name, value in self.overrides.items() if not name.startswith(FITTING)}
        of_corpus = {name: value for name, value in settings.items() if name.startswith("corpus.")}
        corpus = self.out / "work" / f"corpus-{identity(sorted(of_corpus.items()), [])}"
        if not corpus.exists():
            motor_jax.prepare(self.data, corpus, config="icu", overrides=of_corpus)
        run = self.out / "work" / f"{identity(sorted(settings.items()), [])}-{seed}" / "run"
        if not (run / "task_scores.parquet").exists():
            motor_jax.pretrain(corpus, run, overrides=settings | {"train.seed": seed})
        return run

    @cached_property
    def features(self) -> Features:
        """Shared by all the fits, so that `auto` takes the same baselines under every seed."""
        return Features(Dataset(self.data, load_config("icu").records, follows_up=False))

    def predictions(self, method: str, seed: int) -> pl.DataFrame:
        if method == REFERENCE:
            return hourly_reference.boosted_trees(self.data, self.labels, self.rows.select(KEYS))
        run = None if method in BASELINES else motor_jax.load_run(self.run(seed))
        run = self.opened.setdefault(run.path, run) if run else None
        config = (
            load_config("icu", self.fitting)
            if run is None
            else with_settings_of(run, load_config("icu", self.fitting), {})[1]
        )
        problem = make_problem(self.features, read_labels(self.labels), config, run)
        with tempfile.TemporaryDirectory() as scratch:
            model = fit_method(method, self.features, problem, Path(scratch))
        asked = read_labels(self.rows.drop("part"))
        return pl.DataFrame(predict_rows(model, self.features, asked, "all", (), None))

    def risks(self, method: str, seed: int) -> np.ndarray:
        folder = self.out / "work" if method in BASELINES else self.run(seed).parent
        name = f"{method}-{identity(sorted(self.fitting.items()), [])}-{'final' if self.is_final else 'development'}"
        path = made_once(
            folder / f"{name}.parquet",
            lambda path: self.predictions(method, seed).sort(KEYS).write_parquet(path),
        )
        return pl.read_parquet(path)["predicted_boolean_probability"].to_numpy()

    def scores(self, risk: np.ndarray, resamples: int) -> np.ndarray:
        """[AUROC and utility in each part, 1 + resamples of the stays]. The threshold is the best on `tuning`."""
        gains = alarm_gains(self.rows)
        is_tuning = (self.rows["part"] == "tuning").to_numpy()
        is_alarm = risk >= best_threshold(gains[is_tuning], risk[is_tuning])
        scores = list[tuple[float, ...]]()
        for part in self.parts:
            inside = (self.rows["part"] == part).to_numpy()
            rows = self.rows.filter(inside)
            stays, stay = np.unique(rows["subject_id"], return_inverse=True)
            metrics = (
                auroc(rows["boolean_value"].to_numpy(), risk[inside]),
                partial(utility, gains[inside], is_alarm[inside]),
            )
            weights = (poisson_times_drawn(stays, number)[stay] for number in range(1 + resamples))
            scores += zip(*([metric(weight) for metric in metrics] for weight in weights), strict=True)
        return np.array(scores)


def study(hourly: Hourly, methods: Sequence[str], seeds: int, resamples: int) -> str:
    """A pretrained method has the mean score of so many pretraining seeds."""
    by_seed = {
        method: [
            hourly.scores(hourly.risks(method, seed), resamples)
            for seed in range(seeds if method in PRETRAINED else 1)
        ]
        for method in methods
    }
    scores = {method: np.mean(each, axis=0) for method, each in by_seed.items()}
    rows = {method: list(map(cell, scores[method])) for method in methods}
    if baselines := [scores[method] for method in methods if method in BASELINES]:
        best = np.array(
            [max(column, key=lambda resampled: resampled[0]) for column in zip(*baselines, strict=True)]
        )
        for method in (method for method in methods if method not in BASELINES):
            rows[f"{method} minus the best baseline"] = list(map(difference, scores[method] - best))
    for method, each in by_seed.items():
        if len(each) > 1:
            rows |= {f"{method}, seed {seed}": list(map(cell, one[:, :1])) for seed, one in enumerate(each)}
    titles = [f"{metric} at {part}" for part in hourly.parts for metric in ("AUROC", "Utility")]
    return as_markdown(grid(["Sepsis at every hour", *titles], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--final", action="store_true", help="score the held-out stays")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--seeds", type=int, default=1, help="of pretraining")
    parser.add_argument("--set", action="append", metavar="SECTION.KEY=VALUE")
    parser.add_argument("--bootstraps", type=int, default=500)
    given = parser.parse_args()
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    task = Hourly(given.sources, given.out, overrides(given.set), given.final)
    print(study(task, given.methods, given.seeds, given.bootstraps))
