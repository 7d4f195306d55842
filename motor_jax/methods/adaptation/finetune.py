"""Training the whole network on a task: from the probe, or from scratch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from motor_jax.config.schema import Config, Overrides, TrainConfig
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.kernels.check import Shape
from motor_jax.kernels.compute import Compute, device_of
from motor_jax.messages import Diverged, log, quietly, show_progress
from motor_jax.methods.adaptation.examples import Example, Examples, JointExamples
from motor_jax.methods.adaptation.probe import PROBE, LinearHead, fit_probe, piece_starts
from motor_jax.methods.adaptation.probe_solver import events_and_exposure
from motor_jax.methods.features.reader import Features
from motor_jax.methods.features.states import States
from motor_jax.methods.method import Fit, Member
from motor_jax.methods.problem import Problem, Search
from motor_jax.model.blocks import FLOPS_PER_PRODUCT, block_named
from motor_jax.model.encoder import encoder_work, shortcut_flops_per_row, state_width
from motor_jax.model.inputs import Pack
from motor_jax.objectives.network import head_losses, kernels_of
from motor_jax.objectives.time_to_event import likelihood_term
from motor_jax.pretraining.kernel_choice import KernelChoice
from motor_jax.ragged import firsts
from motor_jax.records.dataset import sample_of
from motor_jax.runs.run import EMBEDDINGS, Run, new_model
from motor_jax.training.loop import train
from motor_jax.training.manager import best_parameters
from motor_jax.training.mesh import data_mesh, in_batches, place_batch
from motor_jax.training.optimiser import Optimiser, optimiser_for
from motor_jax.training.step import LossFunction, Parameters, Totals, Trainer

_NETWORK = "network."
_HEAD = ("shared", "pieces", "biases")
_EPOCHS = 3
_EPOCHS_FROM_SCRATCH = 6
_LEAST_CASES = 1_000  # with fewer, it did not beat the probe on any real set
_SUBJECTS_MEASURED = 256
# Modest figures, and not measured ones, so that a busy machine gives the same model.
_CPU_FLOPS = 25e9
_ACCELERATOR_FLOPS = 25e12
_PIECE_DRIFT = 0.2
_SCORES_PER_EPOCH = 2
_LEAST_STEPS_PER_EPOCH = 20  # with few labels, the data is passed over more often
_TRAIN_SETTINGS = (
    "optimiser",
    "pack_tokens",
    "packs_per_step",
    "warmup_share",
    "weight_decay",
    "average_weights",
    "clip_norm",
    "precision",
)


class TaskModel(nnx.Module):
    """The encoder under a LinearHead, whose pieces move together and drift apart slowly, and the pretraining heads."""

    def __init__(self, config: Config, catalogue: Catalogue, pieces: int) -> None:
        self.network = new_model(config, catalogue)
        self.shared = nnx.Param(jnp.zeros(state_width(config.model)))
        self.pieces = nnx.Param(jnp.zeros((state_width(config.model), pieces)))
        self.biases = nnx.Param(jnp.zeros(pieces))


def _coefficients(shared: Any, pieces: Any) -> Any:
    return shared[:, None] + _PIECE_DRIFT * pieces


def _loss_function(run: Run, pretraining_weight: float, compute: Compute, is_binary: bool) -> LossFunction:
    def of_task(model: TaskModel, states: Array, example: Example) -> Totals:
        linear = states @ _coefficients(model.shared[...], model.pieces[...]) + model.biases[...]
        if is_binary:
            terms = jax.nn.softplus(linear) * example.exposure - example.events * linear
        else:
            terms = likelihood_term(linear, example.events, example.exposure)
        return {"task_loss": (terms.sum(), example.weight.sum())}

    def loss(model: TaskModel, example: Example, key: PRNGKeyArray | None) -> Totals:
        network = model.network
        if example.pretraining is None:
            return of_task(model, network.encoder(example.tokens, example.rows, compute, key), example)
        pack = Pack(example.tokens, *example.pretraining)
        rows = jax.tree.map(jnp.append, example.rows, pack.rows)
        labelled, others = jnp.split(network.encoder(pack.tokens, rows, compute, key), [len(example.weight)])
        starts = run.catalogue.piece_starts_minutes
        kept = head_losses(network.heads, run.config, others, pack, starts, compute)
        weighted = {name: (pretraining_weight * total, terms) for name, (total, terms) in kept.items()}
        return weighted | of_task(model, labelled, example)

    return LossFunction(
        loss, lambda example: encoder_work(example.tokens, run.config.model), compute.dtype == jnp.float16
    )


def finetune(features: Features, problem: Problem, scratch: Path) -> Search:
    """Each fit is a reader of states and its head. The probe is the first, so none that is worse on tuning can win."""
    assert problem.run is not None
    run = problem.run
    states = States(run).read(features, problem.labels)
    head = fit_probe(states, problem).best
    search = Search(problem.tuning)
    search.add({"learning_rate": 0.0, "step": 0}, (States(run), head), head(states[~problem.is_train]))
    # Muon would move every direction of a pretrained matrix as far as the few that the labels bear on.
    problem = _with(problem, {"train.optimiser": "adamw"})
    _search(features, problem, run, head, search, scratch)
    if not search.best_index:
        log.warning("No step of fine-tuning beat the probe on tuning, so this model is the probe.")
    return search


def is_worth_trying(features: Features, problem: Problem) -> bool:
    """Whether there are cases enough for fine-tuning to beat the probe, and it would end within its minutes."""
    run = problem.run
    config = problem.config.finetune
    if run is None or problem.train.cases < _LEAST_CASES:
        return False
    subjects = np.flatnonzero(firsts(problem.train.subject_ids))
    some = problem.train[sample_of(subjects, _SUBJECTS_MEASURED)]
    tokens = sum(len(timelines.tokens.items) for _, timelines, _ in run.timelines_of(features.dataset, some))
    passes = (config.epochs or _EPOCHS) * len(config.learning_rates) * len(config.dropouts)
    weights = sum(array.size for name, array in run.parameters.items() if name != EMBEDDINGS)
    of_labels = shortcut_flops_per_row(run.config.model) * len(problem.whole_train(features.dataset))
    flops = passes * (FLOPS_PER_PRODUCT * weights * tokens * len(subjects) / len(some) + of_labels)
    return flops <= 60 * config.auto_minutes * (
        _CPU_FLOPS if jax.default_backend() == "cpu" else _ACCELERATOR_FLOPS
    )


def from_scratch(features: Features, problem: Problem, scratch: Path) -> Search:
    """Only the run's vocabulary, pieces and shape are used."""
    assert problem.run is not None
    run = problem.run
    starts = piece_starts(problem, run.catalogue.piece_starts_days)
    events, exposure = (part.sum(axis=0) for part in events_and_exposure(problem.train, starts))
    rates = (events + 0.5) / (exposure + 0.5 * exposure.sum() / events.sum())
    intercepts = np.log(rates / (1 - rates + 1e-9) if problem.labels.is_binary else rates)
    width = state_width(run.config.model)
    shared = np.random.default_rng(problem.config.fit.seed).normal(0, 0.1 * width**-0.5, (width, 1))
    head = LinearHead(starts, shared.repeat(len(rates), axis=1), intercepts)
    epochs = problem.config.finetune.epochs or _EPOCHS_FROM_SCRATCH
    problem = _with(problem, {"finetune.pretraining_weight": 0, "finetune.epochs": epochs})
    return _search(
        features, problem, run.untrained(problem.config.fit.seed), head, Search(problem.tuning), scratch
    )


def _with(problem: Problem, settings: Overrides) -> Problem:
    return replace(problem, config=problem.config.updated(settings))


def _fit(
    method: str, adapt: Callable[[Features, Problem, Path], Search], features: Features, problem: Problem
) -> Fit:
    """A competing event gets a probe on the outcome's encoder. Once that is trained, no pretraining head fits it."""
    reader = problem.outcome_readers.get(method)
    if isinstance(reader, States):
        states = reader.read(features, problem.labels)
        search = fit_probe(states, replace(problem, run=reader.run), through_head=not reader.run.is_adapted)
        return Fit([Member(method, reader, search.best)], search.chosen, search.tried)
    assert problem.scratch is not None
    search = adapt(features, problem, problem.scratch)
    return Fit([Member(method, *search.best)], search.chosen, search.tried)


FINETUNE = PROBE._replace(
    fit=partial(_fit, "finetune", finetune), sections=("probe", "finetune"), train_settings=_TRAIN_SETTINGS
)
SCRATCH = FINETUNE._replace(fit=partial(_fit, "scratch", from_scratch), uses_pretrained_weights=False)


def _search(
    features: Features, problem: Problem, run: Run, head: LinearHead, search: Search, scratch: Path
) -> Search:
    config = problem.config
    dataset = features.dataset
    layout = run, head.piece_starts_days, config.train.pack_tokens, config.fit.seed
    kind = JointExamples if config.finetune.pretraining_weight else Examples
    tuner = _Tuner(
        kind(dataset, problem.whole_train(dataset), *layout),
        Examples(dataset, problem.tuning, *layout),
        run,
        head,
        problem,
    )
    for number, (rate, dropout) in enumerate(
        product(config.finetune.learning_rates, config.finetune.dropouts)
    ):
        settings = {"learning_rate": rate, "dropout": dropout}
        folder = scratch / f"fit-{number}"
        folder.mkdir(exist_ok=True)
        try:
            step, weights = tuner.train(rate, dropout, folder)
        except Diverged:
            log.warning(f"Training diverged at a learning rate of {rate:g}.")
            search.add(settings, None, None)
            continue
        trained = run.adapted({name: weights[_NETWORK + name] for name in run.parameters})
        coefficients = _coefficients(*(np.asarray(weights[name], float) for name in ("shared", "pieces")))
        tuned_head = LinearHead(head.piece_starts_days, coefficients, np.asarray(weights["biases"], float))
        search.add(
            settings | {"step": step}, (States(trained), tuned_head), tuned_head(tuner.tuning.states(trained))
        )
    return search


@dataclass(frozen=True)
class _Tuner:
    examples: Examples | JointExamples
    tuning: Examples
    run: Run
    head: LinearHead  # to start from
    problem: Problem

    @property
    def pretraining_weight(self) -> float:
        return self.problem.config.finetune.pretraining_weight

    def train(self, rate: float, dropout: float, folder: Path) -> tuple[int, Parameters]:
        """The step whose averaged weights are best on tuning, and those weights."""
        trainer = self._trainer(self._schedule(rate), dropout, folder)
        size = trainer.config.packs_per_step
        stream = grain.MapDataset.range(len(self.examples)).shuffle(trainer.config.seed).repeat()

        def batch(step: int) -> Any:
            return place_batch(trainer.mesh, size, lambda slot: self.examples[stream[step * size + slot]])

        def score(parameters: Parameters) -> float:
            batches = in_batches(trainer.mesh, range(len(self.tuning)), self.tuning.__getitem__)
            return trainer.mean_loss(parameters, batches)

        def on_step(record: dict[str, Any]) -> None:
            show_progress("Training", record["steps"] if record["last"] else record["step"], record["steps"])

        with quietly():
            train(trainer, batch, score, folder, on_step=on_step)
        return best_parameters(folder, trainer.abstract_state.parameters)

    def _schedule(self, rate: float) -> TrainConfig:
        config = self.problem.config
        size = config.finetune.packs_per_step or config.train.packs_per_step
        epoch = max(math.ceil(len(self.examples) / size), _LEAST_STEPS_PER_EPOCH)
        return replace(
            config.train,
            steps=(config.finetune.epochs or _EPOCHS) * epoch,
            packs_per_step=size,
            learning_rate=rate,
            seed=config.fit.seed,
            tune_every=epoch // _SCORES_PER_EPOCH,
            patience=config.finetune.patience,
            tensorboard=False,
        )

    def _trainer(self, schedule: TrainConfig, dropout: float, folder: Path) -> Trainer:
        run = self.run
        mesh = data_mesh(schedule.packs_per_step)
        config = replace(run.config, model=replace(run.config.model, dropout=dropout))
        parts = kernels_of(config) if self.pretraining_weight else block_named(config.model.block).kernels
        shape = Shape.of(self.problem.config, len(run.catalogue.piece_starts_days), len(run.tasks))
        with quietly():
            kernels = KernelChoice.make(
                schedule, device_of(mesh.devices.flat[0]), shape, parts, resumed=folder
            )
        kernels.record(folder)
        start: Any = {_NETWORK + name: array for name, array in run.parameters.items()} | {
            "pieces": (self.head.coefficients / _PIECE_DRIFT).astype(np.float32),
            "biases": self.head.intercepts.astype(np.float32),
        }
        return Trainer(
            partial(TaskModel, config, run.catalogue, len(self.head.intercepts)),
            _loss_function(run, self.pretraining_weight, kernels.compute, self.problem.labels.is_binary),
            schedule,
            mesh,
            start,
            self._optimiser(schedule),
        )

    def _optimiser(self, schedule: TrainConfig) -> Optimiser:
        """The head has a rate of its own. Pretraining heads that have no loss stay as they are."""
        plain = optimiser_for(schedule)
        ratio = (
            self.problem.config.finetune.head_learning_rate or schedule.learning_rate
        ) / schedule.learning_rate
        of_head = optax.masked(optax.scale(ratio), lambda weights: {name: name in _HEAD for name in weights})
        return plain._replace(
            transformation=optax.chain(plain.transformation, of_head),
            trainable=lambda name: (
                bool(self.pretraining_weight) or name.startswith((*_HEAD, _NETWORK + "encoder."))
            ),
            rate_setting="finetune.learning_rates",
        )
