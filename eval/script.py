"""What the studies of one data set share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import motor_jax
from motor_jax.cli.process import reuse_freed_memory
from motor_jax.cli.progress import show_messages


def pretrained(data: Path, folder: Path, config: str, withhold: Sequence[str] = ()) -> Path:
    """The run in `folder`, made or finished if need be."""
    if not (folder / "corpus").exists():
        motor_jax.prepare(data, folder / "corpus", withhold=withhold, config=config)
    motor_jax.pretrain(folder / "corpus", folder / "run")
    return folder / "run"


def main(study: Callable[..., None], description: str, config: str) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--config", default=config)
    parser.add_argument("--split", default="held_out", help="tuning, while settings are still being chosen")
    show_messages()
    reuse_freed_memory()
    study(**vars(parser.parse_args()))
