"""Which checkpoints a run resumes from, writes and keeps."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import jax

from motor_jax.config.schema import TrainConfig
from motor_jax.messages import MotorError, log
from motor_jax.training import checkpoints
from motor_jax.training.mesh import on_first_process
from motor_jax.training.step import Parameters, State, Stepper, weights_to_use

_REMEDY = "The checkpoint is damaged: copy the run again, or start anew with --overwrite."
_TRIAL_STEPS = 100
_TRIAL_SLACK = 0.02
_LATEST_KEPT = 2  # so that a damaged one costs only the steps since the other


@dataclass(frozen=True)
class Position:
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


def last_position(run: Path) -> Position | None:
    """As of the newest checkpoint to resume from that can be read. A copy of the best weights alone has none."""
    for step in checkpoints.saved_steps(run, "latest"):
        with suppress(MotorError):
            return Position(**checkpoints.facts_of(run, "latest", step, _REMEDY))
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


class Ledger:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._saver = checkpoints.Saver(run)
        self._latest: list[Position] = []
        self._best_step = 0

    def resume(self, stepper: Stepper) -> tuple[State, Position]:
        """The newest checkpoint that is whole, and whose best is too. With none saved, the start."""
        damage: list[MotorError] = []
        for step in checkpoints.saved_steps(self._run, "latest"):
            try:
                state, position = self._restore(stepper, step)
                break
            except MotorError as error:
                damage.append(error)
        else:
            if damage:
                raise damage[0]
            state = stepper.first_state()
            position = Position()
        if damage:
            log.warning(
                f"{self._run}: the latest checkpoint is damaged, so going back to step {position.step:,}."
            )
        self._latest = [position]
        self._best_step = position.best_step
        older = [step for step in checkpoints.saved_steps(self._run, "latest") if step < position.step]
        for step in older[: _LATEST_KEPT - 1]:
            self._latest.insert(0, Position(step, best_step=self._best_at(step)))
        self.settle()
        return state, position

    def save_best(self, state: State, position: Position) -> None:
        self.settle()
        self._saver.save("best", position.step, weights_to_use(state), {"score": position.best_score})
        self._best_step = position.step

    def save_latest(self, state: State, position: Position) -> None:
        self.settle()
        self._saver.save("latest", position.step, state, asdict(position))
        self._latest = [*self._latest, position][-_LATEST_KEPT:]

    def settle(self) -> None:
        """Waits for the last save, and only then removes the checkpoints that it made needless."""
        self._saver.wait()

        def prune() -> None:
            checkpoints.remove_all_but(self._run, "latest", {kept.step for kept in self._latest})
            checkpoints.remove_all_but(
                self._run, "best", {self._best_step, *(p.best_step for p in self._latest)}
            )

        on_first_process(prune)

    def _restore(self, stepper: Stepper, step: int) -> tuple[State, Position]:
        state, facts = checkpoints.restore(self._run, "latest", step, stepper.abstract_state, _REMEDY)
        position = Position(**facts)
        if position.best_step:
            checkpoints.restore(
                self._run, "best", position.best_step, stepper.abstract_state.parameters, _REMEDY
            )
        return state, position

    def _best_at(self, step: int) -> int:
        return max((best for best in checkpoints.saved_steps(self._run, "best") if best <= step), default=0)
