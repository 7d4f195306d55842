"""Trying a kernel on this process's device, before anything trusts it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp

from motor_jax.config.schema import Config
from motor_jax.kernels.cases import attention_case, likelihood_case, with_gradients
from motor_jax.kernels.compute import CUDNN, GPU_ATTENTIONS, Compute, Plain
from motor_jax.kernels.timing import Timed, median_seconds, relative_error

Part = Literal["likelihood", "attention", "next_code"]

# As shares of an array's largest value: in float32 at the highest precision, and in training's own precision.
_MOST_ERROR = 1e-4
_MOST_ROUNDED_ERROR = 5e-2
_TIMING_SECONDS = 2


class Shape(NamedTuple):
    tokens: int
    heads: int
    head_width: int
    window: int
    pieces: int
    tasks: int
    rank: int

    @classmethod
    def of(cls, config: Config, pieces: int, tasks: int) -> Self:
        model = config.model
        head_width = model.width // model.heads
        return cls(
            config.train.pack_tokens, model.heads, head_width, model.window, pieces, tasks, model.piece_width
        )


# Several blocks of every kernel, and a multiple of none.
_SMALL = Shape(tokens=301, heads=2, head_width=24, window=100, pieces=3, tasks=530, rank=70)


@dataclass(frozen=True)
class Verdict:
    problem: str | None = None  # why the kernel cannot be used
    error: float | None = None  # against the plain twin
    seconds: float | None = None
    xla_seconds: float | None = None


def with_pallas(compute: Compute, part: Part, chosen: bool = True) -> Compute:
    if part == "likelihood":
        return replace(compute, pallas_likelihood=chosen)
    return replace(compute, pallas_attention=chosen)


def pallas_forms(xla: Compute, part: Part) -> list[Compute]:
    """The kernels that could take XLA's place. A GPU has several for attention, cuDNN's among them."""
    pallas = with_pallas(xla, part)
    if part == "attention" and xla.platform == "gpu":
        return [replace(pallas, gpu_attention=name) for name in GPU_ATTENTIONS]
    return [pallas]


@cache
def check(part: Part, compute: Compute, twin: Plain, shape: Shape | None = None) -> Verdict:
    """Compares the part's value and gradients with its plain twin's. With a `shape`, also races XLA on that."""
    is_rounded = compute.gpu_attention == CUDNN  # which has no float32
    try:
        with jax.default_matmul_precision("highest"):
            exact = compute if is_rounded else replace(compute, dtype=jnp.dtype("float32"))
            error = relative_error(_program(part, exact, _SMALL)(), _program(part, twin, _SMALL)())
        if not error <= (_MOST_ROUNDED_ERROR if is_rounded else _MOST_ERROR):
            return Verdict(f"is wrong: it differs from its plain twin by {error:.2g}", error)
        return Verdict(error=error) if shape is None else replace(_race(part, compute, shape), error=error)
    except Exception as failure:  # a lost back end, a kernel that does not lower, or too little memory
        cause = (str(failure).strip() or "no message").splitlines()[0][:200]
        return Verdict(f"does not compile or run ({type(failure).__name__}: {cause})")


def _race(part: Part, compute: Compute, shape: Shape) -> Verdict:
    """A race between a GPU's programs may show only on the real shape, so the results are compared again."""
    xla = Compute(compute.platform, compute.dtype, rematerialise=compute.rematerialise)
    programs = {form: _program(part, form, shape) for form in dict.fromkeys([compute, xla])}
    error = relative_error(programs[compute](), programs[xla]())
    if not error <= _MOST_ROUNDED_ERROR:
        return Verdict(f"is wrong: at this model's shape it differs from XLA by {error:.2g}")
    seconds = median_seconds({str(form): Timed(call, 0) for form, call in programs.items()}, _TIMING_SECONDS)
    return Verdict(seconds=seconds[str(compute)], xla_seconds=seconds[str(xla)])


def _as_in_a_step(compute: Compute, *inputs: Any) -> jax.Array:
    """Under a checkpoint, a kernel that cannot keep what its gradient needs, as cuDNN's cannot, runs twice."""
    *arrays, window = inputs
    return compute.checkpointed(partial(compute.attend, window=window))(*arrays)


def _program(part: Part, compute: Compute, shape: Shape) -> Callable[[], Any]:
    """A call that gives the part's value and gradients on random inputs."""
    if part == "attention":
        inputs, segment, cotangent = attention_case(shape.tokens, shape.heads, shape.head_width)
        both = jax.jit(partial(with_gradients, partial(_as_in_a_step, compute), window=shape.window))
        return partial(both, [x.astype(compute.dtype) for x in inputs], segment, cotangent)
    head, targets, starts = likelihood_case(shape.tokens, shape.pieces, shape.tasks, shape.rank)
    head = head._replace(states=head.states.astype(compute.dtype))
    if part == "likelihood":
        return partial(jax.jit(jax.value_and_grad(compute.likelihood)), head, targets, starts)
    both = jax.jit(jax.value_and_grad(compute.next_code, argnums=(0, 1, 2)))
    return partial(both, head.states[:, 0], head.weights, head.biases[0], targets)
