"""Each part is a module whose `write` makes its tables. It runs in a process of its own."""

import importlib
from pathlib import Path

from motor_jax.cli.process import keep_compiled_programs
from motor_jax.cli.progress import show_messages
from motor_jax.parallel.memory import reuse_freed_memory

PARTS = ("scaling", "headline", "peers", "few_labels", "other_site", "claims")


def write(part: str, sources: Path, out: Path) -> None:
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    from eval.results.study import Study  # it imports JAX

    importlib.import_module(f"eval.results.{part}").write(Study(sources, out))
