"""The commands. Each parses its arguments and calls one public function."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import motor_jax
from motor_jax.cli.figures import show_figures
from motor_jax.cli.options import Data, Labels, Overwrite, Preset, Settings, argument, days, overrides
from motor_jax.cli.process import (
    hide_background_tracebacks,
    join_cluster,
    keep_compiled_programs,
    reuse_freed_memory,
    tidy_up_on_sigterm,
    touch_no_device,
)
from motor_jax.cli.progress import TrainingBar, show_messages
from motor_jax.messages import MotorError, SaveFailed, Stopped

app = typer.Typer(
    help="Pretrain MOTOR, a time-to-event foundation model, on health records, and adapt it to new outcomes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, which can hold patient data
)

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Subjects = Annotated[int, typer.Option(help="How many subjects to simulate.")]


@app.command()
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


@app.command()
def simulate(
    data: Annotated[Path, argument("DATA", "The MEDS folder to write.")],
    subjects: Subjects = 20_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same records.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write simulated records, with their true hazards."""
    motor_jax.simulate(data, subjects=subjects, seed=seed, overwrite=overwrite)


@app.command()
def prepare(
    data: Data,
    corpus: Annotated[Path, argument("CORPUS", "The folder to write.")],
    withhold: Annotated[
        list[str] | None, typer.Option(metavar="CODE_PATTERN", help="Never predict these codes. Repeatable.")
    ] = None,
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn records into a corpus to pretrain on."""
    motor_jax.prepare(
        data,
        corpus,
        withhold=withhold or (),
        config=config,
        overrides=overrides(settings),
        overwrite=overwrite,
    )


@app.command()
def pretrain(
    corpus: Annotated[Path, argument("CORPUS", "A folder that `motor prepare` wrote.")],
    run: Annotated[Path, argument("RUN", "The folder to write, or to resume.")],
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Write a trace of five steps to RUN/profile.")
    ] = False,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the other hosts of a Slurm job or TPU slice.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="On any other cluster: where process 0 listens.")
    ] = None,
    processes: Annotated[int | None, typer.Option(help="With --coordinator: how many there are.")] = None,
    process_id: Annotated[int | None, typer.Option(help="With --coordinator: which this is, from 0.")] = None,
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
            config=config,
            overrides=overrides(settings),
            overwrite=overwrite,
            profile=profile,
            on_step=bar,
        )


@app.command()
def label(
    data: Data,
    labels: Annotated[Path, argument("LABELS", "The Parquet or CSV file to write.")],
    task: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="celiac_disease, heart_attack, lupus, nafld, pancreatic_cancer, stroke, or a YAML file.",
        ),
    ] = None,
    code: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE_PATTERN", help="The outcome, such as 'ICD10CM/I21*'. Repeatable."),
    ] = None,
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Label the time to an outcome's first occurrence."""
    motor_jax.label(
        data,
        labels,
        task=task,
        codes=code or (),
        config=config,
        overrides=overrides(settings),
        overwrite=overwrite,
    )


@app.command()
def fit(
    method: Annotated[str, argument("METHOD", "probe or cox.")],
    data: Data,
    labels: Labels,
    model: Annotated[Path, argument("MODEL", "The folder to write.")],
    run: Annotated[
        Path | None, typer.Option("--run", metavar="RUN", help="The pretrained run, for a probe.")
    ] = None,
    config: Preset = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a model of one outcome."""
    motor_jax.fit(
        method,
        data,
        labels,
        model,
        run=run,
        config=config,
        overrides=overrides(settings),
        overwrite=overwrite,
    )


@app.command()
def predict(
    model: Annotated[Path, argument("MODEL", "A folder that `motor fit` wrote.")],
    data: Data,
    labels: Labels,
    predictions: Annotated[
        Path, argument("PREDICTIONS", "The Parquet file to write, or CSV for the risks alone.")
    ],
    split: Annotated[
        str | None,
        typer.Option(
            metavar="held_out|tuning|train|all", help="By default held_out, or all if LABELS has no outcomes."
        ),
    ] = None,
    horizons: Annotated[
        str | None, typer.Option(metavar="DAYS,DAYS", help="Add the risk by each of these days.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict a hazard curve for each label."""
    motor_jax.predict(
        model, data, labels, predictions, split=split, horizons=days(horizons), overwrite=overwrite
    )


@app.command()
def embed(
    run: Annotated[Path, argument("RUN", "A folder that `motor pretrain` wrote.")],
    data: Data,
    labels: Labels,
    embeddings: Annotated[Path, argument("EMBEDDINGS", "The Parquet file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write the model's state at each prediction time."""
    motor_jax.embed(run, data, labels, embeddings, overwrite=overwrite)


@app.command()
def evaluate(
    labels: Labels,
    predictions: Annotated[list[Path], argument("PREDICTIONS...", "One file per method, named after it.")],
    out: Annotated[Path, typer.Option(metavar="REPORT", help="The folder to write.")],
    bootstraps: Annotated[int, typer.Option(help="Resamples for the intervals.")] = 1_000,
    reference: Annotated[
        str | None,
        typer.Option(metavar="METHOD", help="What to take differences from. By default the first."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score predictions, and write a report."""
    motor_jax.evaluate(
        labels, predictions, out, bootstraps=bootstraps, reference=reference, overwrite=overwrite
    )
    typer.echo(f"\nReport: {out.resolve() / 'report.html'}")


@app.command()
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


@app.command()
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


def main(arguments: list[str] | None = None) -> None:
    show_messages()
    keep_compiled_programs()
    tidy_up_on_sigterm()
    try:
        app(arguments, prog_name="motor")
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(os.EX_TEMPFAIL)
    except SaveFailed as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # an orderly exit would race the abandoned writers, and wait for a cluster's other hosts
    except MotorError as error:
        sys.exit(f"error: {error}")
    except OSError as error:  # no space, no permission
        sys.exit(f"error: {error}. Put that right, and run the command again.")
