"""The part of `doctor` that runs on this host's devices."""

import math
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

import jax

from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config
from motor_jax.config.sizes import for_typical_data
from motor_jax.kernels.check import Part, Shape, check, pallas_forms
from motor_jax.kernels.compute import device_of, xla_compute
from motor_jax.kernels.timing import bare_matmuls, median_seconds
from motor_jax.messages import quietly, show_progress
from motor_jax.objectives.time_to_event import PLAIN
from motor_jax.performance.random_corpus import random_packs
from motor_jax.performance.synthetic import trainer_for
from motor_jax.pretraining.kernel_choice import KernelChoice
from motor_jax.pretraining.loader import Loader, workers_for
from motor_jax.training.devices import require_accelerator
from motor_jax.training.loop import train
from motor_jax.training.manager import best_parameters
from motor_jax.training.mesh import data_mesh

_CPU_STEPS = 12
_ACCELERATOR_STEPS = 200  # more than the loader can build ahead
_PACKS = 16
_MOST_WAITING = 0.25
_KERNELS: list[tuple[Part, str]] = [
    ("likelihood", "xla"),
    ("likelihood", "pallas"),
    ("attention", "xla"),
    ("attention", "pallas"),
    ("next_code", "xla"),
]


def devices() -> list[dict[str, Any]]:
    require_accelerator()
    return [
        {
            "name": device.name,
            "count": count,
            "compute_capability": device.compute_capability or None,
            "peak_flops_per_second": device.peak_flops,
        }
        for device, count in Counter(map(device_of, jax.local_devices())).items()
    ]


def kernels() -> list[dict[str, Any]]:
    """Each kernel's error against its plain twin, and its time on one pack. A CPU only interprets Pallas."""
    config = _settings()
    device = device_of(jax.local_devices()[0])
    xla = xla_compute(config.train, device)
    cases = [
        (part, kernel, form)
        for part, kernel in _KERNELS
        for form in ([xla] if kernel == "xla" else pallas_forms(xla, part))
    ]
    rows = list[dict[str, Any]]()
    for part, kernel, compute in cases:
        show_progress("Checking kernels", len(rows), len(cases))
        has_forms = compute.pallas_attention and device.platform == "gpu"
        name = compute.gpu_attention.lower() if has_forms else kernel
        row: dict[str, Any] = {"part": part, "kernel": name, "error": None, "seconds": None}
        if kernel == "xla" or device.has_pallas:
            verdict = check(part, compute, PLAIN, _shape(config))
        elif device.platform == "cpu":
            verdict = check(part, compute, PLAIN)
        else:
            rows.append(row | {"problem": f"cannot run on {device.name}"})
            continue
        error = verdict.error if verdict.error is not None and math.isfinite(verdict.error) else None
        rows.append(row | {"error": error, "seconds": verdict.seconds, "problem": verdict.problem})
    show_progress("Checking kernels", len(rows), len(cases))
    return rows


def training() -> dict[str, Any]:
    """Trains on random records, through the real loader and loop, and reads the checkpoint back."""
    config = _settings()
    device = device_of(jax.local_devices()[0])
    mesh = data_mesh(config.train.packs_per_step, jax.local_devices()[: config.train.packs_per_step])
    steps = list[dict[str, Any]]()

    def on_step(record: dict[str, Any]) -> None:
        steps.append(record)
        show_progress("Training", len(steps), config.train.steps)

    show_progress("Training", 0, config.train.steps)
    with (
        quietly(),
        tempfile.TemporaryDirectory(prefix="motor-jax-") as folder,
        random_packs(config, _PACKS) as packs,
    ):
        workers = workers_for(mesh, mesh.size, packs)
        compute = KernelChoice.make(config.train, device, _shape(config)).compute
        trainer = trainer_for(config, compute, mesh)
        with closing(Loader(packs, mesh, mesh.size, workers)) as loader:
            train(trainer, loader, lambda _: steps[-1]["loss"], Path(folder), on_step=on_step)
        best_parameters(Path(folder), trainer.abstract_state.parameters)
    speed = median(step["flops_per_second"] for step in steps[1:]) / mesh.size
    later = steps[len(steps) // 2 :]  # the workers had a start while the step compiled
    seconds = sum(
        step["pack_fill"] * config.train.pack_tokens * mesh.size / step["tokens_per_second"] for step in later
    )
    model = config.model
    matmuls = bare_matmuls(config.train.pack_tokens, model.width, model.mlp_width, compute.dtype, speed / 20)
    return {
        "preset": _preset(),
        "compute": str(compute),
        "steps": len(steps),
        "skipped_steps": steps[-1]["skipped"],
        "first_loss": steps[0]["loss"],
        "last_loss": steps[-1]["loss"],
        "tokens_per_second": median(step["tokens_per_second"] for step in steps[1:]),
        "loader_workers": workers,
        "share_waiting_for_packs": sum(step["data_wait_seconds"] for step in later) / seconds,
        "share_of_matmul": speed * median_seconds({"matmul": matmuls}, 1)["matmul"] / matmuls.flops,
        "share_of_peak": device.peak_flops and speed / device.peak_flops,
    }


def problems(kernels: list[dict[str, Any]], training: dict[str, Any]) -> list[str]:
    found = [
        f"the XLA {row['part']} {row['problem']}"
        for row in kernels
        if row["kernel"] == "xla" and row["problem"]
    ]
    if not training["last_loss"] < training["first_loss"]:
        found.append("the loss did not fall in training")
    if (share := training["share_waiting_for_packs"]) > _MOST_WAITING:
        found.append(
            f"steps spend {share:.0%} of their time waiting for packs. Give the job three cores for each device"
        )
    return found


def _preset() -> str:
    return "small" if jax.default_backend() == "cpu" else "base"


def _settings() -> Config:
    steps, packs = (
        (_CPU_STEPS, 1) if jax.default_backend() == "cpu" else (_ACCELERATOR_STEPS, jax.local_device_count())
    )
    brief = {"train.steps": steps, "train.tune_every": steps, "train.packs_per_step": packs}
    return for_typical_data(load_config(_preset(), brief))


def _shape(config: Config) -> Shape:
    return Shape.of(config, config.corpus.pieces, config.corpus.tasks)
