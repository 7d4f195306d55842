"""Compiling the step for accelerators that are not there.

This runs as a process of its own, as JAX picks its back ends once, on import: a request comes as JSON on
standard input, and the answer leaves as the last line of standard output.
"""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import NamedSharding, PartitionSpec

from motor_jax.config.schema import Config, stored_config
from motor_jax.kernels.compute import Compute, candidate_compute
from motor_jax.objectives.network import pack_work
from motor_jax.performance.cards import CARDS, Card, xla_description
from motor_jax.performance.synthetic import random_pack, trainer_for
from motor_jax.training.mesh import AXIS, data_mesh

_TPU_SLICES = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_COLLECTIVE = re.compile(
    r"= (.*?) (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)
_BITS = re.compile(r"\b[a-z]+(\d+)\[([\d,]*)\]")


def compile_step(config: Config, card: Card, devices: int, on_cpu: bool) -> dict[str, Any]:
    """What the compiler says of one step, per device. `on_cpu` compiles for CPUs in their place."""
    compute = candidate_compute(config.train, card.device)
    if on_cpu:
        jax.config.update("jax_num_cpu_devices", devices)
        compute = Compute(dtype=compute.dtype, rematerialise=compute.rematerialise)
    mesh = data_mesh(config.train.packs_per_step, jax.devices() if on_cpu else absent_devices(card, devices))
    trainer = trainer_for(config, compute, mesh)
    pack = random_pack(config, config.train.pack_tokens)

    def stacked(leaf: Any, size: int = config.train.packs_per_step) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(
            (size, *leaf.shape), leaf.dtype, sharding=NamedSharding(mesh, PartitionSpec(AXIS))
        )

    arguments = (
        trainer.abstract_state,
        jax.tree.map(stacked, pack),
        trainer.inputs_at(0),
        stacked(np.int32(0), mesh.size),
    )
    program: Any = trainer.jitted_step.lower(*arguments).compile()
    memory = program.memory_analysis()
    text = program.as_text()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    collectives: dict[str, int] = {}
    for result, name in _COLLECTIVE.findall(text):
        sizes = (
            int(bits) // 8 * math.prod(map(int, filter(None, shape.split(","))))
            for bits, shape in _BITS.findall(result)
        )
        collectives[name] = collectives.get(name, 0) + sum(sizes)
    return {
        "parameters": sum(math.prod(p.shape) for p in trainer.abstract_state.parameters.values()),
        "temporary_bytes": memory.temp_size_in_bytes,
        "total_bytes": held + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes,
        "flops_per_pack": float(pack_work(pack, config, config.corpus.pieces, config.corpus.tasks)["flops"]),
        "collective_bytes": collectives,
        "program": text,
    }


def absent_devices(card: Card, count: int) -> list[Any]:
    if card.device.platform == "tpu":
        shape = next(shape for chips, shape in _TPU_SLICES.items() if chips >= count)
        return topologies.get_topology_desc(f"v5e:{shape}", "tpu").devices[:count]
    description = xla_description(card)
    return topologies.get_topology_desc(
        "gpu", "cuda", target_config=description, topology=f"1x1x{count}"
    ).devices


if __name__ == "__main__":
    request = json.load(sys.stdin)
    settings = stored_config(request["config"], Path("the request"))
    print(json.dumps(compile_step(settings, CARDS[request["device"]], request["devices"], request["on_cpu"])))
