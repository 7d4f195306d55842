"""What the studies share: labels, runs and fits. Each is made once, and kept under OUT/work."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

import motor_jax
from motor_jax import MotorError
from motor_jax.config.loading import load_config
from motor_jax.io import tables
from motor_jax.io.layouts import RUN, Layout
from motor_jax.io.outputs import as_file_name, new_folder
from motor_jax.labels.file import read_labels
from motor_jax.labels.task import names_moments
from motor_jax.records import meds
from motor_jax.records.splits import SPLITS, SPLITS_FILE, read_splits
from motor_jax.studies.paper.scores import Scores, resampled
from motor_jax.studies.resuming import made_once, work_folder

SIX_TASKS = ("celiac_disease", "heart_attack", "lupus", "nafld", "pancreatic_cancer", "stroke")
BASELINES = ("cox", "rsf", "deepsurv", "deephit", "dsm", "logistic", "trees", "ensemble")
_PAPERS_METHODS = ("probe", "finetune", "scratch", "cox", "rsf", "deepsurv", "deephit", "dsm")
_YES_NO_METHODS = ("probe", "finetune", "scratch", "trees")

Files = Mapping[str, Path]  # by task


@dataclass(frozen=True)
class Experiment:
    data: Path
    out: Path
    tasks: Sequence[str] = SIX_TASKS  # names, task files, or labels files in Parquet
    config: str = "small"
    overrides: Mapping[str, Any] = field(default_factory=dict)
    methods: Sequence[str] = ()  # by default, all that suit the labels
    split: str = "held_out"
    bootstraps: int = 1_000
    until: datetime.date | None = None  # for the study out of time
    other_site: Path | None = None
    code_map: Path | None = None  # of that site's codes
    quick: bool = False
    withheld: Sequence[str] = ()  # from pretraining, beside the tasks

    @cached_property
    def work(self) -> Path:
        tasks = [*self.tasks, *self.withheld]
        files = [*meds.parts_of(self.data), *filter(Path.is_file, map(Path, tasks))]
        return work_folder(self.out, (tasks, load_config(self.config, self.overrides)), files)

    @property
    def results(self) -> Path:
        return self.out / ("results" if self.split == "held_out" else f"results-{self.split}")

    def at(self, data: Path, name: str) -> Self:
        return replace(self, data=data, out=self.work / name)

    @property
    def defined_tasks(self) -> list[str]:
        return [task for task in self.tasks if Path(task).suffix != ".parquet"]

    def labels(self, until: datetime.date | None = None, after: datetime.date | None = None) -> Files:
        if (until or after) and len(self.defined_tasks) < len(self.tasks):
            raise MotorError("It makes labels anew, so it needs each task as a name or a YAML file.")
        name = f"until-{until}" if until else f"after-{after}" if after else "whole"
        files = {as_file_name(Path(task).stem): task for task in self.tasks}
        if len(files) < len(self.tasks):
            raise MotorError("Give tasks with different names.")
        paths = {task: self.work / "labels" / name / f"{task}.parquet" for task in files}
        for task, path in paths.items():
            if path.exists():
                continue
            if files[task] not in self.defined_tasks:
                given = read_labels(files[task])
                if given.moments is not None and given.moments.struct["zone"].count():
                    raise MotorError(f"{given.path}: give its prediction times as local times, with no zone.")
                self.write_labels(path, Path(files[task]), given.table)
                continue
            # The paper's form of labels, and its prediction times.
            settings: dict[str, object] = {"labels.weighted": False}
            if not names_moments(files[task]) and load_config(self.config).labels.at == "regular":
                settings["labels.at"] = "random_visit"
            settings |= self.overrides
            settings |= {"labels.after_date": after} if after else {}
            motor_jax.label(
                self.data, path, task=files[task], until=until, config=self.config, overrides=settings
            )
        return paths

    def rows(self, labels: Path) -> pl.DataFrame:
        """With each row's `split`, and whether it `is_case`."""
        read = read_labels(labels)
        split = pl.Series([*SPLITS, "none"]).gather(read_splits(self.data, read.subject_ids).astype(int))
        return read.table.with_columns(split=split, is_case=read.observed)

    def write_labels(self, path: Path, source: Path, rows: pl.DataFrame) -> Path:
        """Rows under the facts that `label` stored with `source`."""
        facts = tables.stored_facts(source) | {"task": path.stem}
        return made_once(
            path, lambda out: tables.write_table(rows.drop("split", "is_case", strict=False), out, facts)
        )

    def thinned(
        self, name: str, shares: float | Callable[[pl.DataFrame], tuple[float, float]], seed: int = 0
    ) -> Files:
        """Labels with only these shares of the cases and of the others, in train and in tuning alike."""
        if self.split != "held_out":
            raise MotorError("It thins the labels of tuning too, so it scores held_out alone.")
        paths = {}
        for task, source in self.labels().items():
            rows = self.rows(source)
            cases, others = shares(rows.filter(split="train")) if callable(shares) else (shares, shares)
            rank = pl.int_range(pl.len()).shuffle(seed).over("split", "is_case")
            wanted = pl.len().over("split", "is_case") * pl.when("is_case").then(cases).otherwise(others)
            kept = rows.filter((pl.col("split") == "held_out") | (rank < wanted))
            paths[task] = self.write_labels(
                self.work / "labels/thinned" / f"{task}-{name}-{seed}.parquet", source, kept
            )
        return paths

    def run(
        self,
        name: str = "main",
        changes: Mapping[str, Any] | None = None,
        until: datetime.date | None = None,
        share: float = 1,
    ) -> Path:
        """Pretrained with the tasks withheld, on that share of the train and tuning subjects."""
        folder = self.work / "runs" / name
        settings = {**self.overrides, **(changes or {})}
        if not (folder / "model").exists():
            if not (folder / "corpus").exists():
                motor_jax.prepare(
                    self.data if share == 1 else self._with_fewer(share, folder / "data"),
                    folder / "corpus",
                    withhold_tasks=[*self.defined_tasks, *self.withheld],
                    until=until,
                    config=self.config,
                    overrides=settings,
                )
            motor_jax.pretrain(folder / "corpus", folder / "run")
            with new_folder(folder / "model", False, RUN) as finished:
                motor_jax.load_run(folder / "run").save(finished)
        return folder / "model"

    def _with_fewer(self, share: float, data: Path) -> Path:
        """The same events under a splits file that leaves subjects out."""
        events = pl.scan_parquet(
            meds.event_files(self.data), glob=False, extra_columns="ignore", missing_columns="insert"
        )
        ids = (
            events.select(pl.col("subject_id").cast(pl.Int64).unique().sort())
            .collect()
            .to_series()
            .to_numpy()
        )
        split = read_splits(self.data, ids)
        drawn = np.random.default_rng(0).random(len(ids)) < share
        kept = (split == SPLITS.index("held_out")) | (drawn & (split >= 0))
        with new_folder(data, True, Layout(SPLITS_FILE, "split", r"data|metadata/codes\.parquet")) as folder:
            (folder / "metadata").mkdir()
            for part in (self.data / "data", *(self.data / "metadata").glob("codes.parquet")):
                (folder / part.relative_to(self.data)).symlink_to(part.resolve())
            pl.DataFrame({"subject_id": ids[kept], "split": np.array(SPLITS)[split[kept]]}).write_parquet(
                folder / SPLITS_FILE
            )
        return data

    @cached_property
    def suited_methods(self) -> list[str]:
        chosen = self.methods or (_YES_NO_METHODS if self.metric == "AUROC" else _PAPERS_METHODS)
        return list(dict.fromkeys(["probe", *chosen]))

    @cached_property
    def metric(self) -> str:
        return "AUROC" if read_labels(next(iter(self.labels().values()))).is_binary else "time-dependent C"

    @property
    def baselines(self) -> list[str]:
        if not (found := [method for method in self.suited_methods if method in BASELINES]):
            raise MotorError(f"It needs a baseline among --methods: {', '.join(BASELINES)}.")
        return found

    @property
    def adapted(self) -> list[str]:
        """The methods that gain from pretraining."""
        return ["probe", *(method for method in self.suited_methods if method == "finetune")]

    def fits(self, run: Path) -> Path:
        return self.work / "fits" / run.parent.name

    def predictions(self, run: Path, methods: Sequence[str], *labels: Files) -> list[dict[str, Files]]:
        """For each set of labels, by method. They are fitted together, so the subjects are embedded once."""

        def path_of(method: str, file: Path) -> Path:
            return self.fits(run) / as_file_name(file.stem) / method / f"predictions-{self.split}.parquet"

        files = [file for by_task in labels for file in by_task.values()]
        if due := [file for file in files if not all(path_of(method, file).exists() for method in methods)]:
            motor_jax.compare(
                self.data, due, run=run, methods=methods, fits=self.fits(run), split=self.split, bootstraps=0
            )
        return [
            {method: {task: path_of(method, file) for task, file in by_task.items()} for method in methods}
            for by_task in labels
        ]

    def scores(
        self, methods: Sequence[str], run: Path | None = None, labels: Files | None = None
    ) -> dict[str, Scores]:
        labels = labels or self.labels()
        (made,) = self.predictions(run or self.run(), methods, labels)
        return {method: resampled(labels, files, self.bootstraps) for method, files in made.items()}

    def probe(self, run: Path | None = None) -> Scores:
        return self.scores(["probe"], run)["probe"]

    def probes(self, variants: Mapping[Any, Sequence[Files]]) -> dict[Any, Scores]:
        """The main run's probe on each variant of the labels, as the mean over its draws."""
        made = iter(
            self.predictions(self.run(), ["probe"], *(draw for draws in variants.values() for draw in draws))
        )
        return {
            name: Scores.mean_of([resampled(draw, next(made)["probe"], self.bootstraps) for draw in draws])
            for name, draws in variants.items()
        }
