"""Compiles the `paper` step for each accelerator, with none there, and checks what the compilers report.

    make compile-checks
    python -m eval.compile_checks atomics    # one part of them: atomics, memory, pallas or femr

It needs the extra `plan`, takes some minutes, and exits with status 1 if a check fails.
"""

import math
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from flax import nnx
from jax.sharding import SingleDeviceSharding

from eval.femr_checkpoint import Sizes
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config
from motor_jax.config.sizes import for_typical_data
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import exactly
from motor_jax.kernels.sums import scattered_sums
from motor_jax.model.encoder import Encoder
from motor_jax.model.tokens import TokenComposition
from motor_jax.performance.absent_devices import absent_devices
from motor_jax.performance.cards import CARDS
from motor_jax.performance.plan import compile_for
from motor_jax.performance.synthetic import random_pack
from motor_jax.runs.import_femr import AS_FEMR

PALLAS_CALL = re.compile(r'custom_call_target="(?:__gpu\$xla\.gpu\.triton|tpu_custom_call)')
# XLA makes a scatter-add of floats a loop of compare-and-swap or, in later versions, an atomic add.
FLOAT_ATOMIC = re.compile(r"\b(?:atom|red)\.\S*(?:cas|add\S*f(?:16|32))")


def step(device: str, devices: int = 1, **train: Any) -> dict[str, Any]:
    overrides = {f"train.{key}": value for key, value in ({"packs_per_step": devices} | train).items()}
    figures = compile_for(load_config("paper", overrides), device, devices)
    memory = f"{figures['total_bytes'] / 1e9:.2f} GB in all, {figures['temporary_bytes'] / 1e9:.2f} temporary"
    print(f"{devices} x {device} {train or ''}: {memory}", flush=True)
    return figures


def cublas_flops(program: str) -> float:
    """Of one device's matmuls. A loop whose length depends on the data counts once."""
    shapes = {
        name: [int(size) for size in sizes.split(",") if size]
        for name, sizes in re.findall(r"(%\S+) = \(?\w+\[([\d,]*)\]", program)
    }
    computations = dict(re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)^\}", program, re.MULTILINE | re.DOTALL))
    matmul = r'(%\S+) = .* custom-call\((%[^,]+),.*__cublas.*"lhs_contracting_dimensions":\["(\d)"\]'

    def flops(text: str) -> float:
        total = sum(
            2.0 * math.prod(shapes[out]) * shapes[lhs][int(axis)]
            for out, lhs, axis in re.findall(matmul, text)
        )
        for body, rest in re.findall(r" while\(.*body=(%[\w.\-]+)(.*)", text):
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
            total += (int(trips[1]) if trips else 1) * flops(computations[body])
        return total

    return flops(computations["ENTRY"])


def check(claim: str, holds: bool) -> bool:
    print(f"    {'ok' if holds else 'FAILED'}: {claim}", flush=True)
    return holds


def embedding_as_femr(device: str) -> float:
    """The bytes that a pack of the longest records needs, in a network of the released MOTOR's shape."""
    sizes = Sizes()
    settings = {
        "model.width": sizes.hidden_size,
        "model.mlp_width": sizes.intermediate_size,
        "model.heads": sizes.n_heads,
        "model.layers": sizes.n_layers,
        "model.window": sizes.attention_width + 1,
    }
    config = load_config("paper", AS_FEMR | settings)
    nothing = np.zeros((sizes.vocab_size, 0))
    composition = TokenComposition(nothing, nothing, nothing, has_sets=True)
    encoder = nnx.eval_shape(lambda: Encoder(config.model, composition, False, nnx.Rngs(0)))
    graph, state = nnx.split(encoder)
    pack = random_pack(config, 2 * sizes.n_layers * sizes.attention_width + 2)
    members = np.zeros(2**18, np.int32)
    arguments = state, pack.tokens._replace(set_row=members, set_position=members), pack.rows
    there = SingleDeviceSharding(absent_devices(CARDS[device], 1)[0])
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=there), arguments
    )
    embed = jax.jit(
        exactly(lambda state, tokens, rows: nnx.merge(graph, state)(tokens, rows, Compute("gpu")))
    )
    memory: Any = embed.lower(*shapes).compile().memory_analysis()
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes


def float_atomics(config: Config, device: str) -> int:
    """In the PTX of the step."""
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict(
            os.environ,
            XLA_FLAGS=f"--xla_dump_to={folder} --xla_dump_hlo_module_re=jit__step --xla_dump_emitter_re=ptx",
        ):
            compile_for(for_typical_data(config), device, 1)
        programs = [file.read_text("utf-8") for file in Path(folder).glob("*.ptx")]
    assert programs, "the compiler wrote no PTX"
    return sum(len(FLOAT_ATOMIC.findall(program)) for program in programs)


def atomics_in_a_scatter() -> int:
    """To show that they would be found."""
    there = SingleDeviceSharding(absent_devices(CARDS["h100"], 1)[0])
    shapes = [
        jax.ShapeDtypeStruct(*kind, sharding=there) for kind in [((512, 8), "float32"), ((512,), "int32")]
    ]
    with tempfile.TemporaryDirectory() as folder:
        jax.jit(scattered_sums, static_argnums=2).lower(*shapes, 16).compile(
            {"xla_dump_to": folder, "xla_dump_emitter_re": "ptx"}
        )
        return sum(len(FLOAT_ATOMIC.findall(file.read_text("utf-8"))) for file in Path(folder).glob("*.ptx"))


def atomics() -> list[bool]:
    results = [check("a plain scatter-add has atomics on floats", atomics_in_a_scatter() > 0)]
    every_head = {"train.more_objectives": ["next_code", "next_value"], "model.layers": 1}
    for preset, device, settings in [
        ("base", "h100", {}),
        ("base", "v100", every_head),
        ("paper", "a100", {}),
    ]:
        found = float_atomics(load_config(preset, settings), device)
        results.append(
            check(f"{preset} on {device} {settings or ''} has {found} atomics on floats", not found)
        )
    return results


def memory() -> list[bool]:
    one = step("v100")
    results = [check("at most 10 GB", one["total_bytes"] <= 10e9)]

    eight = step("v100", 8)
    ratio = cublas_flops(eight["program"]) / cublas_flops(one["program"])
    results.append(check(f"each device does {ratio:.3f} times one pack's matmul FLOPs", ratio <= 1.1))
    moved = eight["collective_bytes"]
    only_gradients = list(moved) == ["all-reduce"] and moved["all-reduce"] < 4 * eight["parameters"] + 100
    results.append(check(f"only gradients and a few scalars cross devices: {moved}", only_gradients))

    accumulated = step("v100", packs_per_step=8)
    results.append(check("at most 10 GB with accumulation", accumulated["total_bytes"] <= 10e9))
    least = step("v100", 8, rematerialise=True, shard_parameters=True)
    results.append(check("the two settings save memory", least["total_bytes"] < eight["total_bytes"]))
    return results


def pallas() -> list[bool]:
    results = []
    for device in ("a100", "h100", "tpu-v5e"):
        calls = len(PALLAS_CALL.findall(step(device, 4)["program"]))
        results.append(
            check(f"{calls} Pallas calls: the likelihood, and three in each layer", calls == 1 + 3 * 12)
        )
    return results


def femr() -> list[bool]:
    needed = embedding_as_femr("a100")
    return [check(f"the released MOTOR's shape embeds in {needed / 1e9:.2f} GB on an A100", needed <= 4e9)]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (atomics, memory, femr, pallas)}
    results = [holds for name in sys.argv[1:] or parts for holds in parts[name]()]
    sys.exit(not all(results))
