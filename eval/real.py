"""Pretraining against the strongest baselines on four real sets, in one table with paired intervals.

    python -m eval.real SOURCES OUT --quick --set model.layers=4
    python -m eval.real SOURCES OUT --final
    python -m eval.real SOURCES OUT --final --sets meps --percent 5

SOURCES has a folder for each set, as the scripts in data_prep want it. Without `--final`, no subject that is scored is
one of a set's own held-out ones, but for half of PhysioNet 2019's hospital B, so the figures may be used to choose.

Run it again to resume. Baselines are kept whatever `--set` says, so a screening of pretraining pays for them once.
After changing the code, delete what it affects under OUT/SET/work: `runs` or `fits`.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

import motor_jax
from eval import reference
from eval.real_sets import SETS, RealSet, data_of
from motor_jax.cli.options import overrides
from motor_jax.cli.process import keep_compiled_programs
from motor_jax.cli.progress import show_messages
from motor_jax.io.outputs import new_file
from motor_jax.io.pages.grids import Cell, Grid, as_markdown
from motor_jax.labels.file import read_labels
from motor_jax.parallel.journal import identity
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.records.splits import SPLITS, read_splits
from motor_jax.studies.folds import write_pooled
from motor_jax.studies.paper.results import by_task, grid
from motor_jax.studies.paper.scores import Scores, best, best_of_each, cell, difference, resampled

ADAPTED = ("auto", "finetune", "probe")
FITTING = ("fit.", "probe.", "finetune.")  # the settings that need no new run
CONTROLS = ("untrained", "scratch")
NEXT_CODE = "next-code probe"
LINEAR = "cox or logistic"
REFERENCES = {"reference LightGBM": reference.boosted_trees, "reference ridge": reference.ridge}
BASELINES = ("trees", LINEAR, *REFERENCES)
MARGINS = [
    ("finetune", "probe"),
    ("finetune", "scratch"),
    *(("probe", control) for control in (*CONTROLS, NEXT_CODE)),
    ("trees", "reference LightGBM"),
    (LINEAR, "reference ridge"),
]


@dataclass(frozen=True)
class Split:
    """One set under one split of its subjects."""

    real: RealSet
    data: Path
    work: Path
    overrides: Mapping[str, Any]  # for all but the baselines
    is_final: bool

    @cached_property
    def task_files(self) -> list[Path]:
        return sorted(self.data.glob((self.is_final and self.real.reserved) or self.real.tasks))

    def labels(self, percent: int, draw: int) -> dict[str, Path]:
        """With that share of the cases and of the others, in train and in tuning alike."""
        paths = {}
        for task in self.task_files:
            path = task if task.suffix == ".parquet" else self.work / f"labels/{task.stem}.parquet"
            if not path.exists():
                motor_jax.label(self.data, path, task=task)
            paths[task.stem] = path if percent == 100 else self._thinned(path, percent, draw)
        return paths

    def _thinned(self, whole: Path, percent: int, draw: int) -> Path:
        path = self.work / f"labels/{whole.stem}-{percent}-{draw}.parquet"
        if not path.exists():
            labels = read_labels(whole)
            rows = labels.table.with_columns(
                part=read_splits(self.data, labels.subject_ids), is_case=labels.observed
            )
            place = pl.int_range(pl.len()).shuffle(draw).over("part", "is_case")
            is_drawn = place < pl.len().over("part", "is_case") * percent / 100
            with new_file(path, False) as scratch:
                kept = rows.filter(is_drawn | (pl.col("part") == SPLITS.index("held_out")))
                kept.drop("part", "is_case").write_parquet(scratch)
        return path

    def run(self, more: Mapping[str, Any]) -> Path:
        settings = {
            name: value for name, value in self.overrides.items() if not name.startswith(FITTING)
        } | dict(more)
        folder = self.work / "runs" / identity(sorted(settings.items()), [])
        if not (folder / "corpus").exists():
            withheld = [
                *self.data.glob("withheld.yaml"),
                *(file for file in self.task_files if file.suffix == ".yaml"),
            ]
            motor_jax.prepare(
                self.data,
                folder / "corpus",
                withhold_tasks=withheld,
                config=self.real.config,
                overrides=settings,
            )
        if not (folder / "finished").exists():
            motor_jax.pretrain(folder / "corpus", folder / "run")
            (folder / "finished").touch()
        return folder / "run"

    def predictions(self, method: str, files: Sequence[Path]) -> list[Path]:
        if method in REFERENCES:
            return [self._reference(method, file) for file in files]
        options: dict[str, Any] = {"config": self.real.config, "fits": self.work / "fits"}
        if method not in BASELINES:
            run = self.run({"train.objective": "next_code"} if method == NEXT_CODE else {})
            fitting = {name: value for name, value in self.overrides.items() if name.startswith(FITTING)}
            fits = run.with_name(f"fits-{identity(sorted(fitting.items()), [])}")
            options = {
                "run": run,
                "fits": fits,
                "overrides": fitting,
            }
        if method == LINEAR:
            method = "logistic" if read_labels(files[0]).is_binary else "cox"
        method = "probe" if method == NEXT_CODE else method
        paths = [options["fits"] / file.stem / f"{method}.parquet" for file in files]
        if due := [file for file, path in zip(files, paths, strict=True) if not path.exists()]:
            motor_jax.compare(self.data, due, methods=[method], bootstraps=0, **options)
        return paths

    def _reference(self, method: str, labels: Path) -> Path:
        path = self.work / "fits" / labels.stem / f"{method}.parquet"
        if not path.exists():
            with new_file(path, False) as scratch:
                inputs = reference.inputs_of(self.data, labels, self.real.windows_days)
                REFERENCES[method](inputs).write_parquet(scratch)
        return path


@dataclass(frozen=True)
class Benchmark:
    name: str
    sources: Path
    folder: Path
    overrides: Mapping[str, Any]
    bootstraps: int
    is_final: bool = False
    percent: int = 100  # of the labels
    draws: int = 1  # of those

    @cached_property
    def splits(self) -> list[Split]:
        return [
            Split(SETS[self.name], data, self.folder / "work" / name, self.overrides, self.is_final)
            for name, data in data_of(self.name, self.sources, self.folder, self.is_final).items()
        ]

    @cached_property
    def labels(self) -> dict[str, Path]:
        return self.splits[0].labels(100, 0)

    def scores(self, method: str) -> Scores:
        """The mean over the draws. Where there are two splits, their predictions are pooled."""
        draws = range(1 if self.percent == 100 else self.draws)
        made = [
            split.predictions(
                method, [file for draw in draws for file in split.labels(self.percent, draw).values()]
            )
            for split in self.splits
        ]
        files = iter(map(_pooled, zip(*made, strict=True)))
        return Scores.mean_of(
            [
                resampled(self.labels, {task: next(files) for task in self.labels}, self.bootstraps)
                for _ in draws
            ]
        )


def _pooled(files: Sequence[Path]) -> Path:
    path = files[0].with_stem(f"{files[0].stem}-pooled") if len(files) > 1 else files[0]
    if not path.exists():
        write_pooled(files, path)
    return path


def summary(scores: Mapping[str, Mapping[str, Scores]], methods: Sequence[str]) -> Grid:
    """A column for each set. The best baseline is chosen on the scored subjects: by its mean, or for each task."""
    rows: dict[str, list[Cell]] = {
        method: [cell(of_set[method].mean) for of_set in scores.values()] for method in methods
    }
    baselines = [method for method in methods if method in BASELINES]
    for method in ADAPTED:
        if baselines and method in methods:
            rows[f"{method} minus the best baseline"] = [
                difference((of_set[method] - of_set[best(of_set, baselines)]).mean)
                for of_set in scores.values()
            ]
            rows[f"{method} minus each task's best"] = [
                difference((of_set[method] - best_of_each(of_set, baselines)).mean)
                for of_set in scores.values()
            ]
    for method, other in MARGINS:
        if {method, other} <= set(methods):
            rows[f"{method} minus {other}"] = [
                difference((of_set[method] - of_set[other]).mean) for of_set in scores.values()
            ]
    return grid(["Mean C-index, or AUROC", *(SETS[name].title for name in scores)], rows)


def study(benchmarks: Sequence[Benchmark], methods: Sequence[str]) -> str:
    scores = {
        benchmark.name: {method: benchmark.scores(method) for method in methods} for benchmark in benchmarks
    }
    tasks = [
        by_task(SETS[benchmark.name].title, list(benchmark.labels), scores[benchmark.name])
        for benchmark in benchmarks
        if len(benchmark.labels) > 1
    ]
    return "\n".join(map(as_markdown, [summary(scores, methods), *tasks]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--quick", action="store_true", help="MEPS and NAFLD, with no controls or references")
    parser.add_argument("--final", action="store_true", help="score the held-out subjects")
    parser.add_argument("--percent", type=int, default=100, help="of the labels, for every method")
    parser.add_argument("--draws", type=int, default=2, help="of those labels")
    parser.add_argument("--sets", nargs="+", choices=SETS)
    parser.add_argument("--methods", nargs="+", help=f"as the table names them, or {NEXT_CODE!r}")
    parser.add_argument(
        "--set", action="append", metavar="SECTION.KEY=VALUE", help="for all but the baselines"
    )
    parser.add_argument("--bootstraps", type=int, default=500)
    given = parser.parse_args()
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    names = given.sets or (["meps", "nafld"] if given.quick else list(SETS))
    chosen = given.methods or (["probe", "trees"] if given.quick else [*ADAPTED, *CONTROLS, *BASELINES])
    page = study(
        [
            Benchmark(
                name,
                given.sources,
                given.out / name,
                overrides(given.set),
                given.bootstraps,
                given.final,
                given.percent,
                given.draws,
            )
            for name in names
        ],
        chosen,
    )
    (given.out / "results.md").write_text(page, "utf-8")
    print(page)
