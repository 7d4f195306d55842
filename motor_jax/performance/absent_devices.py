"""Compiling the step for accelerators that are not there.

This runs as a process of its own, as JAX picks its back ends once, on import: a request comes as JSON on
standard input, and the answer leaves as the last line of standard output.
"""

import json
import math
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from motor_jax.config.schema import Config, stored_config
from motor_jax.kernels.compute import Compute, candidate_compute
from motor_jax.model.inputs import Pack
from motor_jax.objectives.network import pack_work, pretraining_loss
from motor_jax.performance.cards import CARDS, Card, xla_description
from motor_jax.performance.synthetic import random_pack, trainer_for
from motor_jax.training.mesh import AXIS, data_mesh
from motor_jax.training.step import Trainer

_PACKS_MEASURED = 32
_TPU_SLICES = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_COLLECTIVE = re.compile(
    r"= (.*?) (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)
_BITS = re.compile(r"\b[a-z]+(\d+)\[([\d,]*)\]")


def compile_step(
    config: Config, card: Card, devices: int, on_cpu: bool, corpus: str | None
) -> dict[str, Any]:
    """What the compiler says of one step, per device. `on_cpu` compiles for CPUs in their place."""
    compute = candidate_compute(config.train, card.device)
    if on_cpu:
        jax.config.update("jax_num_cpu_devices", devices)
        compute = Compute(dtype=compute.dtype, rematerialise=compute.rematerialise)
    mesh = data_mesh(config.train.packs_per_step, jax.devices() if on_cpu else absent_devices(card, devices))
    trainer, pack, flops = (
        _on_corpus(corpus, config, compute, mesh) if corpus else _on_random(config, compute, mesh)
    )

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
        "flops_per_pack": flops,
        "collective_bytes": collectives,
        "program": text,
    }


def _on_random(config: Config, compute: Compute, mesh: Mesh) -> tuple[Trainer, Pack, float]:
    """A trainer, a pack, and the FLOPs of an average pack."""
    pack = random_pack(config, config.train.pack_tokens)
    flops = pack_work(pack, config, config.corpus.pieces, config.corpus.tasks)["flops"]
    return trainer_for(config, compute, mesh), pack, float(flops)


def _on_corpus(corpus: str, config: Config, compute: Compute, mesh: Mesh) -> tuple[Trainer, Pack, float]:
    from motor_jax.corpus.folder import Corpus  # the data libraries take seconds to import
    from motor_jax.pretraining.loader import packs_of
    from motor_jax.runs.run import new_model

    source = Corpus.open(corpus)
    catalogue = source.catalogue
    starts, tasks = catalogue.piece_starts_minutes, len(catalogue.tasks)
    stream = packs_of(source.train, catalogue, config, config.train.seed).stream()
    flops = [
        pack_work(stream[index], config, len(starts), tasks)["flops"] for index in range(_PACKS_MEASURED)
    ]
    loss = pretraining_loss(config, starts, tasks, compute)
    return (
        Trainer(partial(new_model, config, catalogue), loss, config.train, mesh),
        stream[0],
        float(np.mean(flops)),
    )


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
    card = CARDS[request["device"]]
    print(json.dumps(compile_step(settings, card, request["devices"], request["on_cpu"], request["corpus"])))
