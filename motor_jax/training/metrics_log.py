"""What a run reports as it goes: `metrics.jsonl`, and TensorBoard's files on request."""

import json
import math
import time
from pathlib import Path
from typing import Any

from motor_jax.messages import MotorError

METRICS_FILE = "metrics.jsonl"


class MetricsLog:
    """One line per step, with its Unix `time`. Lines after `resumed_step` are of lost steps, and are removed."""

    def __init__(self, run: Path, resumed_step: int, tensorboard: bool) -> None:
        self._path = run / METRICS_FILE
        self._board = _tensorboard(run, resumed_step) if tensorboard else None
        with self._path.open("a+b") as file:
            file.seek(0)
            kept = 0
            for line in file:
                if not _is_whole_and_by(line, resumed_step):
                    break
                kept += len(line)
            file.truncate(kept)

    def write(self, record: dict[str, Any]) -> None:
        numbers = {name: value if math.isfinite(value) else None for name, value in record.items()}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(numbers | {"time": round(time.time(), 3)}) + "\n")
        if self._board is not None:
            for name in record.keys() - {"step"}:
                self._board.add_scalar(name, record[name], record["step"])

    def close(self) -> None:
        if self._board is not None:
            self._board.close()


def _is_whole_and_by(line: bytes, step: int) -> bool:
    try:
        return line.endswith(b"\n") and step > 0 and json.loads(line)["step"] <= step
    except ValueError:  # cut short by a kill or a full disk
        return False


def require_tensorboard() -> Any:
    try:
        import tensorboardX
    except ImportError as error:
        raise MotorError(
            "train.tensorboard needs the package tensorboardX: install motor-jax with its `tensorboard` extra."
        ) from error
    return tensorboardX


def _tensorboard(run: Path, resumed_step: int) -> Any:
    return require_tensorboard().SummaryWriter(str(run / "tensorboard"), purge_step=resumed_step + 1)
