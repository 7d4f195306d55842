"""Pretraining: from a corpus to a run."""

import math
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from motor_jax.config.arguments import public
from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config, Overrides, stored_config
from motor_jax.corpus.extension import continues
from motor_jax.corpus.folder import Corpus, RunManifest, Stage
from motor_jax.inference.embed import history_seen
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, local_path, new_folder, read_manifest, write_manifest
from motor_jax.kernels.check import Shape
from motor_jax.kernels.compute import device_of
from motor_jax.messages import Diverged, MotorError, Stopped, log
from motor_jax.objectives.network import kernels_of, pretraining_loss
from motor_jax.pretraining.kernel_choice import KernelChoice
from motor_jax.pretraining.loader import Loader, packs_of, workers_for
from motor_jax.pretraining.progress import Watcher
from motor_jax.pretraining.settings import MAY_RISE_ON_RESUME, run_settings
from motor_jax.pretraining.task_scores import write_task_scores
from motor_jax.records.guard import Guard
from motor_jax.runs.run import TASK_SCORES, Run, load_run, new_model
from motor_jax.training import checkpoints
from motor_jax.training.devices import devices_to_fill, require_accelerator
from motor_jax.training.loop import OnStep, train
from motor_jax.training.mesh import (
    data_mesh,
    in_batches,
    on_first_process,
    sole_trainer,
)
from motor_jax.training.metrics_log import require_tensorboard
from motor_jax.training.step import Parameters, Trainer

_MOST_ROWS_MEASURED = 10_000


@public
def pretrain(
    corpus: PathLike,
    run: PathLike,
    *,
    start: PathLike | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
    profile: bool = False,
    on_step: OnStep | None = None,
) -> None:
    """Trains MOTOR on a corpus.

    Settings default to the corpus's, or to the run's own when it resumes.

    Parameters
    ----------
    corpus
        The folder that `prepare` wrote.
    run
        The folder to write. If it exists, training resumes, also with more `train.steps` or `train.patience`.
    start
        A run to take the first weights from, if the corpus was prepared for that.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    overwrite
        Whether to replace an earlier output.
    profile
        Whether to write a trace of a few steps into the run.
    on_step
        Called with each line of metrics.jsonl, with the total as `steps` and whether it is the `last`.

    Examples
    --------
    >>> motor_jax.pretrain("corpus", "run", overrides={"train.steps": 500})
    """
    require_accelerator()
    source = Corpus.open(corpus)
    path = local_path(run)
    resuming = (path / "run.json").exists() and not overwrite
    earlier = _earlier_run(start, source, Path(corpus), path, resuming)
    resumed = path if resuming else None
    settings, origin = run_settings(
        source, Path(corpus), resumed, earlier, config, overrides or {}, devices_to_fill()
    )
    on_first_process(partial(source.require_intact, Path(corpus)))
    if settings.train.tensorboard:
        require_tensorboard()
    size = settings.train.packs_per_step
    catalogue = source.catalogue
    mesh = data_mesh(size)
    device = device_of(mesh.devices.flat[0])
    shape = Shape.of(settings, len(catalogue.piece_starts_minutes), len(catalogue.tasks))
    kernels = KernelChoice.make(settings.train, device, shape, kernels_of(settings), resumed)
    compute = kernels.compute
    loss = pretraining_loss(settings, catalogue.piece_starts_minutes, len(catalogue.tasks), compute)
    first = None if earlier is None else earlier.parameters_for(catalogue)
    trainer = Trainer(partial(new_model, settings, catalogue), loss, settings.train, mesh, first)
    trainer.require_memory()
    packs = packs_of(source.train, catalogue, settings, settings.train.seed)
    tuning = packs_of(source.tuning, catalogue, settings, 0)
    scored = np.random.default_rng(0).permutation(len(tuning))[: settings.train.tuning_packs].tolist()

    def score(parameters: Parameters) -> float:
        batches = in_batches(mesh, scored, lambda index: tuning.empty() if index is None else tuning[index])
        return trainer.mean_loss(parameters, batches)

    if resuming:
        trivial_loss = read_manifest(path, "run")["event_rates_loss"]
    else:
        trivial_loss = score(_event_rates_alone(trainer))
        manifest = _manifest(source, settings, origin, trivial_loss, earlier)
        on_first_process(partial(_create, path, Path(corpus), source, manifest, earlier, overwrite))
    parameters = sum(math.prod(p.shape) for p in trainer.abstract_state.parameters.values())
    log.info(
        f"{parameters:,} parameters on {mesh.size} x {device.name}: {compute}\n"
        f"{len(source.train.tokens.items):,} tokens in {len(packs):,} packs, {packs.fill:.1%} full: "
        f"{settings.train.steps:,} steps are {settings.train.steps * size / len(packs):.3g} epochs"
    )
    rows = source.train.rows.items
    encoder = trainer.with_weights(trainer.abstract_state.parameters).encoder
    log.info(history_seen(rows["token"][:: math.ceil(len(rows) / _MOST_ROWS_MEASURED)], encoder))
    loader = Loader(packs, mesh, size, workers_for(mesh, size, packs))
    with sole_trainer(path / "run.json"), closing(loader):
        kernels.record(path)
        if resuming:
            on_first_process(partial(_record_extension, path, settings, origin))
        watcher = Watcher(path, settings, source, trainer, trivial_loss, on_step)
        try:
            train(
                trainer,
                loader,
                partial(watcher.score, score),
                path,
                trivial_loss=trivial_loss,
                peak_flops=device.peak_flops,
                profile=profile,
                on_step=watcher.after_step,
            )
        except (Stopped, Diverged) as error:
            watcher.end("Stopped" if isinstance(error, Stopped) else "Failed")
            raise
        best = load_run(path)
        if best.gives_curves:
            on_first_process(partial(write_task_scores, best, source.tuning))
        on_first_process(partial(watcher.end, "Finished", best))


def _record_extension(path: Path, config: Config, origin: Origin) -> None:
    """A run that is to train for longer is unfinished again, so its tasks' scores go first."""
    manifest = read_manifest(path, "run")
    if config.differences(stored_config(manifest["config"], path), "train").keys() & MAY_RISE_ON_RESUME:
        (path / TASK_SCORES).unlink(missing_ok=True)
        write_manifest(path, "run", manifest | {"config": config.as_json(), "origin": asdict(origin)})


def _event_rates_alone(trainer: Trainer) -> Parameters:
    """Weights that ignore the record."""
    parameters = trainer.built_state().parameters
    return parameters | trainer.with_weights(parameters).null_model()


def _earlier_run(
    start: PathLike | None, source: Corpus, corpus: Path, run: Path, resuming: bool
) -> Run | None:
    """The run to take the first weights from. Once there is a checkpoint, it is not needed."""
    if resuming and bool(read_manifest(run, "run")["earlier"]) != (start is not None):
        if start is not None:
            raise MotorError(f"{run}: was not started from another run. Pass --overwrite to start anew.")
        if not checkpoints.saved_steps(run, "latest"):
            raise MotorError(
                f"{run}: was started from another run, and has no checkpoint yet. Give --start again."
            )
    if start is None:
        if source.manifest["inherited"] and not resuming:
            raise MotorError(f"{corpus}: was prepared to continue a run. Give that run with --start.")
        return None
    earlier = load_run(start)
    if not continues(source.catalogue, earlier.catalogue):
        raise MotorError(
            f"{corpus}: has other tokens, tasks or pieces than {start}. Prepare it with --start {start}."
        )
    earlier.guard.require_unseen(start, corpus, source.manifest["fingerprint"])
    return earlier


def _create(
    path: Path,
    corpus: Path,
    source: Corpus,
    manifest: RunManifest,
    earlier: Run | None,
    overwrite: bool,
) -> None:
    with (
        sole_trainer(path / "run.json"),
        new_folder(path, overwrite, layouts.RUN, [corpus, earlier and earlier.path]) as folder,
    ):
        source.catalogue.save(folder)
        guard = Guard.load(corpus)
        (guard if earlier is None else guard | earlier.guard).save(folder)
        write_manifest(folder, "run", manifest)


def _manifest(
    source: Corpus, config: Config, origin: Origin, trivial_loss: float, earlier: Run | None
) -> RunManifest:
    manifest = RunManifest(
        withhold=source.manifest["withhold"],
        until=source.manifest["until"],
        fingerprint=source.manifest["fingerprint"],
        counts=source.manifest["counts"],
        familiar=source.manifest["familiar"],
        config=config.as_json(),
        origin=asdict(origin),
        event_rates_loss=trivial_loss,
        earlier=[] if earlier is None else _stages(earlier),
        corpus_hash=source.manifest["content_hash"],
    )
    if earlier is not None and earlier.imported_from:
        manifest["imported_from"] = earlier.imported_from
    return manifest


def _stages(run: Run) -> list[Stage]:
    """Each stage of its pretraining, and whether the marks of that stage's subjects came with it."""
    manifest = run.manifest
    last = Stage(
        step=run.step,
        marked=True,
        until=manifest["until"],
        fingerprint=manifest["fingerprint"],
        counts=manifest["counts"],
    )
    has_marks = bool(len(run.guard.hashes))
    return [
        stage | {"marked": has_marks and stage.get("marked", False)} for stage in (*manifest["earlier"], last)
    ]
