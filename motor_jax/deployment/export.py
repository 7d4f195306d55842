"""A run or a fitted model to hand to others: its weights, a model card, and its texts for review."""

from pathlib import Path

import polars as pl

from motor_jax.config.arguments import public
from motor_jax.deployment.cards import model_card, run_card
from motor_jax.deployment.review import read_approved, shared_model, shared_run, words_of
from motor_jax.io import layouts, tables
from motor_jax.io.layouts import CARD, NEW_CARD, is_as_written
from motor_jax.io.outputs import PathLike, new_file, new_folder
from motor_jax.messages import MotorError, log
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model, save_model
from motor_jax.runs.run import Run, as_run

TEXTS = "texts_to_review.csv"


@public
def export(
    run: Run | Model | PathLike, out: PathLike, *, approved: PathLike | None = None, overwrite: bool = False
) -> None:
    """Writes a run or a fitted model for sharing, with a model card, and without any mark of its subjects.

    It opens wherever the original does. A text value can name someone, so each is left out unless it is approved.

    Parameters
    ----------
    run
        A run or a fitted model, or the folder of either.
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
    original = _opened(run)
    kept_texts = read_approved(approved)
    shared = (
        shared_run(original, kept_texts) if isinstance(original, Run) else shared_model(original, kept_texts)
    )
    words = words_of(shared)
    is_filled_in = (Path(out) / CARD).exists() and not is_as_written(Path(out), Path(CARD))
    with new_folder(out, overwrite, layouts.EXPORT, [run, approved]) as folder:
        if isinstance(shared, Run):
            shared.save(folder)
            card = run_card(shared, words["text"].count())
        else:
            save_model(shared, folder)
            card = model_card(shared, words["text"].count())
        tables.write_csv(words, folder / TEXTS)
        (folder / (NEW_CARD if is_filled_in else CARD)).write_text(card, "utf-8")
    readers = [original] if isinstance(original, Run) else original.readers
    if any(len(reader.vocabulary.code_map) for reader in readers):
        log.info(
            "The map of codes is left out, as a rare code can name someone. Give --map where it is needed."
        )
    if is_filled_in:
        log.info(f"Your {CARD} is kept. Bring it up to date from {Path(out) / NEW_CARD}, and delete that.")
    texts = words_of(original).drop_nulls("text")
    if left_out := len(texts) - words["text"].count():
        _offer(texts, left_out, Path(approved or f"{Path(out).resolve()}-texts.csv"))
        if isinstance(original, Model):
            log.warning(
                "An event whose text is left out counts as its code alone, so check the export's risks again."
            )
        elif original.imported_from:
            log.warning(
                "An imported network drops an event whose text is left out, so the export's states differ."
            )
    log.info(
        f"Before sharing, read {Path(out) / TEXTS} ({words['text'].count():,} text values, then every code), "
        f"and fill in what {Path(out) / CARD} asks for."
    )


def _opened(given: Run | Model | PathLike) -> Run | Model:
    if isinstance(given, Model) or (
        not isinstance(given, Run) and (Path(given) / layouts.MODEL.marker).exists()
    ):
        return as_model(given)
    run = as_run(given)
    if run.is_adapted:
        raise MotorError(f"{run.path}: is a fine-tuned model's part. Export that model's whole folder.")
    return run


def _offer(texts: pl.DataFrame, left_out: int, listed: Path) -> None:
    if not listed.exists():  # one that is there may hold the user's answers
        with new_file(listed, False) as scratch:
            tables.write_csv(texts.with_columns(approved=pl.lit("no")), scratch)
    log.info(
        f"{left_out:,} text values are left out, as a text can name someone. To keep any, write yes beside it in "
        f"{listed}, and export again with --approved {listed}. Do not share that list."
    )
