"""Which checkpoints a run resumes from, writes and keeps."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax

from motor_jax.config.schema import TrainConfig
from motor_jax.io import migrations
from motor_jax.messages import MotorError, log
from motor_jax.training import checkpoints
from motor_jax.training.mesh import on_first_process
from motor_jax.training.step import Parameters, State, Trainer

_REMEDY = "The checkpoint is damaged: copy the run again, or start anew with --overwrite."
_LAYOUT = 2
_TRIAL_STEPS = 100
_TRIAL_SLACK = 0.02
_LATEST_KEPT = 2  # so that a damaged one costs only the steps since the other


@dataclass(frozen=True)
class Progress:
    """Everything about a run, apart from its arrays, that decides what it does next."""

    step: int = 0  # how many are done
    best_step: int = 0
    best_score: float | None = None
    scores_since_best: int = 0
    skipped: int = 0
    skipped_in_a_row: int = 0
    has_loss_scale: bool = False  # whether a step in float16 has found one

    def is_finished(self, config: TrainConfig) -> bool:
        return self.step >= config.steps or self.scores_since_best >= config.patience


def has_failed(best_score: float, trivial_loss: float | None, config: TrainConfig) -> bool:
    """Whether the best tuning loss is no better than that of the event rates alone.

    A trial of a few steps, to see that data goes through, cannot be expected to beat them. It has only to stay near.
    """
    if trivial_loss is None:
        return False
    slack = _TRIAL_SLACK * abs(trivial_loss) if config.steps <= _TRIAL_STEPS else 0
    return not best_score < trivial_loss + slack


def last_progress(run: Path) -> Progress | None:
    """As of the newest checkpoint to resume from that can be read. A copy of the best weights alone has none."""
    for step in checkpoints.saved_steps(run, "latest"):
        with suppress(MotorError):
            return _progress_at(run, step)[0]
    return None


def best_parameters(run: Path, shapes: Parameters) -> tuple[int, Parameters]:
    """The step with the best tuning loss, and its weights on this process's first device."""
    steps = checkpoints.saved_steps(run, "best")
    if not steps:
        raise MotorError(f"{run}: has no best checkpoint. Run `motor pretrain` again to train it further.")
    here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    placed = {name: jax.ShapeDtypeStruct(p.shape, p.dtype, sharding=here) for name, p in shapes.items()}
    remedy = "The checkpoint is damaged: copy the folder again from where it was made, or pretrain anew."
    return steps[0], checkpoints.restore(run, "best", steps[0], placed, remedy)[0]


class CheckpointManager:
    """Orbax's own has no step between writing and committing in which to add the checksums."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._saver = checkpoints.Saver(run)
        self._latest: list[Progress] = []
        self._best_step = 0

    def resume(self, trainer: Trainer) -> tuple[State, Progress]:
        """The newest checkpoint that is whole, and whose best is too. With none saved, the start."""
        damage: list[MotorError] = []
        for step in checkpoints.saved_steps(self._run, "latest"):
            try:
                state, progress = self._restore(trainer, step)
                break
            except MotorError as error:
                damage.append(error)
        else:
            if damage:
                raise damage[0]
            state = trainer.first_state()
            progress = Progress()
        if damage:
            log.warning(
                f"{self._run}: the latest checkpoint is damaged, so going back to step {progress.step:,}."
            )
        self._latest = [progress]
        self._best_step = progress.best_step
        older = [step for step in checkpoints.saved_steps(self._run, "latest") if step < progress.step]
        for step in older[: _LATEST_KEPT - 1]:
            self._latest.insert(0, Progress(step, best_step=self._best_at(step)))
        self.settle()
        return state, progress

    def save_best(self, state: State, progress: Progress) -> None:
        self.settle()
        self._saver.save("best", progress.step, state.weights_to_use, {"score": progress.best_score})
        self._best_step = progress.step

    def save_latest(self, state: State, progress: Progress) -> None:
        self.settle()
        self._saver.save("latest", progress.step, _as_stored(state), asdict(progress) | {"layout": _LAYOUT})
        self._latest = [*self._latest, progress][-_LATEST_KEPT:]

    def settle(self) -> None:
        """Waits for the last save, and only then removes the checkpoints that it made needless."""
        self._saver.wait()

        def prune() -> None:
            checkpoints.remove_all_but(self._run, "latest", {kept.step for kept in self._latest})
            checkpoints.remove_all_but(
                self._run, "best", {self._best_step, *(p.best_step for p in self._latest)}
            )

        on_first_process(prune)

    def _restore(self, trainer: Trainer, step: int) -> tuple[State, Progress]:
        progress, layout = _progress_at(self._run, step)
        abstract = trainer.abstract_state
        wanted = _as_stored(abstract)
        if layout == _LAYOUT:
            stored, _ = checkpoints.restore(self._run, "latest", step, wanted, _REMEDY)
        else:
            stored, _ = checkpoints.restore(
                self._run, "latest", step, migrations.first_checkpoint_layout(wanted), _REMEDY
            )
            stored = migrations.migrate_checkpoint(stored, _as_stored(trainer.built_state()))
        optimiser = jax.tree.map_with_path(
            lambda path, _: stored["optimiser"][_name(path)], abstract.optimiser
        )
        state = State(**{"average": None} | stored | {"optimiser": optimiser})
        if progress.best_step:
            checkpoints.restore(
                self._run, "best", progress.best_step, trainer.abstract_state.parameters, _REMEDY
            )
        return state, progress

    def _best_at(self, step: int) -> int:
        return max((best for best in checkpoints.saved_steps(self._run, "best") if best <= step), default=0)


def _progress_at(run: Path, step: int) -> tuple[Progress, int]:
    """And the layout of its arrays."""
    metadata = dict(checkpoints.metadata_of(run, "latest", step, _REMEDY))
    layout = metadata.pop("layout", 1)
    return Progress(**metadata), layout


def _as_stored(state: State) -> dict[str, Any]:
    """Plain dictionaries of arrays, so that a checkpoint does not depend on Optax's classes."""
    optimiser = {_name(path): array for path, array in jax.tree.leaves_with_path(state.optimiser)}
    parts = state._asdict() | {"optimiser": optimiser}
    return {name: part for name, part in parts.items() if part is not None}


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":")
