"""A run to hand to others: its best weights, a model card, and its texts for review."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from motor_jax.config.arguments import public
from motor_jax.io import layouts, tables
from motor_jax.io.disclosure import without_few
from motor_jax.io.layouts import CARD, NEW_CARD, is_as_written
from motor_jax.io.outputs import PathLike, new_file, new_folder
from motor_jax.io.pages.html import filled
from motor_jax.messages import MotorError, log, spell_days
from motor_jax.records.maps import NO_MAP
from motor_jax.runs.review import for_sharing, read_approved, words_of
from motor_jax.runs.run import TASK_SCORES, Run, as_run

TEXTS = "texts_to_review.csv"


@public
def export(
    run: Run | PathLike, out: PathLike, *, approved: PathLike | None = None, overwrite: bool = False
) -> None:
    """Writes a run for sharing, with a model card, and without the optimiser's state or the log.

    It opens wherever a run does. A text value can name someone, so each is left out unless it is approved.

    Parameters
    ----------
    run
        A run, or its folder.
    out
        The folder to write.
    approved
        The list of texts that an earlier call wrote beside `out`, with yes for each one to keep.
    overwrite
        Whether to replace an earlier output.

    Examples
    --------
    >>> motor_jax.export("run", "shared")
    """
    run = as_run(run)
    if run.is_adapted:
        raise MotorError(f"{run.path}: is a fine-tuned model's part. Share that model's whole folder.")
    catalogue = for_sharing(run.catalogue, read_approved(approved), run.config.corpus.min_subjects)
    if len(catalogue.vocabulary.code_map):
        log.info(
            "The run's map of codes is left out, as a rare code can name someone. Give --map where it is needed."
        )
        catalogue = replace(catalogue, vocabulary=replace(catalogue.vocabulary, code_map=NO_MAP))
    words = words_of(catalogue)
    texts = words_of(run.catalogue).drop_nulls("text")
    counts = {title: without_few(block) for title, block in run.manifest["counts"].items()}
    shared = replace(run, catalogue=catalogue, manifest=run.manifest | {"counts": counts})
    with new_folder(out, overwrite, layouts.EXPORT, [run, approved]) as folder:
        shared.save(folder)
        tables.write_csv(words, folder / TEXTS)
        is_filled_in = (Path(out) / CARD).exists() and not is_as_written(Path(out), Path(CARD))
        (folder / (NEW_CARD if is_filled_in else CARD)).write_text(_card(shared, words), "utf-8")
    if is_filled_in:
        log.info(f"Your {CARD} is kept. Bring it up to date from {Path(out) / NEW_CARD}, and delete that.")
    if left_out := len(texts) - words["text"].count():
        listed = Path(approved or Path(out).resolve().with_name(f"{Path(out).resolve().name}-texts.csv"))
        if not listed.exists():  # one that is there may hold the user's answers
            with new_file(listed, False) as scratch:
                tables.write_csv(texts.with_columns(approved=pl.lit("no")), scratch)
        if run.imported_from:
            log.warning(
                "An imported network drops an event whose text is left out, so the export's states differ."
            )
        log.info(
            f"{left_out:,} text values are left out, as a text can name someone. To keep any, write yes beside it in "
            f"{listed}, and export again with --approved {listed}. Do not share that list."
        )
    log.info(
        f"Before sharing, read {Path(out) / TEXTS} ({words['text'].count():,} text values, then every code), "
        f"and fill in what {Path(out) / CARD} asks for."
    )


def _card(run: Run, texts: pl.DataFrame) -> str:
    scores = np.zeros(0)
    if run.gives_curves and (run.path / TASK_SCORES).exists():
        scores = pl.read_parquet(run.path / TASK_SCORES, glob=False)["tuning_c"].drop_nulls().to_numpy()
    facts: dict[str, Any] = {
        "size": sum(array.size for array in run.parameters.values()),
        "tokens": len(run.vocabulary),
        "piece_starts": ", ".join(map(spell_days, run.catalogue.piece_starts_days)),
        "texts": texts["text"].count(),
        "has_curves": run.gives_curves,
        "scored": len(scores),
        "quartiles": np.quantile(scores, [0.25, 0.5, 0.75]) if len(scores) else None,
    }
    return filled("runs/card.md.jinja", run=run, manifest=run.manifest, **facts)
