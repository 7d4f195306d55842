"""A run to hand to others: its best weights, a model card, and its texts for review."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax import tables
from motor_jax.messages import MotorError, log, spell_days
from motor_jax.outputs import PathLike, new_folder
from motor_jax.pages.html import filled
from motor_jax.pretrained.forecast import list_tasks
from motor_jax.pretrained.run import Run, as_run, copy_run

CARD, TEXTS = "README.md", "texts_to_review.csv"


def export(run: Run | PathLike, out: PathLike, *, overwrite: bool = False) -> None:
    """Writes a run without the optimiser's state or the log. It opens wherever a run does."""
    run = as_run(run)
    if run.is_adapted:
        raise MotorError(f"{run.path}: is a fine-tuned model's part. Share that model's whole folder.")
    texts = _texts(run)
    with new_folder(out, overwrite, TEXTS, [run.path]) as folder:
        copy_run(run, folder)
        tables.write_csv(texts, folder / TEXTS)
        (folder / CARD).write_text(_card(run, texts), "utf-8")
    log.info(
        f"Before sharing, read {Path(out) / TEXTS} ({texts['text'].count():,} text values, then every code), "
        f"and fill in what {Path(out) / CARD} asks for."
    )


def _texts(run: Run) -> pl.DataFrame:
    """All the words from the data that the run holds: text values first, then codes and descriptions."""
    table, links, tasks = (
        run._catalogue.vocabulary.table,
        run._catalogue.vocabulary.links,
        run._catalogue.tasks,
    )
    parts = [
        table.drop_nulls("code").select("code", "text", "subjects"),
        tasks.select("code", "subjects", "description"),
        pl.concat([links["code"], links["parent"]]).to_frame("code"),
    ]
    merged = pl.concat(parts, how="diagonal_relaxed").group_by("code", "text").max()
    return merged.sort(pl.col("text").is_null(), "code", "text")


def _card(run: Run, texts: pl.DataFrame) -> str:
    scores = np.zeros(0)
    if has_curves := run.config.train.objective == "time_to_event":
        scores = pl.DataFrame(list_tasks(run))["tuning_c"].drop_nulls().to_numpy()
    facts: dict[str, Any] = {
        "size": sum(array.size for array in run.parameters.values()),
        "tokens": len(run._catalogue.vocabulary),
        "piece_starts": ", ".join(map(spell_days, run._catalogue.piece_starts_days)),
        "texts": texts["text"].count(),
        "has_curves": has_curves,
        "scored": len(scores),
        "quartiles": np.quantile(scores, [0.25, 0.5, 0.75]) if len(scores) else None,
    }
    return filled("pretrained/card.md.jinja", run=run, manifest=run._manifest, **facts)
