"""Memory and hours for a pretraining run, before anyone books a cluster."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.origin import Origin
from motor_jax.config.schema import Config, Overrides
from motor_jax.config.sizes import for_devices, for_typical_data
from motor_jax.corpus.folder import Corpus
from motor_jax.io.outputs import PathLike
from motor_jax.kernels.compute import candidate_compute
from motor_jax.messages import MotorError, log
from motor_jax.performance.cards import CARDS, Card
from motor_jax.pretraining.settings import run_settings

ASSUMED_UTILISATION = 0.35
_USABLE_MEMORY = 0.75  # what JAX takes of a GPU by default
_MOST_DEVICES = 256
_TRAIN_SHARE = 0.7
_PAPER_SUBJECTS = 2_700_000
_PAPER_EVENTS = 2_400_000_000

# The compile needs no device, and touches none. Without the last three, the TPU library would ask a
# cloud metadata server where it is.
_NO_HARDWARE = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


@public
def plan(
    device: str,
    *,
    devices: int = 1,
    corpus: PathLike | None = None,
    subjects: int | None = None,
    events: int | None = None,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """Compiles the step for accelerators that need not be there, and estimates the run's length.

    Give a corpus, or else the size of your data. With neither, it plans for data of the size of the paper's.

    Parameters
    ----------
    device
        Such as `a100`.
    devices
        How many.
    corpus
        The folder that `prepare` wrote.
    subjects
        How many the data has, in all splits.
    events
        How many they have in all.
    config
        A preset's name, or a YAML file of settings. By default the corpus's, or else `paper`.
    overrides
        Single settings, such as `{"train.steps": 500}`.

    Returns
    -------
    dict
        The memory on each device, the FLOPs, the hours, and the `assumption` behind them.

    Examples
    --------
    >>> motor_jax.plan("h100", devices=8, subjects=3_000_000, events=2_000_000_000, config="base")["hours"]
    """
    if device not in CARDS:
        raise MotorError(f"There is no device {device!r}. Choose one of {', '.join(CARDS)}.")
    card = CARDS[device]
    if not 1 <= devices <= _MOST_DEVICES:
        raise MotorError(f"--devices must be from 1 to {_MOST_DEVICES}.")
    if corpus is None:
        settings, tokens, assumed = _for_numbers(subjects, events, devices, config, overrides or {})
    elif subjects is None and events is None:
        settings, tokens, assumed = _for_corpus(corpus, devices, config, overrides or {})
    else:
        raise MotorError("Give either --corpus, or --subjects and --events.")
    train = settings.train
    if train.packs_per_step % devices:
        raise MotorError(
            f"train.packs_per_step is {train.packs_per_step}, which {devices} devices cannot share equally. "
            f"Add --set train.packs_per_step={devices}."
        )
    compute = candidate_compute(train, card.device)
    on_cpu = not _has_compiler(card)
    if on_cpu:
        log.warning(
            f"The compiler for {device} is not installed, so memory is from a compile for the CPU, and is only "
            "a rough guide. Install motor-jax with its `plan` extra for the real figure."
        )
    figures = compile_for(settings, device, devices, on_cpu, corpus)
    del figures["program"]
    assert card.device.peak_flops is not None
    speed = devices * card.device.peak_flops * ASSUMED_UTILISATION
    return {
        "device": card.device.name,
        "devices": devices,
        "compute": str(compute),
        "compiled_for": "cpu" if on_cpu else device,
        **figures,
        "device_bytes": card.memory_bytes,
        "fits": figures["total_bytes"] <= _USABLE_MEMORY * card.memory_bytes,
        "packs_per_step": train.packs_per_step,
        "steps": train.steps,
        "tokens": train.steps * train.packs_per_step * train.pack_tokens,
        "epochs": train.steps * train.packs_per_step * train.pack_tokens / tokens,
        "hours": train.steps * train.packs_per_step * figures["flops_per_pack"] / speed / 3_600,
        "assumption": f"{ASSUMED_UTILISATION:.0%} of the peak 16-bit speed, not measured; {assumed}",
    }


def _for_numbers(
    subjects: int | None, events: int | None, devices: int, config: PathLike | None, overrides: Overrides
) -> tuple[Config, int, str]:
    """The settings, the tokens to train on, and what those assume."""
    is_default = subjects is None and events is None
    if is_default:
        subjects, events = _PAPER_SUBJECTS, _PAPER_EVENTS
    if subjects is None or events is None or not 2 <= subjects <= events:
        raise MotorError(
            "--subjects and --events go together: give at least 2 subjects, and no fewer events."
        )
    settings = load_config(config, overrides, load_config("paper"))
    if "train.packs_per_step" not in Origin().then(config, overrides, settings).changes:
        settings = for_devices(settings, devices)
    trained, each = round(_TRAIN_SHARE * subjects), round(events / subjects)
    size = f"{subjects:,} subjects with {events:,} events" + is_default * ", as in the paper"
    assumed = f"{size}; {_TRAIN_SHARE:.0%} of them are trained on; each event is a token, and has targets"
    return for_typical_data(settings, trained, each), trained * each, assumed


def _for_corpus(
    corpus: PathLike, devices: int, config: PathLike | None, overrides: Overrides
) -> tuple[Config, int, str]:
    source = Corpus.open(corpus)
    settings, _ = run_settings(source, Path(corpus), None, None, config, overrides, devices)
    tokens = len(source.train.tokens.items)
    return settings, tokens, f"the corpus's {len(source.train):,} training subjects, with {tokens:,} tokens"


def _has_compiler(card: Card) -> bool:
    if card.device.platform == "tpu":
        return find_spec("libtpu") is not None
    has_12, has_13 = (find_spec(f"jax_cuda{version}_plugin") is not None for version in (12, 13))
    return has_12 or (has_13 and card.device.compute_capability >= 7.5)  # CUDA 13 has dropped the V100


def compile_for(
    config: Config, device: str, devices: int, on_cpu: bool = False, corpus: PathLike | None = None
) -> dict[str, Any]:
    """The figures and text of the compiled step, from a fresh process."""
    request = {"config": config.as_json(), "device": device, "devices": devices, "on_cpu": on_cpu}
    request["corpus"] = corpus and str(corpus)
    done = subprocess.run(
        [sys.executable, "-m", "motor_jax.performance.absent_devices"],
        input=json.dumps(request),
        env=os.environ | _NO_HARDWARE,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        errors = (
            [line for line in done.stderr.splitlines() if "Error: " in line]
            or done.stderr.splitlines()
            or ["killed"]
        )
        raise MotorError(
            f"The step does not compile for {device} ({errors[-1][:300]}). If it is out of memory, try "
            "train.rematerialise=true or a lower train.pack_tokens; else train.likelihood=xla and train.attention=xla."
        )
    return json.loads(done.stdout.splitlines()[-1])
