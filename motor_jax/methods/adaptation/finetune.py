"""Training the whole network on a task: from the probe, or from scratch."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from motor_jax.config.schema import Config
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.inference.embed import encode
from motor_jax.kernels.check import Shape
from motor_jax.kernels.compute import Compute, device_of
from motor_jax.messages import Diverged, log, quietly, show_progress
from motor_jax.methods.adaptation.probe import PROBE, LinearHead, fit_probe, piece_starts
from motor_jax.methods.adaptation.probe_solver import events_and_exposure
from motor_jax.methods.features.reader import Features
from motor_jax.methods.features.states import States
from motor_jax.methods.method import Fit, Member
from motor_jax.methods.problem import Problem, Search
from motor_jax.model.blocks import block_named
from motor_jax.model.encoder import encoder_work, state_width
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.objectives.time_to_event import likelihood_term
from motor_jax.pretraining.kernel_choice import KernelChoice
from motor_jax.runs.run import Run, new_model
from motor_jax.training.loop import train
from motor_jax.training.manager import best_parameters
from motor_jax.training.mesh import data_mesh, in_batches, place_batch
from motor_jax.training.step import LossFunction, Parameters, Trainer

_PIECE_DRIFT = 0.2
_SCORES_PER_EPOCH = 2
_LEAST_STEPS_PER_EPOCH = 20  # with few labels, the data is passed over more often
_TRAIN_SETTINGS = (
    "optimiser",
    "pack_tokens",
    "packs_per_step",
    "warmup_share",
    "weight_decay",
    "clip_norm",
    "precision",
)


class Example(NamedTuple):
    tokens: Tokens
    rows: Rows
    events: Float[Array, "rows pieces"]  # weight × δ
    exposure: Float[Array, "rows pieces"]  # weight × U
    weight: Float[Array, " rows"]


class TaskModel(nnx.Module):
    """The encoder under a LinearHead, whose pieces move together and drift apart slowly."""

    def __init__(self, config: Config, catalogue: Catalogue, pieces: int) -> None:
        self.encoder = new_model(config, catalogue).encoder
        self.shared = nnx.Param(jnp.zeros(state_width(config.model)))
        self.pieces = nnx.Param(jnp.zeros((state_width(config.model), pieces)))
        self.biases = nnx.Param(jnp.zeros(pieces))


def _coefficients(shared: Any, pieces: Any) -> Any:
    return shared[:, None] + _PIECE_DRIFT * pieces


def _loss(
    model: TaskModel, example: Example, key: PRNGKeyArray | None, *, compute: Compute, binary: bool
) -> dict[str, tuple[Array, Array]]:
    states = model.encoder(example.tokens, example.rows, compute, key)
    linear = states @ _coefficients(model.shared[...], model.pieces[...]) + model.biases[...]
    if binary:
        terms = jax.nn.softplus(linear) * example.exposure - example.events * linear
    else:
        terms = likelihood_term(linear, example.events, example.exposure)
    return {"loss": (terms.sum(), example.weight.sum())}


def finetune(features: Features, problem: Problem, scratch: Path) -> Search:
    """Each fit is a reader of states and its head. The probe is the first, so none that is worse on tuning can win."""
    assert problem.run is not None
    states = States(problem.run).read(features, problem.labels)
    head = fit_probe(states, problem).best
    search = Search(problem.tuning)
    search.add(
        {"learning_rate": 0.0, "step": 0}, (States(problem.run), head), head(states[~problem.is_train])
    )
    _search(features, problem, problem.run, head, search, scratch)
    if not search.best_index:
        log.warning("No step of fine-tuning beat the probe on tuning, so this model is the probe.")
    return search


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
    return _search(
        features,
        problem,
        run.untrained(problem.config.fit.seed),
        head,
        Search(problem.tuning),
        scratch,
    )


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
    examples = _Examples(features, problem, run, head.piece_starts_days)
    start: Any = {name: p for name, p in run.parameters.items() if name.startswith("encoder.")}
    start |= {
        "pieces": (head.coefficients / _PIECE_DRIFT).astype(np.float32),
        "biases": head.intercepts.astype(np.float32),
    }
    for number, (rate, dropout) in enumerate(
        product(config.finetune.learning_rates, config.finetune.dropouts)
    ):
        settings = {"learning_rate": rate, "dropout": dropout}
        folder = scratch / f"fit-{number}"
        folder.mkdir(exist_ok=True)
        try:
            step, weights = _train(examples, run, config, rate, dropout, start, folder)
        except Diverged:
            log.warning(f"Training diverged at a learning rate of {rate:g}.")
            search.add(settings, None, None)
            continue
        trained = run.adapted(weights)
        coefficients = _coefficients(*(np.asarray(weights[name], float) for name in ("shared", "pieces")))
        tuned_head = LinearHead(head.piece_starts_days, coefficients, np.asarray(weights["biases"], float))
        search.add(
            settings | {"step": step},
            (States(trained), tuned_head),
            tuned_head(examples.tuning_states(trained)),
        )
    return search


def _train(
    examples: "_Examples",
    run: Run,
    config: Config,
    rate: float,
    dropout: float,
    start: Parameters,
    folder: Path,
) -> tuple[int, Parameters]:
    size = config.finetune.packs_per_step or config.train.packs_per_step
    (known, unknown) = examples.packs
    epoch = max(math.ceil(len(known) / size), _LEAST_STEPS_PER_EPOCH)
    schedule = replace(
        config.train,
        steps=config.finetune.epochs * epoch,
        packs_per_step=size,
        learning_rate=rate,
        seed=config.fit.seed,
        tune_every=epoch // _SCORES_PER_EPOCH,
        patience=config.finetune.patience,
        average_weights=False,
        tensorboard=False,
    )
    mesh = data_mesh(size)
    shape = replace(run.config, model=replace(run.config.model, dropout=dropout))
    with quietly():
        sizes = Shape.of(config, pieces=1, tasks=1)
        device = device_of(mesh.devices.flat[0])
        kernels = KernelChoice.make(
            schedule, device, sizes, block_named(shape.model.block).kernels, resumed=folder
        )
    kernels.record(folder)
    compute = kernels.compute
    criterion = LossFunction(
        partial(_loss, compute=compute, binary=examples.binary),
        lambda example: encoder_work(example.tokens, shape.model),
        compute.dtype == jnp.float16,
    )
    trainer = Trainer(
        partial(TaskModel, shape, run.catalogue, len(start["biases"])), criterion, schedule, mesh, start
    )
    stream = grain.MapDataset.range(len(known)).shuffle(schedule.seed).repeat()

    def batch(step: int) -> Any:
        return place_batch(mesh, size, lambda slot: examples.get(0, stream[step * size + slot]))

    def score(parameters: Parameters) -> float:
        return trainer.mean_loss(parameters, in_batches(mesh, range(len(unknown)), partial(examples.get, 1)))

    def on_step(record: dict[str, Any]) -> None:
        show_progress("Training", record["steps"] if record["last"] else record["step"], record["steps"])

    with quietly():
        train(trainer, batch, score, folder, on_step=on_step)
    return best_parameters(folder, trainer.abstract_state.parameters)


class _Examples:
    """The packs of train and of tuning. Only the tokens that some label's state depends on are held."""

    def __init__(self, features: Features, problem: Problem, run: Run, starts: np.ndarray) -> None:
        labels = problem.labels
        self._times = labels.times
        self._timelines, self._subject = run.needed_timelines(features.dataset, labels)
        self.binary = labels.is_binary
        self._rows = [np.flatnonzero(mask) for mask in (problem.is_train, ~problem.is_train)]
        tokens = problem.config.train.pack_tokens
        seed = problem.config.fit.seed
        self.packs = [
            run.query_packs(self._timelines, self._subject[rows], self._times[rows], tokens, seed)
            for rows in self._rows
        ]
        columns = (*events_and_exposure(labels, starts), labels.weight)
        self._columns = [(column / labels.weight.min()).astype(np.float32) for column in columns]

    def get(self, split: int, index: int | None) -> Example:
        """With no index, a pack that adds nothing to the loss."""
        asked, tokens, rows = self.packs[split][index or 0]
        labelled = self._rows[split][asked[: 0 if index is None else None]]
        padding = [(0, len(rows.position) - len(labelled)), (0, 0)]
        columns: Any = [np.pad(column[labelled], padding[: column.ndim]) for column in self._columns]
        return Example(tokens, rows, *columns)

    def tuning_states(self, run: Run) -> np.ndarray:
        return encode(run, self._timelines, self._subject[self._rows[1]], self._times[self._rows[1]])
