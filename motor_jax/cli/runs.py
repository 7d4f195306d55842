"""The commands that pretrain, or that time and plan pretraining."""

from pathlib import Path
from typing import Annotated

import typer

import motor_jax
from motor_jax.cli.figures import show_figures
from motor_jax.cli.options import (
    Coordinator,
    Distributed,
    Json,
    Overwrite,
    Preset,
    Processes,
    ProcessId,
    Settings,
    Start,
    Subjects,
    argument,
    overrides,
)
from motor_jax.cli.process import (
    hide_background_tracebacks,
    join_cluster,
    reuse_freed_memory,
    touch_no_device,
)
from motor_jax.cli.progress import TrainingBar


def demo(
    out: Annotated[Path, argument("OUT", "The folder to write.")],
    subjects: Subjects = 20_000,
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the whole job on simulated records."""
    reuse_freed_memory()
    with TrainingBar() as bar:
        motor_jax.demo(
            out,
            subjects=subjects,
            config=config,
            overrides=overrides(settings),
            overwrite=overwrite,
            on_step=bar,
        )


def pretrain(
    corpus: Annotated[Path, argument("CORPUS", "A folder that `motor prepare` wrote.")],
    run: Annotated[Path, argument("RUN", "The folder to write, or to resume.")],
    start: Start = None,
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Write a trace of five steps to RUN/profile.")
    ] = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Pretrain on a corpus. Run it again to resume.

    Settings default to the corpus's.
    """
    reuse_freed_memory()
    hide_background_tracebacks()
    join_cluster(distributed, coordinator, processes, process_id)
    with TrainingBar() as bar:
        motor_jax.pretrain(
            corpus,
            run,
            start=start,
            config=config,
            overrides=overrides(settings),
            overwrite=overwrite,
            profile=profile,
            on_step=bar,
        )


def bench(
    part: Annotated[str, argument("PART", "likelihood, attention, step or loader.")],
    config: Preset = None,
    settings: Settings = None,
    target_share: Annotated[float, typer.Option(help="The share of tokens that have targets.")] = 1.0,
    as_json: Json = False,
) -> None:
    """Time a part beside its plain twin and bare matmuls."""
    reuse_freed_memory()
    show_figures(
        motor_jax.bench(part, config=config, overrides=overrides(settings), target_share=target_share),
        as_json,
    )


def plan(
    device: Annotated[str, typer.Option(metavar="v100|a100|h100|tpu-v5e", help="It need not be there.")],
    devices: Annotated[int, typer.Option(help="How many of them.")] = 1,
    config: Preset = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Give a run's memory and hours before it starts.

    Settings default to the paper's.
    """
    touch_no_device()
    show_figures(
        motor_jax.plan(device, devices=devices, config=config, overrides=overrides(settings)), as_json
    )
