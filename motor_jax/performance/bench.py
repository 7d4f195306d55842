"""Each fast path timed beside its plain twin and beside bare matmuls, in one run on one device."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp

from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config, Overrides
from motor_jax.config.sizes import for_typical_data
from motor_jax.io.outputs import PathLike
from motor_jax.kernels.cases import with_gradients
from motor_jax.kernels.check import Part, Shape
from motor_jax.kernels.compute import Compute, device_of
from motor_jax.kernels.likelihood import Head
from motor_jax.kernels.timing import (
    Timed,
    bare_matmuls,
    compiled,
    median_seconds,
    random_array,
    relative_error,
    temporary_bytes,
)
from motor_jax.messages import MotorError, quietly
from motor_jax.model.blocks import attention_flops, visible_pairs
from motor_jax.objectives.network import pack_work
from motor_jax.objectives.time_to_event import PLAIN, likelihood_flops_per_row
from motor_jax.performance.synthetic import piece_starts_minutes, random_pack, trainer_for
from motor_jax.pretraining.kernel_choice import KernelChoice
from motor_jax.training.mesh import data_mesh, place_batch, place_request
from motor_jax.training.step import Trainer

PARTS = ("likelihood", "attention", "step", "loader")
_KERNELS: dict[str, list[Part]] = {
    "likelihood": ["likelihood"],
    "attention": ["attention"],
    "step": ["likelihood", "attention"],
}

# Where the whole shape would take minutes, fewer tokens are timed. Memory is always the whole shape's.
_MOST_FLOPS = {"cpu": 2.2e11, "gpu": 1e13, "tpu": 1e13}
_MOST_STEP_FLOPS = {"cpu": 4e12, "gpu": 1e14, "tpu": 1e14}
_MOST_PLAIN_ELEMENTS = 2**26  # in the array that a plain twin builds whole
_MATMUL_ROWS = {"cpu": 2_048, "gpu": 16_384, "tpu": 16_384}


@public
def bench(
    part: str,
    *,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    target_share: float = 1.0,
) -> dict[str, Any]:
    """Times a fast path beside its plain twin and bare matmuls, on random data.

    Parameters
    ----------
    part
        `likelihood`, `attention`, a whole `step`, or the `loader`.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    target_share
        The share of tokens that have targets.

    Returns
    -------
    dict
        The figures, which docs/performance.md explains.

    Examples
    --------
    >>> motor_jax.bench("likelihood", config="paper")["share_of_matmul"]
    """
    if part not in PARTS:
        raise MotorError(f"There is no benchmark {part!r}. Choose one of {', '.join(PARTS)}.")
    if not 0 < target_share <= 1:
        raise MotorError("--target-share must be above 0 and at most 1.")
    settings = for_typical_data(load_config(config, overrides))
    if part == "loader":
        from motor_jax.performance.random_corpus import bench_loader  # the one part that needs Grain

        return {"part": part} | bench_loader(settings, target_share)
    device = device_of(jax.local_devices()[0])
    shape = Shape.of(settings, settings.corpus.pieces, settings.corpus.tasks)
    with quietly():
        compute = KernelChoice.make(settings.train, device, shape, _KERNELS[part]).compute
    measure = {"likelihood": _likelihood, "attention": _attention, "step": _step}[part]
    figures = measure(settings, compute, target_share)
    if device.peak_flops:
        figures["utilisation"] = figures["flops_per_second"] / device.peak_flops
    return {"part": part, "device": device.name, "compute": str(compute), "jax": jax.__version__} | figures


def _likelihood(config: Config, compute: Compute, target_share: float) -> dict[str, Any]:
    pieces = config.corpus.pieces
    tasks = config.corpus.tasks
    rank = config.model.piece_width

    def case(tokens: int) -> tuple[tuple[Any, ...], float]:
        targets = jax.device_put(random_pack(config, tokens, target_share).targets)
        rows = len(targets.minute)
        states = random_array((rows, pieces, rank), compute.dtype)
        weights = random_array((tasks, rank), jnp.float32, rank**-0.5)
        head = Head(states, weights, jnp.full((pieces, tasks), -8.0, jnp.float32))
        return (head, targets, piece_starts_minutes(config)), rows * likelihood_flops_per_row(
            config.model, pieces, tasks
        )

    fast, plain = (jax.value_and_grad(kernels.likelihood) for kernels in (compute, PLAIN))
    plain_tokens = int(_MOST_PLAIN_ELEMENTS / (pieces * tasks * target_share))
    return _kernel(config, compute, case, fast, plain, plain_tokens, (rank, tasks))


def _attention(config: Config, compute: Compute, target_share: float) -> dict[str, Any]:
    model = config.model

    def case(tokens: int) -> tuple[tuple[Any, ...], float]:
        packed = random_pack(config, tokens).tokens
        *inputs, cotangent = random_array((4, tokens, model.heads, model.width // model.heads), compute.dtype)
        pairs = float(visible_pairs(packed.token, packed.segment, model.window))
        return (inputs, packed.segment, cotangent), attention_flops(pairs, model)

    fast, plain = (
        partial(with_gradients, kernels.attend, window=model.window) for kernels in (compute, PLAIN)
    )
    return _kernel(config, compute, case, fast, plain, _plain_attention_tokens(config), _layer_shape(config))


def _kernel(
    config: Config,
    compute: Compute,
    case: Callable[[int], tuple[tuple[Any, ...], float]],
    fast: Callable[..., Any],
    plain: Callable[..., Any],
    plain_tokens: int,
    matmul_shape: tuple[int, int],
) -> dict[str, Any]:
    tokens = config.train.pack_tokens
    whole, whole_flops = case(tokens)
    memory = {
        "temporary_bytes": temporary_bytes(compiled(fast, *whole)),
        "plain_temporary_bytes": temporary_bytes(compiled(plain, *whole)),
    }
    timed_tokens = _halved(tokens, int(tokens * _MOST_FLOPS[compute.platform] / whole_flops))
    plain_tokens = _halved(timed_tokens, plain_tokens)
    (inputs, flops) = case(timed_tokens)
    (plain_inputs, plain_flops) = case(plain_tokens)
    fast = jax.jit(fast)
    plain = jax.jit(plain)
    contenders = {
        "fast": Timed(partial(fast, *inputs), flops),
        "plain": Timed(partial(plain, *plain_inputs), plain_flops),
    }
    figures, _ = _race(contenders, timed_tokens, matmul_shape, compute)
    sizes = {"tokens": tokens, "timed_tokens": timed_tokens, "plain_timed_tokens": plain_tokens}
    error = relative_error(fast(*plain_inputs), plain(*plain_inputs))
    return sizes | figures | memory | {"error_against_plain": error}


def _step(config: Config, compute: Compute, target_share: float) -> dict[str, Any]:
    config = config.updated({"train.packs_per_step": 1})
    mesh = data_mesh(1, jax.local_devices()[:1])
    fast, plain = (
        trainer_for(config, kernels, mesh)
        for kernels in (compute, replace(PLAIN, platform=compute.platform, dtype=compute.dtype))
    )
    state = fast.first_state()
    no_stop = place_request(mesh)

    def work(tokens: int) -> float:
        pack = random_pack(config, tokens, target_share)
        return float(pack_work(pack, config, config.corpus.pieces, config.corpus.tasks)["flops"])

    @cache
    def prepared(trainer: Trainer, tokens: int) -> tuple[Timed, int]:
        batch = place_batch(mesh, 1, lambda _: random_pack(config, tokens, target_share))
        program = trainer.jitted_step.lower(state, batch, trainer.inputs_at(0), no_stop).compile()

        def call() -> Any:
            nonlocal state
            state, metrics = program(state, batch, trainer.inputs_at(0), no_stop)
            return state, metrics

        return Timed(call, work(tokens)), temporary_bytes(program)

    tokens = config.train.pack_tokens
    timed_tokens = _halved(tokens, int(tokens * _MOST_STEP_FLOPS[compute.platform] / work(tokens)))
    head_tokens = int(_MOST_PLAIN_ELEMENTS / (config.corpus.pieces * config.corpus.tasks * target_share))
    plain_tokens = _halved(timed_tokens, min(_plain_attention_tokens(config), head_tokens))
    runs = {
        "fast": (fast, timed_tokens),
        "plain": (plain, plain_tokens),
        "quarter": (fast, timed_tokens // 4),
    }
    contenders = {name: prepared(*run)[0] for name, run in runs.items()}
    figures, seconds = _race(contenders, timed_tokens, _layer_shape(config), compute)
    memory, quarter_memory = (prepared(fast, size)[1] for size in (tokens, tokens // 4))
    return {
        "tokens": tokens,
        "timed_tokens": timed_tokens,
        "plain_timed_tokens": plain_tokens,
        **figures,
        "temporary_bytes": memory,
        "time_over_quarter_pack": seconds["fast"] / seconds["quarter"],
        "memory_over_quarter_pack": memory / quarter_memory,
    }


def _race(
    contenders: dict[str, Timed], tokens: int, matmul_shape: tuple[int, int], compute: Compute
) -> tuple[dict[str, Any], dict[str, float]]:
    """The figures of `fast` and `plain` against bare matmuls, and every contender's seconds."""
    flops = min(contenders["fast"].flops, 4 * _MOST_FLOPS[compute.platform])
    rows = min(tokens, _MATMUL_ROWS[compute.platform])
    contenders = contenders | {"matmul": bare_matmuls(rows, *matmul_shape, compute.dtype, flops)}
    seconds = median_seconds(contenders)
    speeds = {name: contender.flops / seconds[name] for name, contender in contenders.items()}
    figures = {
        "seconds": seconds["fast"],
        "tokens_per_second": tokens / seconds["fast"],
        "flops_per_second": speeds["fast"],
        "matmul_flops_per_second": speeds["matmul"],
        "share_of_matmul": speeds["fast"] / speeds["matmul"],
        "plain_share_of_matmul": speeds["plain"] / speeds["matmul"],
    }
    return figures, seconds


def _layer_shape(config: Config) -> tuple[int, int]:
    """The model's largest matmul: a block's input projection."""
    return config.model.width, 3 * config.model.width + config.model.mlp_width


def _plain_attention_tokens(config: Config) -> int:
    return int((_MOST_PLAIN_ELEMENTS / config.model.heads) ** 0.5)


def _halved(tokens: int, most: int) -> int:
    while tokens > max(most, 16):
        tokens //= 2
    return tokens
