"""The jitted step: gradients summed over a mesh and over accumulation, then one guarded update."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
from flax import nnx
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from motor_jax.config.schema import TrainConfig
from motor_jax.messages import MotorError
from motor_jax.training.mesh import AXIS, parameter_spec
from motor_jax.training.optimiser import Optimiser, Parameters, optimiser_for

Totals = dict[str, tuple[Array, Array]]

# The loss is a mean, of 2^30 terms in a `paper` step, and the scale has to undo that before it gains anything.
_LARGEST_LOSS_SCALE = 2.0**50
_STEPS_TO_DOUBLE_SCALE = 200
_RATES_AT_ONCE = 1_024
_AVERAGE_ORDER = 4  # the average's mean lag is a fifth of the steps so far


class LossFunction(NamedTuple):
    """What to minimise, one example at a time."""

    # (model, example, dropout key or None) to named (sum, count) pairs. Each name adds its sum over the
    # whole step divided by its count over the whole step. Counts must not depend on the parameters.
    loss: Callable[[Any, Any, Array | None], Totals]
    work: Callable[[Any], dict[str, Array]]  # of an example: its tokens, capacity and useful flops
    scales_loss: bool  # for float16, whose small gradients would vanish


class State(NamedTuple):
    """Everything on the devices that a checkpoint holds."""

    parameters: Parameters
    optimiser: optax.OptState
    loss_scale: Array
    steps_at_scale: Array
    average: Parameters | None  # with train.average_weights

    @property
    def weights_to_use(self) -> Parameters:
        """Those that are scored, and kept if they are the best."""
        return self.parameters if self.average is None else self.average


class StepInputs(NamedTuple):
    """What a step takes from the schedule. It is an argument, so one program serves every rate, length and seed."""

    seed: Any
    step: Any
    learning_rate: Any


def parameters_of(model: nnx.Module) -> Parameters:
    """The model's weights by dotted name, as checkpoints store them."""
    return {
        ".".join(map(str, path)): p.get_value() for path, p in nnx.to_flat_state(nnx.state(model, nnx.Param))
    }


def with_parameters(model: Any, parameters: Parameters) -> Any:
    """A copy of the model with these weights."""
    graph = nnx.graphdef(model)
    weights, rest = nnx.state(model, nnx.Param, ...)
    given = nnx.map_state(lambda path, p: p.replace(parameters[".".join(map(str, path))]), weights)
    return nnx.merge(graph, given, rest, copy=True)


def abstract_model(build: Callable[[], Any]) -> Any:
    """The model with shapes in place of weights. Variables other than weights are real."""
    traced: dict[str, Any] = {}

    def others() -> nnx.State:  # one trace gives both, and the compiler drops the weights
        model = build()
        traced["graph"] = nnx.graphdef(model)
        weights, rest = nnx.state(model, nnx.Param, ...)
        traced["shapes"] = jax.tree.map(lambda p: jax.ShapeDtypeStruct(p.shape, p.dtype), weights)
        return rest

    rest = jax.jit(others)()
    return nnx.merge(traced["graph"], traced["shapes"], rest)


class Trainer:
    """The compiled functions that train and score the model that `build` makes.

    The weights in `start` take the place of those that it is built with.
    """

    def __init__(
        self,
        build: Callable[[], Any],
        loss_function: LossFunction,
        config: TrainConfig,
        mesh: Mesh,
        start: Parameters | None = None,
        optimiser: Optimiser | None = None,
    ) -> None:
        self.loss_function = loss_function
        self.config = config
        self.mesh = mesh
        self.optimiser = optimiser or optimiser_for(config)
        self._rates = cache(self._rates_from)
        self._model = abstract_model(build)
        shapes = jax.eval_shape(self._state_at, parameters_of(self._model))
        specs = jax.tree.map(lambda leaf: parameter_spec(leaf.shape, mesh, config.shard_parameters), shapes)
        self._specs = specs.parameters
        shardings = jax.tree.map(partial(NamedSharding, mesh), specs)
        self.abstract_state: State = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            shapes,
            shardings,
        )
        replicated = NamedSharding(mesh, PartitionSpec())
        self._start = {name: p for name, p in (start or {}).items() if name in shapes.parameters}
        self.built_state = jax.jit(lambda: self._state_at(parameters_of(build())), out_shardings=shardings)
        on_cpu = mesh.devices.flat[0].platform == "cpu"
        options = {"xla_cpu_prefer_vector_width": 512} if on_cpu else None  # else half of AVX-512 is idle
        self.jitted_step = jax.jit(
            self._step, donate_argnums=0, out_shardings=(shardings, replicated), compiler_options=options
        )
        self._totals = jax.jit(self._per_device(self._local_totals, PartitionSpec()))

    def require_memory(self) -> None:
        """Refuses a model whose weights and optimiser alone outgrow a device. A step needs more."""
        needed = sum(
            math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
            for leaf in jax.tree.leaves(self.abstract_state)
        )
        memory = (self.mesh.local_devices[0].memory_stats() or {}).get("bytes_limit")
        if needed > (memory := memory or psutil.virtual_memory().total):
            raise MotorError(
                f"The model's weights and optimiser need {needed / 1e9:,.0f} GB on each device, which has "
                f"{memory / 1e9:,.0f} GB. Choose a smaller model, or set train.shard_parameters over more devices."
            )

    def first_state(self) -> State:
        state = self.built_state()
        given = {  # through the host, as a step takes over its input's memory
            name: jax.make_array_from_callback(
                p.shape, state.parameters[name].sharding, np.array(p).__getitem__
            )
            for name, p in self._start.items()
        }
        return state._replace(parameters=state.parameters | given)

    def step(self, state: State, batch: Any, number: int, request: Array) -> tuple[State, dict[str, Array]]:
        """`number` counts from 0. `request` has each device's, and all processes learn of the strongest."""
        return self.jitted_step(state, batch, self.inputs_at(number), request)

    def inputs_at(self, number: int) -> StepInputs:
        rate = self._rates(number - number % _RATES_AT_ONCE)[number % _RATES_AT_ONCE]
        return StepInputs(np.int32(self.config.seed), np.int32(number), rate)

    def _rates_from(self, first: int) -> np.ndarray:
        """Many at once, as each call of a schedule would wait for the device."""
        steps = np.arange(first, first + _RATES_AT_ONCE, dtype=np.int32)
        return np.asarray(jax.jit(jax.vmap(self.optimiser.schedule))(steps), np.float32)

    def with_weights(self, parameters: Parameters) -> Any:
        return with_parameters(self._model, parameters)

    def step_at_largest_scale(self, state: State, *arguments: Any) -> tuple[State, dict[str, Array]]:
        """`step`, at the largest loss scale under which its gradients do not overflow.

        No fixed first scale suits every model: one that a small model bears leaves a large one's gradients at 0.
        """
        largest = jax.device_put(np.float32(_LARGEST_LOSS_SCALE), state.loss_scale.sharding)
        state = state._replace(loss_scale=largest)
        while True:
            state, metrics = self.step(state, *arguments)  # an overflow only halves the scale
            if metrics["finite"] or not math.isfinite(metrics["loss"]) or metrics["loss_scale"] == 1:
                return state, metrics

    def mean_loss(self, parameters: Parameters, batches: Iterable[Any]) -> float:
        """The loss over all the batches as one, without dropout."""
        each = [jax.device_get(self._totals(parameters, batch)) for batch in batches]
        totals = jax.tree.map(lambda *parts: sum(map(float, parts)), *each)
        return sum(total / max(count, 1) for total, count in totals.values())

    def _trainable(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in parameters.items() if self.optimiser.trainable(name)}

    def _state_at(self, parameters: Parameters) -> State:
        return State(
            parameters,
            optimiser=self.optimiser.transformation.init(self._trainable(parameters)),
            loss_scale=jnp.float32(_LARGEST_LOSS_SCALE),
            steps_at_scale=jnp.int32(0),
            average=optax.tree.zeros_like(parameters) if self.config.average_weights else None,
        )

    def _step(
        self, state: State, batch: Any, inputs: StepInputs, request: Array
    ) -> tuple[State, dict[str, Array]]:
        scales_loss = self.loss_function.scales_loss
        scale = state.loss_scale if scales_loss else jnp.float32(1)
        out_specs = (self._trainable(self._specs), PartitionSpec())
        gradients = self._per_device(self._local_gradients, out_specs, replicated=2)
        grads, (totals, work) = gradients(state.parameters, batch, inputs, scale)
        grads = optax.tree.scale(1 / scale, grads) if scales_loss else grads
        losses = {name: total / jnp.maximum(count, 1) for name, (total, count) in totals.items()}
        loss = sum(losses.values())
        norm = optax.tree.norm(grads)
        finite = jnp.isfinite(loss) & jnp.isfinite(norm)
        metrics = {
            "loss": loss,
            "gradient_norm": norm,
            "learning_rate": inputs.learning_rate,
            "finite": finite,
            "request": request.max(),
        }
        state = self._updated(state, grads, inputs, finite)
        if scales_loss:
            state = _rescaled(state, finite)
            metrics["loss_scale"] = scale
        return state, losses | metrics | work

    def _updated(self, state: State, grads: Parameters, inputs: StepInputs, finite: Array) -> State:
        """A step that is not finite changes no weight."""
        before = self._trainable(state.parameters)
        updates, optimiser = self.optimiser.transformation.update(grads, state.optimiser, before)
        after = optax.apply_updates(before, optax.tree.scale(inputs.learning_rate, updates))
        after, optimiser = optax.tree.where(finite, (after, optimiser), (before, state.optimiser))
        state = state._replace(parameters=state.parameters | after, optimiser=optimiser)
        if state.average is None:
            return state
        share = _AVERAGE_ORDER / (inputs.step + _AVERAGE_ORDER)  # 1 at the first step
        return state._replace(average=optax.incremental_update(state.parameters, state.average, share))

    def _per_device(
        self, function: Callable[..., Any], out_specs: Any, replicated: int = 0
    ) -> Callable[..., Any]:
        in_specs = (self._specs, PartitionSpec(AXIS), *[PartitionSpec()] * replicated)
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )

    def _whole(self, parameters: Parameters) -> Parameters:
        return {
            name: jax.lax.all_gather(p, AXIS, axis=len(spec) - 1, tiled=True)
            if (spec := self._specs[name])
            else p
            for name, p in parameters.items()
        }

    def _local_totals(self, parameters: Parameters, examples: Any) -> Totals:
        model = self.with_weights(self._whole(parameters))
        return jax.lax.psum(
            _sum_over(lambda example: self.loss_function.loss(model, example, None), examples), AXIS
        )

    def _local_gradients(
        self, parameters: Parameters, examples: Any, inputs: StepInputs, scale: Array
    ) -> tuple[Any, Any]:
        parameters = self._whole(parameters)

        def totals(changed: Parameters, example: Any, key: Array | None) -> Totals:
            return self.loss_function.loss(self.with_weights(parameters | changed), example, key)

        def count(example: Any) -> dict[str, Array]:  # the compiler drops the network, which no count needs
            return {name: count for name, (_, count) in totals({}, example, None).items()}

        counts = jax.lax.psum(_sum_over(count, examples), AXIS)

        def share_of_loss(trained: Parameters, example: Any, slot: Array) -> tuple[Array, Any]:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(inputs.seed), inputs.step), slot)
            parts = totals(trained, example, key)
            share = sum(total / jnp.maximum(counts[name], 1) for name, (total, _) in parts.items())
            return scale * share, (parts, self.loss_function.work(example))

        local = self.config.packs_per_step // self.mesh.size
        slots = jax.lax.axis_index(AXIS) * local + jnp.arange(local)
        gradient = partial(jax.grad(share_of_loss, has_aux=True), self._trainable(parameters))
        grads, sums = _sum_over(lambda pair: gradient(*pair), (examples, slots))
        grads = {
            name: jax.lax.psum_scatter(grad, AXIS, scatter_dimension=len(spec) - 1, tiled=True)
            if (spec := self._specs[name])
            else jax.lax.psum(grad, AXIS)
            for name, grad in grads.items()
        }
        return grads, jax.lax.psum(sums, AXIS)


def _sum_over(function: Callable[[Any], Any], examples: Any) -> Any:
    """The sum of `function` over the first axis, one example at a time."""
    first = jax.tree.map(lambda leaf: leaf[0], examples)
    if len(jax.tree.leaves(examples)[0]) == 1:
        return function(first)
    function = jax.jit(function)  # so that its shapes and the loop share one trace
    zeros = optax.tree.zeros_like(jax.eval_shape(function, first))
    return jax.lax.scan(
        lambda total, example: (optax.tree.add(total, function(example)), None), zeros, examples
    )[0]


def _rescaled(state: State, finite: Array) -> State:
    """Halves the loss scale on an overflow, and doubles it after a stretch without one."""
    steps = jnp.where(finite, state.steps_at_scale + 1, 0)
    factor = jnp.where(finite, 1 + (steps == _STEPS_TO_DOUBLE_SCALE), 0.5)
    scale = jnp.clip(state.loss_scale * factor, 1, _LARGEST_LOSS_SCALE)
    return state._replace(loss_scale=scale, steps_at_scale=steps % _STEPS_TO_DOUBLE_SCALE)
