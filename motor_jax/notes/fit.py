"""Fine-tuning a BERT to give notes their labels."""

import json
import shutil
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx
from scipy import special

from motor_jax.config.arguments import public
from motor_jax.config.schema import Config, Overrides
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, new_folder, write_manifest
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.messages import log, quietly
from motor_jax.notes.bert import steps
from motor_jax.notes.bert.chunks import Chunks
from motor_jax.notes.bert.folder import DEFAULT_START, StoredBert
from motor_jax.notes.bert.network import Classifier
from motor_jax.notes.exposure import guard_of, leaving_out, marks_of, may_have_read, require_unseen, stages_of
from motor_jax.notes.precision import macro_average_precision
from motor_jax.notes.table import Notes, read_notes, train_and_tuning
from motor_jax.parallel.journal import resumable, temporary
from motor_jax.training.ledger import best_parameters
from motor_jax.training.loop import OnStep, train
from motor_jax.training.step import Parameters, Stepper
from motor_jax.training.watch import METRICS_FILE

_SECTION = "notes_fit"
_WARMUP_SHARE = 0.1  # of the fewest epochs tried


@public
def notes_fit(
    labels: TableLike,
    model: PathLike,
    *,
    start: PathLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
    on_step: OnStep | None = None,
) -> None:
    """Trains a classifier on the train split's notes, for the number of epochs that does best on tuning.

    Parameters
    ----------
    labels
        The labelled notes.
    model
        The folder to write. A call that was stopped resumes.
    start
        A BERT's folder, or its name on the model hub. By default BiomedBERT.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.
    on_step
        Called with each line of metrics.jsonl, with the total as `steps` and whether it is the `last`.

    Examples
    --------
    >>> motor_jax.notes_fit("labelled.csv", "model", start="bert")
    """
    settings = steps.load_settings(_SECTION, config, overrides)
    with new_folder(model, overwrite, layouts.CLASSIFIER, [labels, start]) as folder:
        notes = read_notes(labels, table_format, labelled=True)
        fitted, tuning = train_and_tuning(notes)
        stored = StoredBert.open(start or DEFAULT_START)
        stored.require_room(settings.notes.chunk_tokens)
        require_unseen(guard := guard_of(stored.folder), notes, stored.name)
        if exposed := may_have_read(stored.folder, notes):
            log.warning(
                f"{stored.name} was trained without --leave-out {notes.source}. If its notes came from the "
                "same hospital, it may have read the held-out ones, and will score too well on them."
            )
        used = steps.used_settings(settings, _SECTION)
        same = (used[_SECTION], settings.notes.chunk_tokens, settings.train.seed, table_format)
        with (
            resumable(model, None, same, [notes.source, stored.folder])
            if isinstance(notes.source, Path)
            else temporary(None)
        ) as work:
            run = work.scratch()
            best, facts = _train(fitted, tuning, stored, settings, run, on_step)
            stored.export(best, folder, notes.label_names)
            shutil.copyfile(run / METRICS_FILE, folder / METRICS_FILE)
            if settings.train.tensorboard:
                shutil.copytree(run / "tensorboard", folder / "tensorboard")
        facts |= {"start": stored.name, "may_have_read_held_out": exposed, "fingerprint": notes.fingerprint}
        facts["stages"] = [*stages_of(stored.folder), leaving_out(notes, [], None)[1]]
        (marks_of(notes) | guard).save(folder)
        write_manifest(folder, "classifier", {"labels": notes.label_names, **facts, "config": used})


def _train(
    fitted: Notes, tuning: Notes, stored: StoredBert, settings: Config, run: Path, on_step: OnStep | None
) -> tuple[Parameters, dict[str, Any]]:
    """The rate stays level after warming up, so one run holds the shorter ones too."""
    own = settings.notes_fit
    seed = settings.train.seed
    answers = fitted.answers.astype(np.float32)
    chunks, tuning_chunks = (
        Chunks(notes.texts, stored.wordpiece, settings.notes.chunk_tokens, own.chunks)
        for notes in (fitted, tuning)
    )
    chunks.log("train")
    tuning_chunks.log("tuning")
    layout = steps.Layout(own.batch_size, settings)
    per_epoch = -(-len(chunks) // own.batch_size)
    total = max(own.epochs) * per_epoch

    def build() -> Classifier:
        return Classifier(stored.shape, len(fitted.label_names), nnx.Rngs(seed))

    prior = special.logit((chunks.per_note @ answers + 0.5) / (len(chunks) + 1)).astype(np.float32)
    stepper = Stepper(
        build,
        steps.classifying_criterion(stored.shape, layout.compute),
        layout.train_config(total, own.learning_rate, total),
        layout.mesh,
        stored.weights_for(build, new=["classifier"]) | {"classifier.bias": prior},
        steps.recipe(_SECTION, int(_WARMUP_SHARE * min(own.epochs) * per_epoch), decays=False),
    )
    predict = steps.Predictor(build, settings)
    order: Callable[[int], np.ndarray] = lru_cache(2)(
        lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(chunks))
    )

    def batch(step: int) -> Any:
        epoch, place = divmod(step, per_epoch)
        chosen = order(epoch)[place * own.batch_size : (place + 1) * own.batch_size].tolist()
        return layout.batch(chosen, lambda chunk: (chunks.text(chunk), answers[chunks.note[chunk or 0]]))

    def score(parameters: Parameters) -> float:
        probabilities = predict(parameters, tuning_chunks)
        is_finite = np.isfinite(probabilities).all()
        return 1 - macro_average_precision(tuning.answers, probabilities) if is_finite else np.nan

    log.info(f"{stored.name} on {layout}: {max(own.epochs)} epochs are {total:,} steps")
    with quietly():
        scored = [epochs * per_epoch for epochs in own.epochs]
        train(
            stepper, batch, score, run, score_at=scored, peak_flops=layout.device.peak_flops, on_step=on_step
        )
    step, best = best_parameters(run, stepper.abstract_state.parameters)
    lines = map(json.loads, (run / METRICS_FILE).read_text("utf-8").splitlines())
    tried = {
        line["step"] // per_epoch: 1 - line["tuning_loss"]
        for line in lines
        if line.get("tuning_loss") is not None
    }
    spelt = ", ".join(f"{value:.3f} after {epochs}" for epochs, value in tried.items())
    log.info(f"Macro average precision on tuning, by epochs: {spelt}. Keeping {step // per_epoch}.")
    cut_short = {"train": chunks.cut_short, "tuning": tuning_chunks.cut_short}
    return best, {"epochs": step // per_epoch, "tuning_by_epochs": tried, "cut_short": cut_short}
