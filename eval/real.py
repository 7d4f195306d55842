"""Pretraining against the strongest baselines on four real sets, in one table with paired intervals.

    python -m eval.real SOURCES OUT
    python -m eval.real SOURCES OUT --quick --set model.layers=4

SOURCES has a folder for each set, as the scripts in data_prep want it. No subject that is scored here is one of a set's
own held-out ones, but for half of PhysioNet 2019's hospital B, so the figures may be used to choose.

Run it again to resume. Baselines are kept whatever `--set` says, so a screening of pretraining pays for them once.
After changing the code, delete what it affects under OUT/SET: `runs` or `baselines`.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import motor_jax
from eval import reference
from eval.real_sets import SETS, development_data
from motor_jax.cli.options import overrides
from motor_jax.cli.process import keep_compiled_programs, reuse_freed_memory
from motor_jax.cli.progress import show_messages
from motor_jax.io.outputs import new_file
from motor_jax.io.pages.grids import Cell, Grid, as_markdown
from motor_jax.labels.file import read_labels
from motor_jax.parallel.journal import identity
from motor_jax.runs.run import TASK_SCORES
from motor_jax.studies.paper.results import by_task, grid
from motor_jax.studies.paper.scores import Scores, best, cell, difference, resampled

ADAPTED = ("auto", "probe")
CONTROLS = ("untrained", "scratch")
LINEAR = "cox or logistic"
REFERENCES = {"reference LightGBM": reference.boosted_trees, "reference ridge": reference.ridge}
BASELINES = ("trees", LINEAR, *REFERENCES)
MARGINS = [
    *(("probe", control) for control in CONTROLS),
    ("trees", "reference LightGBM"),
    (LINEAR, "reference ridge"),
]
_SCRATCH = {"finetune.learning_rates": [3e-3], "finetune.epochs": 2}  # the preset's grid would take hours


@dataclass(frozen=True)
class Benchmark:
    name: str
    sources: Path
    folder: Path
    overrides: Mapping[str, Any]  # of pretraining
    bootstraps: int

    @cached_property
    def data(self) -> Path:
        return development_data(self.name, self.sources, self.folder)

    @cached_property
    def task_files(self) -> list[Path]:
        return sorted(self.data.glob(SETS[self.name].tasks))

    @cached_property
    def labels(self) -> dict[str, Path]:
        paths = {}
        for task in self.task_files:
            paths[task.stem] = (
                task if task.suffix == ".parquet" else self.folder / f"labels/{task.stem}.parquet"
            )
            if not paths[task.stem].exists():
                motor_jax.label(self.data, paths[task.stem], task=task)
        return paths

    @cached_property
    def run(self) -> Path:
        folder = self.folder / "runs" / identity(sorted(self.overrides.items()), [])
        if not (folder / "corpus").exists():
            withheld = [
                *self.data.glob("withheld.yaml"),
                *(own for own in self.task_files if own.suffix == ".yaml"),
            ]
            config = SETS[self.name].config
            motor_jax.prepare(
                self.data, folder / "corpus", withhold_tasks=withheld, config=config, overrides=self.overrides
            )
        if not (folder / "run" / TASK_SCORES).exists():
            motor_jax.pretrain(folder / "corpus", folder / "run")
        return folder / "run"

    def scores(self, method: str) -> Scores:
        predictions = self._reference(method) if method in REFERENCES else self._ours(method)
        return resampled(self.labels, predictions, self.bootstraps)

    def _ours(self, method: str) -> dict[str, Path]:
        options: dict[str, Any] = {"config": SETS[self.name].config, "fits": self.folder / "baselines"}
        if method not in BASELINES:
            options = {"run": self.run, "fits": self.run.with_name("fits")}
        if method == "scratch":
            options["overrides"] = _SCRATCH
        if method == LINEAR:
            method = "logistic" if read_labels(next(iter(self.labels.values()))).is_binary else "cox"
        paths = {
            task: options["fits"] / task / method / "predictions-held_out.parquet" for task in self.labels
        }
        if due := [self.labels[task] for task, path in paths.items() if not path.exists()]:
            motor_jax.compare(self.data, due, methods=[method], bootstraps=0, **options)
        return paths

    def _reference(self, method: str) -> dict[str, Path]:
        paths = {task: self.folder / "baselines" / task / f"{method}.parquet" for task in self.labels}
        for task, path in paths.items():
            if not path.exists():
                inputs = reference.inputs_of(self.data, self.labels[task], SETS[self.name].windows_days)
                with new_file(path, False) as scratch:
                    REFERENCES[method](inputs).write_parquet(scratch)
        return paths


def summary(scores: Mapping[str, Mapping[str, Scores]], methods: Sequence[str]) -> Grid:
    """A column for each set. The best baseline is the one with the best mean on the scored subjects."""
    rows: dict[str, list[Cell]] = {
        method: [cell(own[method].mean) for own in scores.values()] for method in methods
    }
    baselines = [method for method in methods if method in BASELINES]
    for method in ADAPTED:
        if baselines and method in methods:
            rows[f"{method} minus the best baseline"] = [
                difference((own[method] - own[best(own, baselines)]).mean) for own in scores.values()
            ]
    for method, other in MARGINS:
        if {method, other} <= set(methods):
            rows[f"{method} minus {other}"] = [
                difference((own[method] - own[other]).mean) for own in scores.values()
            ]
    return grid(["Mean C-index, or AUROC", *(SETS[name].title for name in scores)], rows)


def study(benchmarks: Sequence[Benchmark], methods: Sequence[str]) -> str:
    scores = {own.name: {method: own.scores(method) for method in methods} for own in benchmarks}
    tasks = [
        by_task(SETS[own.name].title, list(own.labels), scores[own.name])
        for own in benchmarks
        if len(own.labels) > 1
    ]
    return "\n".join(map(as_markdown, [summary(scores, methods), *tasks]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--quick", action="store_true", help="MEPS and NAFLD, with no controls or references")
    parser.add_argument("--sets", nargs="+", choices=SETS)
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--set", action="append", metavar="SECTION.KEY=VALUE", help="of pretraining")
    parser.add_argument("--bootstraps", type=int, default=500)
    given = parser.parse_args()
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    names = given.sets or (["meps", "nafld"] if given.quick else list(SETS))
    chosen = given.methods or (["probe", "trees"] if given.quick else [*ADAPTED, *CONTROLS, *BASELINES])
    page = study(
        [
            Benchmark(name, given.sources, given.out / name, overrides(given.set), given.bootstraps)
            for name in names
        ],
        chosen,
    )
    (given.out / "results.md").write_text(page, "utf-8")
    print(page)
