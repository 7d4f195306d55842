"""Must a hospital pretrain its own BERT, or can it reuse another's? Every starting model on every task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import polars as pl
from matplotlib.figure import Figure

import motor_jax
from motor_jax import MotorError
from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike, as_file_name, local_path
from motor_jax.io.pages.figures import as_svg, shortened
from motor_jax.io.pages.grids import Cell, Grid, as_latex, as_markdown, escaped_markdown
from motor_jax.messages import log
from motor_jax.notes.bert.folder import DEFAULT_START
from motor_jax.notes.bert.pretrain import train_tokens
from motor_jax.notes.evaluate import BASELINE
from motor_jax.notes.precision import MACRO
from motor_jax.notes.report import draw_bars, value_cells
from motor_jax.report.result_tables import estimate_cell
from motor_jax.studies.resuming import work_folder
from motor_jax.training.loop import OnStep

GENERAL = "general"


class SiteTask(NamedTuple):
    site: str
    labels: Path

    @property
    def name(self) -> str:
        return f"{self.site}-{as_file_name(self.labels.stem)}"


@dataclass(frozen=True)
class Study:
    out: Path
    notes: Mapping[str, Path]  # by site
    tasks: Sequence[SiteTask]
    start: str = DEFAULT_START
    config: PathLike | None = None
    bootstraps: int = 1_000
    on_step: OnStep | None = None

    @cached_property
    def work(self) -> Path:
        files = [*self.notes.values(), *(task.labels for task in self.tasks)]
        facts = (list(self.notes), [task.name for task in self.tasks], self.start, load_config(self.config))
        return work_folder(self.out, facts, files)

    @cached_property
    def tokens(self) -> int:
        """Of the smallest corpus, unless the settings give a number."""
        lists = [task.labels for task in self.tasks]
        return load_config(self.config).notes_pretrain.corpus_tokens or min(
            train_tokens(notes, self.start, lists) for notes in self.notes.values()
        )

    def bert(self, origin: str) -> Path | str:
        if origin == GENERAL:
            return self.start
        if not ((path := self.work / "berts" / origin) / "model.safetensors").exists():
            log.info(f"\n== Pretraining on {origin} ==")
            motor_jax.notes_pretrain(
                self.notes[origin],
                path,
                start=self.start,
                leave_out=[task.labels for task in self.tasks],
                config=self.config,
                overrides={"notes_pretrain.corpus_tokens": self.tokens},
                on_step=self.on_step,
            )
        return path

    def predictions(self, origin: str, task: SiteTask) -> Path:
        model = self.work / task.name / origin
        path = self.work / task.name / f"{origin}.parquet"
        if not model.exists():
            start = self.bert(origin)
            log.info(f"\n== {task.name}, from {origin} ==")
            motor_jax.notes_fit(
                task.labels,
                model,
                start=start,
                config=self.config,
                overrides={"notes_fit.method": "finetune"},
                on_step=self.on_step,
            )
        if not path.exists():
            motor_jax.notes_predict(model, task.labels, path)
        return path

    def scores(self, task: SiteTask) -> pl.DataFrame:
        """Differences are from the BERT of the task's own site."""
        files = {origin: self.predictions(origin, task) for origin in (GENERAL, *self.notes)}
        report = self.out / "results" / task.name
        scores = motor_jax.notes_evaluate(
            task.labels, files, report, bootstraps=self.bootstraps, reference=task.site, overwrite=True
        )
        return pl.DataFrame(scores).filter(metric=MACRO).with_columns(task=pl.lit(task.name))

    def run(self) -> str:
        scores = [self.scores(task) for task in self.tasks]
        grids = _grids(scores)
        results = self.out / "results"
        page = "\n".join(
            [
                "# Transfer between sites\n",
                f"{GENERAL} is {escaped_markdown(self.start)}. Each site's BERT is that, pretrained further on "
                f"{self.tokens:,} tokens of its notes. Brackets are 95% intervals from {self.bootstraps:,} resamples "
                "of held-out subjects, and a star marks one that excludes 0. They do not cover the luck of training, "
                "and are not corrected for the number of comparisons.\n",
                *map(as_markdown, grids),
                "![Each starting model on each task](transfer.svg)\n",
                *(f"{escaped_markdown(sentence)}\n" for sentence in conclusion(scores)),
            ]
        )
        tables.write_csv(pl.concat(scores).drop("label"), results / "transfer.csv")
        (results / "transfer.tex").write_text("\n".join(map(as_latex, grids)), "utf-8")
        (results / "transfer.svg").write_text(_figure(scores), "utf-8")
        (results / "README.md").write_text(page, "utf-8")
        return page


def conclusion(scores: Sequence[pl.DataFrame]) -> list[str]:
    """A sentence for each task, and one for all."""
    sentences = []
    over_general = 0
    over_sites = 0
    for task in scores:
        others = task.filter(pl.col("method") != pl.col("reference"))
        behind = others.filter(pl.col("difference_high") < 0)["method"].to_list()
        ahead = others.filter(pl.col("difference_low") > 0)["method"].to_list()
        level = [name for name in others["method"] if name not in behind + ahead]
        verdicts = {
            "significantly better than": behind,
            "not significantly different from": level,
            "significantly worse than": ahead,
        }
        parts = [f"{verdict} {', '.join(names)}" for verdict, names in verdicts.items() if names]
        sentences.append(f"On {task['task'][0]}, the local BERT was {'; '.join(parts)}.")
        over_general += GENERAL in behind
        over_sites += set(others["method"]) - {GENERAL, BASELINE} <= set(behind)
    summary = f"Local pretraining was significantly better than none on {over_general} of {len(scores)} tasks"
    has_other_site = len(scores[0]) > len([GENERAL, "local", BASELINE])
    return [
        *sentences,
        summary + (f", and than every other site's on {over_sites}" if has_other_site else "") + ".",
    ]


def _grids(scores: Sequence[pl.DataFrame]) -> list[Grid]:
    def differences(task: pl.DataFrame) -> list[Cell]:
        return [
            Cell("local")
            if row["method"] == row["reference"]
            else estimate_cell(row, "difference", "+.3f", False)
            for row in task.to_dicts()
        ]

    return [
        [
            list(map(Cell, [corner, *(task["task"][0] for task in scores)])),
            *map(list, zip(map(Cell, scores[0]["method"]), *map(cells, scores), strict=True)),
        ]
        for corner, cells in (
            ("Macro average precision", value_cells),
            ("Minus the local BERT's", differences),
        )
    ]


@as_svg
def _figure(scores: Sequence[pl.DataFrame]) -> Figure:
    figure = Figure((7, len(scores) * (0.9 + 0.3 * len(scores[0]))))
    for axes, task in zip(
        figure.subplots(len(scores), sharex=True, squeeze=False)[:, 0], scores, strict=True
    ):
        draw_bars(axes, task)
        axes.set_title(shortened(task["task"][0]), loc="left")
        axes.label_outer()
    return figure


@public
def study_transfer(
    sites: Mapping[str, Sequence[PathLike]],
    out: PathLike,
    *,
    start: PathLike | None = None,
    bootstraps: int = 1_000,
    config: PathLike | None = None,
    on_step: OnStep | None = None,
) -> str:
    """Pretrains a BERT on each site's notes, and fits each to every task. The same call resumes.

    Parameters
    ----------
    sites
        For each site's name: its notes, and then any tables of labels.
    out
        The folder to write. Its results/ can be shared, and its work/ is patient data.
    start
        A BERT's folder, or its name on the model hub. By default BiomedBERT.
    bootstraps
        Resamples of subjects for the intervals.
    config
        A YAML file of settings.
    on_step
        Called with each line of metrics.jsonl, with the total as `steps` and whether it is the `last`.

    Returns
    -------
    str
        The page of results, in Markdown.

    Examples
    --------
    >>> motor_jax.study_transfer({"ours": ["notes.csv", "codes.csv"], "theirs": ["theirs.csv"]}, "study")
    """
    files = {as_file_name(name): list(map(local_path, paths)) for name, paths in sites.items()}
    if not all(files.values()):
        raise MotorError("Each site needs its notes, and then any tables of labels.")
    tasks = [SiteTask(name, labels) for name, paths in files.items() for labels in paths[1:]]
    if len({GENERAL, BASELINE, *files}) < 2 + len(sites) or len({task.name for task in tasks}) < len(tasks):
        raise MotorError(
            f"Sites, and a site's labels, need different names, other than {GENERAL} and {BASELINE}."
        )
    if not tasks or bootstraps < 100:
        raise MotorError("Give labels for at least one site, and at least 100 bootstraps.")
    if missing := [path for paths in files.values() for path in paths if not path.exists()]:
        raise MotorError(f"{missing[0]}: no such file.")
    notes = {name: paths[0] for name, paths in files.items()}
    page = Study(
        local_path(out), notes, tasks, str(start or DEFAULT_START), config, bootstraps, on_step
    ).run()
    log.info(page)
    return page
