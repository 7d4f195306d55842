"""The small network of Appendix G, and the trainer that the three neural baselines share.

Risk sets and batch norm need a whole batch at once, so these do not use the loop that accumulates.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float
from scipy import sparse

from motor_jax.kernels.products import exactly
from motor_jax.labels.file import Labels
from motor_jax.methods.baselines.network_losses import TrainingBatch
from motor_jax.methods.problem import Problem
from motor_jax.training.step import with_parameters

Weights = dict[str, Any]  # the parameters by dotted name, and batch norm's `moments.0` and `moments.1`
Loss = Callable[[Array, TrainingBatch, Array], Array]

_ADAM = optax.scale_by_adam()
_SCORED_AT_ONCE = 1_024


class HiddenLayer(nnx.Module):
    """Linear, ReLU, batch norm and dropout."""

    def __init__(self, inputs: int, width: int, rngs: nnx.Rngs) -> None:
        self.linear = nnx.Linear(inputs, width, rngs=rngs)
        self.scale = nnx.Param(jnp.ones(width))
        self.shift = nnx.Param(jnp.zeros(width))

    def __call__(self, x: Array, share: Array | None, moments: Array | None) -> tuple[Array, Array]:
        """Normalises by the given mean and variance, or else by those of rows that weigh `share`."""
        x = jax.nn.relu(self.linear(x))
        if moments is None:
            assert share is not None
            moments = jnp.stack([share @ x, share @ (x - share @ x) ** 2])
        normalised = (x - moments[0]) * jax.lax.rsqrt(moments[1] + 1e-3)
        return normalised * self.scale[...] + self.shift[...], moments


class Perceptron(nnx.Module):
    def __init__(self, widths: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.layers = nnx.List([HiddenLayer(widths[at], widths[at + 1], rngs) for at in range(2)])
        self.output = nnx.Linear(widths[2], widths[3], rngs=rngs)


@cache
def _shapes(widths: tuple[int, ...]) -> Perceptron:
    return nnx.eval_shape(lambda: Perceptron(widths, nnx.Rngs(0)))


def _model(weights: Weights) -> Perceptron:
    widths = (*weights["layers.0.linear.kernel"].shape, *weights["output.kernel"].shape)
    return with_parameters(_shapes(widths), weights)


@jax.jit
@exactly
def _outputs(weights: Weights, x: Float[Array, "rows features"]) -> Float[Array, "rows outputs"]:
    model = _model(weights)
    for number, layer in enumerate(model.layers):
        x, _ = layer(x, None, weights[f"moments.{number}"])
    return model.output(x)


@jax.jit(static_argnums=0)
def _step(
    loss: Loss,
    parameters: Weights,
    adam: Any,
    batch: TrainingBatch,
    constants: Array,
    rate: Array,
    dropout: Array,
    seed: Array,
) -> tuple[Weights, Any, list[Array]]:
    key = jax.random.fold_in(jax.random.key(seed), adam.count)

    def objective(parameters: Weights) -> tuple[Array, list[Array]]:
        model = _model(parameters)
        x = batch.features
        found = []
        for layer, layer_key in zip(model.layers, jax.random.split(key), strict=True):
            x, moments = layer(x, batch.weight / batch.weight.sum(), None)
            x = x * (jax.random.uniform(layer_key, x.shape) >= dropout) / (1 - dropout)
            found.append(moments)
        return loss(model.output(x), batch, constants), found

    grads, moments = jax.grad(objective, has_aux=True)(parameters)
    directions, adam = _ADAM.update(grads, adam)
    return optax.tree.add_scale(parameters, -rate, directions), adam, moments


@jax.jit(static_argnums=0)
def _loss(loss: Loss, weights: Weights, batch: TrainingBatch, constants: Array) -> Array:
    return loss(_outputs(weights, batch.features), batch, constants) * batch.weight.sum()


def outputs_of(weights: Weights, values: sparse.csr_array) -> np.ndarray:
    starts = range(0, values.shape[0], _SCORED_AT_ONCE)
    parts = [_outputs(weights, _dense(values, start, _SCORED_AT_ONCE)) for start in starts]
    return np.concatenate(parts)[: values.shape[0]]


@dataclass(frozen=True)
class PerceptronTrainer:
    """`values` has a row for each of the problem's labels. `constants` is the loss's third argument."""

    values: sparse.csr_array
    problem: Problem
    loss: Loss
    first_outputs: np.ndarray  # the output layer's biases, so that training starts from the average row
    constants: np.ndarray

    def train(self, width: int, rate: float, dropout: float) -> tuple[Weights | None, int]:
        """The weights and the epoch with the best loss on tuning, or None if it was never finite."""
        problem = self.problem
        config = problem.config.networks
        seed = problem.config.fit.seed
        rng = np.random.default_rng(seed)
        parameters = self._first_parameters(width, rng)
        adam = _ADAM.init(parameters)
        train_values, tuning_values = problem.split(self.values)
        steps = math.ceil(len(problem.train) / config.batch_size)
        size = math.ceil(len(problem.train) / steps)  # so that no batch is left small
        settings = self.constants, np.float32(rate), np.float32(dropout), np.int32(seed)
        best = None
        best_loss = math.inf
        best_epoch = 0
        for epoch in range(1, config.epochs + 1):
            order = rng.permutation(len(problem.train))
            found = []
            for batch in _batches(train_values[order], problem.train[order], size, config.batch_size):
                parameters, adam, moments = _step(self.loss, parameters, adam, batch, *settings)
                found.append(moments)
            by_layer = enumerate(zip(*found, strict=True))
            weights = parameters | {f"moments.{number}": np.mean(moments, 0) for number, moments in by_layer}
            batches = _batches(tuning_values, problem.tuning, _SCORED_AT_ONCE, _SCORED_AT_ONCE)
            loss = sum(float(_loss(self.loss, weights, batch, self.constants)) for batch in batches)
            if loss < best_loss:
                best = jax.device_get(weights)
                best_loss = loss
                best_epoch = epoch
            if epoch - best_epoch >= config.patience:
                break
        return best, best_epoch

    def _first_parameters(self, width: int, rng: np.random.Generator) -> Weights:
        """Drawn by NumPy, which has nothing to compile. The first layer's inputs start centred."""
        widths = (self.values.shape[1], width, self.problem.config.networks.second_width)
        weight = self.problem.train.weight
        mean = weight @ self.values[self.problem.is_train] / weight.sum()
        drawn = {
            "output.kernel": np.zeros((widths[2], len(self.first_outputs))),
            "output.bias": self.first_outputs,
        }
        for number in range(2):
            kernel = rng.normal(0, 0.3 * widths[number] ** -0.5, widths[number : number + 2])
            zeros = np.zeros(kernel.shape[1])
            layer = {
                "linear.kernel": kernel,
                "linear.bias": zeros if number else -mean @ kernel,
                "scale": zeros + 1,
                "shift": zeros,
            }
            drawn |= {f"layers.{number}.{name}": value for name, value in layer.items()}
        return {name: value.astype(np.float32) for name, value in drawn.items()}


def _dense(values: sparse.csr_array, start: int, rows: int, capacity: int | None = None) -> np.ndarray:
    dense = np.zeros((capacity or rows, values.shape[1]), np.float32)
    part = values[start : start + rows]
    part.toarray(out=dense[: part.shape[0]])
    return dense


def _batches(values: sparse.csr_array, labels: Labels, size: int, capacity: int) -> Iterator[TrainingBatch]:
    columns = labels.days.astype(np.float32), labels.observed, labels.weight.astype(np.float32)
    for start in range(0, len(labels), size):
        days, observed, weight = (np.resize(column[start : start + size], capacity) for column in columns)
        weight[min(size, len(labels) - start) :] = 0
        parts: Any = _dense(values, start, size, capacity), days, observed, weight
        yield TrainingBatch(*parts)
