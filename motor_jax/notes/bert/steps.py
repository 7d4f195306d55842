"""BERT on the shared training loop: its losses, its optimiser, and how a batch is laid over the devices."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from scipy import special

from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config, Overrides, TrainConfig
from motor_jax.io.outputs import PathLike
from motor_jax.kernels.compute import Compute, device_of, xla_compute
from motor_jax.kernels.products import exactly
from motor_jax.messages import MotorError, show_progress
from motor_jax.notes.bert.chunks import Chunks
from motor_jax.notes.bert.network import BertConfig, Classifier, Pretrainer, Text
from motor_jax.notes.bert.pairs import NO_PAIR, Masked
from motor_jax.training.mesh import AXIS, place_batch
from motor_jax.training.metrics_log import require_tensorboard
from motor_jax.training.optimiser import Optimiser, Parameters, clipped_and_decayed
from motor_jax.training.step import LossFunction, Totals, abstract_model, with_parameters

# These say how a step is computed or watched, not what it is.
HOW = (
    "notes.chunks_at_once",
    "train.checkpoint_every",
    "train.checkpoint_minutes",
    "train.precision",
    "train.rematerialise",
    "train.shard_parameters",
    "train.tensorboard",
)
_ADAM = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-6)
_WEIGHT_DECAY = 0.01


def load_settings(
    section: str, config: PathLike | None, overrides: Overrides | None, default: Config | None = None
) -> Config:
    """Refuses a setting that would be passed over, such as train.steps."""
    settings = load_config(config, overrides, default)
    for name in overrides or {}:
        if not name.startswith(("notes.", f"{section}.")) and name not in (*HOW, "train.seed"):
            raise MotorError(f"--set {name}: has no effect here. BERT's are under notes and {section}.")
    if settings.train.tensorboard:
        require_tensorboard()
    return settings


def used_settings(settings: Config, section: str) -> dict[str, Any]:
    stored = settings.as_json()
    train = {key: value for key, value in stored["train"].items() if f"train.{key}" in (*HOW, "train.seed")}
    return {"notes": stored["notes"], section: stored[section], "train": train}


class BatchLayout:
    """A batch as equal packs of rows: one pack for each device, as many times over as memory needs."""

    def __init__(self, batch_size: int, settings: Config) -> None:
        self.mesh = Mesh(np.array(jax.devices()), (AXIS,))
        self._settings = settings
        self.packs = self.mesh.size * -(-batch_size // (self.mesh.size * settings.notes.chunks_at_once))
        self._rows = -(-batch_size // self.packs)
        self.device = device_of(self.mesh.devices.flat[0])
        self.compute = xla_compute(settings.train, self.device)

    def __str__(self) -> str:
        return f"{self.mesh.size} x {self.device.name}, in {jnp.dtype(self.compute.dtype).name}"

    def batch(self, indices: Sequence[int], row: Callable[[int | None], Any]) -> Any:
        """`row(None)` is padding."""

        def pack(slot: int) -> Any:
            padded = [*indices[slot * self._rows : (slot + 1) * self._rows], *[None] * self._rows]
            return jax.tree.map(lambda *leaves: np.stack(leaves), *map(row, padded[: self._rows]))

        return place_batch(self.mesh, self.packs, pack)

    def batches(self, indices: Sequence[int], row: Callable[[int | None], Any]) -> Iterator[Any]:
        size = self.packs * self._rows
        return (self.batch(indices[first : first + size], row) for first in range(0, len(indices), size))

    def train_config(self, steps: int, learning_rate: float, tune_every: int) -> TrainConfig:
        given = self._settings.train
        return TrainConfig(
            steps=steps,
            seed=given.seed,
            packs_per_step=self.packs,
            learning_rate=learning_rate,
            weight_decay=_WEIGHT_DECAY,
            average_weights=False,
            checkpoint_every=given.checkpoint_every,
            checkpoint_minutes=given.checkpoint_minutes,
            tune_every=tune_every,
            patience=steps + 1,
            shard_parameters=given.shard_parameters,
            tensorboard=given.tensorboard,
        )


def optimiser_for(section: str, config: TrainConfig, warmup_steps: int, decays: bool) -> Optimiser:
    """The rate rises in a line, and then stays, or falls in a line toward 0 after the last step."""
    peak = config.learning_rate
    warmup = optax.linear_schedule(peak / (warmup_steps + 1), peak, warmup_steps)
    later = optax.linear_schedule(peak, 0 if decays else peak, config.steps - warmup_steps)
    schedule = optax.join_schedules([warmup, later], [warmup_steps])
    return Optimiser(clipped_and_decayed(_ADAM, config), schedule, rate_setting=f"{section}.learning_rate")


def pretraining_loss(shape: BertConfig, compute: Compute) -> LossFunction:
    def loss(model: Pretrainer, pack: Masked, key: Array | None) -> Totals:
        words, follows = model(pack.text, pack.positions, compute, key)
        entropy = optax.softmax_cross_entropy_with_integer_labels
        return {
            "masked_word_loss": _total(entropy(words, pack.words), pack.positions > 0),
            "next_sentence_loss": _total(
                entropy(follows, jnp.maximum(pack.follows, 0)), pack.follows != NO_PAIR
            ),
        }

    def work(pack: Masked) -> dict[str, Array]:
        masked = (pack.positions > 0).sum(dtype=jnp.float32)
        body = _work(shape, pack.text, masked)
        head = 6.0 * shape.hidden_size * (shape.hidden_size + shape.vocab_size) * masked
        return body | {"flops": body["flops"] + head}

    return LossFunction(loss, work, compute.dtype == jnp.float16)


def classifying_loss(shape: BertConfig, compute: Compute) -> LossFunction:
    def loss(model: Classifier, pack: tuple[Text, Array], key: Array | None) -> Totals:
        text, answers = pack
        each = optax.sigmoid_binary_cross_entropy(model(text, compute, key), answers).mean(-1)
        return {"label_loss": _total(each, text.length > 0)}

    return LossFunction(loss, lambda pack: _work(shape, pack[0]), compute.dtype == jnp.float16)


class NoteClassifier:
    """Each note's probability of each label."""

    def __init__(self, build: Callable[[], Classifier], settings: Config) -> None:
        self._layout = BatchLayout(jax.device_count() * settings.notes.chunks_at_once, settings)
        model = abstract_model(build)
        compute = self._layout.compute

        @exactly
        def logits(parameters: Parameters, packs: Text) -> Array:
            return jax.vmap(partial(with_parameters(model, parameters), compute=compute))(packs)

        self._logits = jax.jit(logits)

    def __call__(self, parameters: Parameters, chunks: Chunks) -> np.ndarray:
        parts = []
        done = 0
        for batch in self._layout.batches(range(len(chunks)), chunks.text):
            parts.append(np.concatenate(np.asarray(self._logits(parameters, batch), np.float64)))
            done += len(parts[-1])
            show_progress("Classifying", min(done, len(chunks)), len(chunks))
        return chunks.pooled(special.expit(np.concatenate(parts)[: len(chunks)]))


def _total(losses: Array, counted: Array) -> tuple[Array, Array]:
    return jnp.where(counted, losses, 0).sum(), counted.sum(dtype=jnp.float32)


def _work(shape: BertConfig, text: Text, masked: Array | float = 0.0) -> dict[str, Array]:
    tokens = text.length.sum(dtype=jnp.float32)
    flops = shape.flops(tokens, masked + (text.length > 0).sum(), text.ids.shape[1])
    return {"tokens": tokens, "capacity": jnp.float32(text.ids.size), "flops": flops}
