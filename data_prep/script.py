"""The command line that every script here has."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from motor_jax.messages import MotorError


def main(convert: Callable[[Path, Path, bool], None], description: str) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--overwrite", action="store_true")
    options = parser.parse_args()
    try:
        convert(options.source, options.data, options.overwrite)
    except MotorError as error:
        sys.exit(f"error: {error}")
