"""Which kernels a run trains with: tried on every host, agreed among them, and kept for a resume."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax

from motor_jax.config.schema import TrainConfig
from motor_jax.io.outputs import new_file
from motor_jax.kernels.check import Part, Shape, check, pallas_forms, with_pallas
from motor_jax.kernels.compute import CUDNN, Compute, Device, candidate_compute, xla_compute
from motor_jax.messages import MotorError, log, reading
from motor_jax.objectives.time_to_event import PLAIN
from motor_jax.training.mesh import as_on_first_process, true_on_all_processes

_FILE = "kernels.json"


@dataclass(frozen=True)
class KernelChoice:
    compute: Compute
    machine: str  # what the choice holds for
    # For each: the `setting`, whether it took `pallas`, the `reason`, and for a GPU's attention its `form`.
    parts: dict[str, dict[str, Any]]

    @classmethod
    def make(
        cls,
        config: TrainConfig,
        device: Device,
        shape: Shape,
        parts: Sequence[Part] = ("likelihood", "attention"),
        resumed: Path | None = None,
    ) -> Self:
        """Every process of a cluster must call this."""
        xla = xla_compute(config, device)
        candidate = candidate_compute(config, device)
        machine = f"{device.name}, {xla.dtype}, JAX {jax.__version__}"
        earlier = {} if resumed is None else _read(resumed).get(machine, {})
        compute = xla
        chosen: dict[str, dict[str, Any]] = {}
        for part in parts:
            setting = getattr(config, part)
            form = xla.gpu_attention
            if not getattr(candidate, f"pallas_{part}"):
                pallas = False
                reason = "was not asked for" if setting != "auto" else f"cannot run on {device.name}"
            else:
                if earlier.get(part, {}).get("setting") == setting:
                    pallas = earlier[part]["pallas"]
                    reason = earlier[part]["reason"]
                    form = earlier[part].get("form", form)
                else:
                    pallas, form, reason = _try_pallas(part, xla, shape, must_be_faster=setting == "auto")
                if not true_on_all_processes(pallas) and pallas:
                    pallas = False
                    reason = "failed its check on another host"
                if setting == "pallas" and not pallas:
                    raise MotorError(f"The Pallas {part} {reason}. Set train.{part}=auto to use XLA instead.")
                log.info(f"The Pallas {part} {reason}, so {'it' if pallas else 'XLA'} is used.")
            compute = with_pallas(compute, part, pallas)
            chosen[part] = {"setting": setting, "pallas": pallas, "reason": reason}
            if part == "attention" and pallas and device.platform == "gpu":
                compute = replace(compute, gpu_attention=form)
                chosen[part]["form"] = form
        return cls(compute, machine, chosen)

    def record(self, run: Path) -> None:
        if jax.process_index() == 0 and (earlier := _read(run)).get(self.machine) != self.parts:
            with new_file(run / _FILE, overwrite=True) as scratch:
                scratch.write_text(json.dumps(earlier | {self.machine: self.parts}, indent=2) + "\n", "utf-8")


def _try_pallas(part: Part, xla: Compute, shape: Shape, must_be_faster: bool) -> tuple[bool, str, str]:
    """Whether to take the kernel, in which form, and why. A CPU only interprets it, too slowly for the real shape."""
    forms = [form for form in pallas_forms(xla, part) if must_be_faster or form.gpu_attention != CUDNN]
    raced_on = shape if must_be_faster or xla.platform != "cpu" else None
    verdicts = [check(part, form, PLAIN, raced_on) for form in forms]
    fastest = min(
        range(len(forms)), key=lambda index: (bool(verdicts[index].problem), verdicts[index].seconds or 0)
    )
    fastest = as_on_first_process(fastest)  # all hosts must run one program
    form = forms[fastest].gpu_attention
    verdict = verdicts[fastest]
    if verdict.problem:
        return False, form, verdict.problem
    if verdict.seconds is None or verdict.xla_seconds is None:
        return True, form, "agrees with its plain twin"
    speed = verdict.xla_seconds / verdict.seconds
    reason = f"agrees with its plain twin and has {speed:.2f} times XLA's speed"
    if len(forms) > 1:
        reason += f" as {form}, the fastest of {len(forms)} forms"
    return speed > 1 or not must_be_faster, form, reason


def _read(run: Path) -> dict[str, Any]:
    if not (run / _FILE).exists():
        return {}
    with reading(run / _FILE, "Delete it, and the kernels are checked anew."):
        return dict(json.loads((run / _FILE).read_text("utf-8")))
