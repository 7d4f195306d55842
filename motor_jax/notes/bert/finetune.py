"""The paper's recipe: the whole BERT is trained to give each chunk of a note the note's labels."""

import json
import shutil
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from scipy import special

from motor_jax.config.schema import Config
from motor_jax.messages import log, quietly
from motor_jax.notes.bert import steps
from motor_jax.notes.bert.chunks import Chunks
from motor_jax.notes.bert.folder import StoredBert
from motor_jax.notes.bert.network import Classifier
from motor_jax.notes.precision import best_thresholds, macro_average_precision
from motor_jax.notes.reading.table import Notes
from motor_jax.parallel.journal import Work
from motor_jax.training.loop import OnStep, train
from motor_jax.training.manager import best_parameters
from motor_jax.training.metrics_log import METRICS_FILE
from motor_jax.training.step import Parameters, Trainer

_SECTION = "notes_fit"
_WARMUP_SHARE = 0.1  # of the fewest epochs tried


def finetune(
    fitted: Notes,
    tuning: Notes,
    stored: StoredBert,
    settings: Config,
    work: Work,
    folder: Path,
    on_step: OnStep | None,
) -> dict[str, Any]:
    """Writes the classifier's BERT into `folder`, and gives the facts of its manifest."""
    run = work.scratch()
    best, facts = _train(fitted, tuning, stored, settings, run, on_step)
    stored.export(best, folder, fitted.label_names)
    shutil.copyfile(run / METRICS_FILE, folder / METRICS_FILE)
    if settings.train.tensorboard:
        shutil.copytree(run / "tensorboard", folder / "tensorboard")
    return facts


def _train(
    fitted: Notes, tuning: Notes, stored: StoredBert, settings: Config, run: Path, on_step: OnStep | None
) -> tuple[Parameters, dict[str, Any]]:
    """The rate stays level after warming up, so one run holds the shorter ones too."""
    section = settings.notes_fit
    seed = settings.train.seed
    answers = fitted.answers.astype(np.float32)
    chunks, tuning_chunks = (
        Chunks(notes.texts, stored.wordpiece, settings.notes.chunk_tokens, section.chunks)
        for notes in (fitted, tuning)
    )
    chunks.log("train")
    tuning_chunks.log("tuning")
    layout = steps.BatchLayout(section.batch_size, settings)
    per_epoch = -(-len(chunks) // section.batch_size)
    total = max(section.epochs) * per_epoch

    def build() -> Classifier:
        return Classifier(stored.shape, len(fitted.label_names), nnx.Rngs(seed))

    prior = special.logit((chunks.per_note @ answers + 0.5) / (len(chunks) + 1)).astype(np.float32)
    train_config = layout.train_config(total, section.learning_rate, total)
    trainer = Trainer(
        build,
        steps.classifying_loss(stored.shape, layout.compute),
        train_config,
        layout.mesh,
        stored.weights_for(build, new=["classifier"]) | {"classifier.bias": prior},
        steps.optimiser_for(
            _SECTION, train_config, int(_WARMUP_SHARE * min(section.epochs) * per_epoch), decays=False
        ),
    )
    predict = steps.NoteClassifier(build, settings)
    order: Callable[[int], np.ndarray] = lru_cache(2)(
        lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(chunks))
    )

    def batch(step: int) -> Any:
        epoch, place = divmod(step, per_epoch)
        chosen = order(epoch)[place * section.batch_size : (place + 1) * section.batch_size].tolist()
        return layout.batch(chosen, lambda chunk: (chunks.text(chunk), answers[chunks.note[chunk or 0]]))

    def score(parameters: Parameters) -> float:
        probabilities = predict(parameters, tuning_chunks)
        is_finite = np.isfinite(probabilities).all()
        return 1 - macro_average_precision(tuning.answers, probabilities) if is_finite else np.nan

    log.info(f"{stored.name} on {layout}: {max(section.epochs)} epochs are {total:,} steps")
    with quietly():
        scored = [epochs * per_epoch for epochs in section.epochs]
        train(
            trainer, batch, score, run, score_at=scored, peak_flops=layout.device.peak_flops, on_step=on_step
        )
    step, best = best_parameters(run, trainer.abstract_state.parameters)
    lines = map(json.loads, (run / METRICS_FILE).read_text("utf-8").splitlines())
    tried = {
        line["step"] // per_epoch: 1 - line["tuning_loss"]
        for line in lines
        if line.get("tuning_loss") is not None
    }
    spelt = ", ".join(f"{value:.3f} after {epochs}" for epochs, value in tried.items())
    log.info(f"Macro average precision on tuning, by epochs: {spelt}. Keeping {step // per_epoch}.")
    cut_short = {"train": chunks.cut_short, "tuning": tuning_chunks.cut_short}
    thresholds = best_thresholds(tuning.answers, predict(jax.device_get(best), tuning_chunks)).tolist()
    return best, {
        "thresholds": thresholds,
        "epochs": step // per_epoch,
        "tuning_by_epochs": tried,
        "cut_short": cut_short,
    }
