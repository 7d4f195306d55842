"""The commands that rerun the two papers' studies."""

from pathlib import Path
from typing import Annotated

import typer

import motor_jax
from motor_jax.cli.options import Data, Preset, Settings, argument, names, overrides
from motor_jax.cli.process import reuse_freed_memory
from motor_jax.cli.progress import TrainingBar
from motor_jax.cli.reports import Bootstraps
from motor_jax.messages import MotorError

_Out = Annotated[
    Path, argument("OUT", "The folder to write. OUT/results can be shared, and OUT/work is patient data.")
]


def paper(
    data: Data,
    out: _Out,
    studies: Annotated[
        str | None, typer.Option(metavar="A,B", help="By default all. The manual lists them.")
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE", help="A task, or labels in Parquet. By default the paper's six. Repeatable."
        ),
    ] = None,
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="By default all that suit the labels.")
    ] = None,
    split: Annotated[
        str, typer.Option(metavar="held_out|tuning", help="Whose labels to score.")
    ] = "held_out",
    bootstraps: Bootstraps = 1_000,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="Where out_of_time cuts.")] = None,
    other_site: Annotated[Path | None, typer.Option(metavar="DATA", help="For other_site.")] = None,
    code_map: Annotated[
        Path | None,
        typer.Option("--map", metavar="MAP.csv", help="Of that site's codes. By default one is proposed."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="A few points of each study, to check that it runs.")
    ] = False,
    config: Preset = None,
    settings: Settings = None,
) -> None:
    """Rerun the MOTOR paper's studies on any MEDS folder. Run it again to resume."""
    reuse_freed_memory()
    motor_jax.study_paper(
        data,
        out,
        studies=names(studies),
        tasks=task or (),
        methods=names(methods),
        split=split,
        bootstraps=bootstraps,
        until=until,
        other_site=other_site,
        code_map=code_map,
        quick=quick,
        config=config,
        overrides=overrides(settings),
    )


def transfer(
    out: _Out,
    notes: Annotated[list[str], typer.Option(metavar="SITE=FILE", help="A site's notes. Repeatable.")],
    labels: Annotated[
        list[str], typer.Option(metavar="SITE=FILE", help="A task of that site's. Repeatable.")
    ],
    start: Annotated[
        str | None, typer.Option(metavar="FOLDER|OWNER/NAME", help="By default BiomedBERT.")
    ] = None,
    bootstraps: Bootstraps = 1_000,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML file of settings.")] = None,
) -> None:
    """Pretrain BERT on each site's notes, and fit each BERT to every task. Run it again to resume."""
    sites = {site: [file] for site, _, file in (text.partition("=") for text in notes) if file}
    if len(sites) < len(notes):
        raise MotorError("Give each site's notes once, as in --notes ours=notes.parquet.")
    for text in labels:
        site, _, file = text.partition("=")
        if site not in sites:
            raise MotorError(
                f"--labels {text}: must start with one of the sites, as in {next(iter(sites))}=codes.csv."
            )
        sites[site].append(file)
    reuse_freed_memory()
    with TrainingBar() as bar:
        motor_jax.study_transfer(sites, out, start=start, bootstraps=bootstraps, config=config, on_step=bar)
