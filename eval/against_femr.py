"""Tokens a second in pretraining, beside FEMR's on the same packs. Run it on an idle machine.

    python -m eval.against_femr CORPUS SCRATCH [--set model.width=256 ...]

It installs FEMR and PyTorch in SCRATCH/femr, unless they are there. Where pip would take a GPU build of PyTorch, first
point it at a CPU one, as with PIP_EXTRA_INDEX_URL. The two take turns, each in its own process.
"""

import argparse
import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from motor_jax.cli import options as cli_options
from motor_jax.corpus.folder import Corpus
from motor_jax.kernels.compute import device_of, xla_compute
from motor_jax.kernels.targets import MINUTES_PER_DAY, NO_OCCURRENCE, next_occurrence, signed_delay
from motor_jax.model.inputs import Pack
from motor_jax.model.tokens import START_TOKEN, TokenComposition
from motor_jax.objectives.network import pretraining_loss
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.pretraining.loader import packs_of
from motor_jax.pretraining.settings import run_settings
from motor_jax.runs.run import new_model
from motor_jax.training.mesh import data_mesh, place_batch, place_request
from motor_jax.training.step import Trainer

PACKS = 4
ROUNDS = 5
# FEMR's own pins would replace PyTorch with a GPU build.
INSTALLS = [
    ["torch==2.13.0"],
    ["--no-deps", "femr==0.2.4", "xformers==0.0.29.post3", "torch_hawk"],
    ["transformers<5", "datasets", "meds==0.3.3", "meds_reader", "polars", "msgpack", "scipy", "einops"],
]


def femr_python(folder: Path) -> Path:
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in INSTALLS:
            subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def for_femr(pack: Pack, composition: TokenComposition, tasks: int) -> dict[str, Any]:
    """The pack without its padding, which PyTorch has no need of."""
    tokens = pack.tokens.token >= START_TOKEN
    targets = pack.targets
    rows = targets.follow_up_minutes > 0
    listed = np.full((len(rows) + 1, tasks), NO_OCCURRENCE)
    np.minimum.at(listed, (targets.occurrence_row, targets.occurrence_task), targets.occurrence_minute)
    following = next_occurrence(
        jnp.asarray(listed[:-1]), targets.ends_segment, jnp.full(tasks, NO_OCCURRENCE)
    )
    delay = np.asarray(signed_delay(following, targets.minute, targets.follow_up_minutes))
    return {
        "parts": composition.rows[pack.tokens.token[tokens]],
        "weights": composition.weights[pack.tokens.token[tokens]],
        "segment": pack.tokens.segment[tokens],
        "age_days": pack.tokens.age_days[tokens],
        "position": pack.rows.position[rows],
        "follow_up_days": targets.follow_up_minutes[rows] / MINUTES_PER_DAY,
        "delay_days": np.maximum(delay[rows], 0) / MINUTES_PER_DAY,
    }


def main(corpus: Path, scratch: Path, overrides: dict[str, Any]) -> None:
    python = femr_python(scratch / "femr")
    source = Corpus.open(corpus)
    catalogue = source.catalogue
    tasks = len(catalogue.tasks)
    settings, _ = run_settings(source, corpus, None, None, None, overrides | {"train.packs_per_step": 1})
    stream = packs_of(source.train, catalogue, settings, 0).stream()
    packs = [stream[index] for index in range(PACKS)]
    composition = catalogue.vocabulary.composition(settings.model)
    theirs = [for_femr(pack, composition, tasks) for pack in packs]
    files = [scratch / f"{index}.npz" for index in range(PACKS)]
    for file, arrays in zip(files, theirs, strict=True):
        np.savez(file, **arrays)
    shape = settings.as_json()["model"] | {
        "vocabulary": len(composition.rows),
        "rates": np.exp(catalogue.log_rates.mean(axis=0)).tolist(),
        "piece_starts_days": catalogue.piece_starts_days.tolist(),
    }
    (scratch / "shape.json").write_text(json.dumps(shape), "utf-8")

    mesh = data_mesh(1, jax.devices()[:1])
    compute = xla_compute(settings.train, device_of(jax.devices()[0]))
    criterion = pretraining_loss(settings, catalogue.piece_starts_minutes, tasks, compute)
    trainer = Trainer(partial(new_model, settings, catalogue), criterion, settings.train, mesh)
    state = trainer.first_state()
    batches = [place_batch(mesh, 1, [pack].__getitem__) for pack in packs]
    command = [python, Path(__file__).with_name("femr_step.py"), scratch / "shape.json", *files]
    rounds = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as femr:
        assert femr.stdout is not None
        for _ in range(1 + ROUNDS):  # the first compiles, and is left out
            print(file=femr.stdin, flush=True)
            femr_step, femr_targets = json.loads(femr.stdout.readline())
            started = time.perf_counter()
            for number, batch in enumerate(batches):
                state, _ = jax.block_until_ready(trainer.step(state, batch, number, place_request(mesh)))
            rounds.append([time.perf_counter() - started, femr_step, femr_step + femr_targets])
    ours, step, whole = sum(len(batch["segment"]) for batch in theirs) / np.median(rounds[1:], axis=0)
    print(
        f"Tokens a second: ours {ours:,.0f}. FEMR's step {step:,.0f} ({ours / step:.2f} times), "
        f"and with making its dense targets {whole:,.0f} ({ours / whole:.2f} times)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    reuse_freed_memory()
    main(options.corpus, options.scratch, cli_options.overrides(options.set))
