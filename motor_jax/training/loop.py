"""The training loop. It knows no model and no loss, and resumes exactly where it stopped."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from motor_jax.config.schema import TrainConfig
from motor_jax.messages import Diverged, MotorError, Stopped, log
from motor_jax.training.manager import CheckpointManager, Progress, has_failed
from motor_jax.training.mesh import Request, place_request
from motor_jax.training.metrics_log import MetricsLog
from motor_jax.training.step import Parameters, State, Trainer

OnStep = Callable[[dict[str, Any]], None]

_MOST_SKIPS_IN_A_ROW = 32
_PROFILED_STEPS = range(3, 8)  # counted from the start or the resume, so past compilation


def train(
    trainer: Trainer,
    batch: Callable[[int], Any],
    score: Callable[[Parameters], float],
    run: Path,
    *,
    score_at: Collection[int] = (),
    trivial_loss: float | None = None,
    peak_flops: float | None = None,
    profile: bool = False,
    on_step: OnStep | None = None,
) -> Progress:
    """Trains until the last step, or until `score` (lower is better) stops improving.

    `batch(step)` must depend on the step alone. `score_at` has steps to score besides every `tune_every`th and the
    last. Training has failed unless a score beats `trivial_loss`, that of the event rates alone. `peak_flops` is one
    device's, for utilisation.
    """
    config = trainer.config
    manager = CheckpointManager(run)
    rate_setting = trainer.optimiser.rate_setting
    state, progress = manager.resume(trainer)
    if progress.is_finished(config):
        _require_success(progress, trivial_loss, config, run, rate_setting)
        why = "its last" if progress.step >= config.steps else "when its patience ran out"
        log.info(
            f"{run}: already finished, at step {progress.step:,}, {why}. Pass --overwrite to train it anew."
        )
        return progress
    if resumed := progress.step:
        log.info(f"Resuming from step {resumed:,}")

    with ExitStack() as stack:
        stack.enter_context(_finishing_saves(manager))
        asked_to_stop = stack.enter_context(_stop_requests())
        loader = stack.enter_context(ThreadPoolExecutor(1))
        tracing = stack.enter_context(ExitStack())
        metrics = None
        if jax.process_index() == 0:
            metrics = stack.enter_context(closing(MetricsLog(run, resumed, config.tensorboard)))
            if trivial_loss is not None and not resumed:
                metrics.write({"step": 0, "event_rates_loss": trivial_loss})
        steps = _StepQueue(trainer, state, resumed, batch, loader, asked_to_stop)
        del state  # the first step takes over its memory
        while not progress.is_finished(config):
            if profile and progress.step - resumed == _PROFILED_STEPS.start:
                tracing.enter_context(jax.profiler.trace(run / "profile"))
            number = progress.step + 1
            is_scored = number % config.tune_every == 0 or number in (config.steps, *score_at)
            is_round = number % config.checkpoint_every == 0
            lacks_scale = trainer.loss_function.scales_loss and not progress.has_loss_scale
            measured = steps.next(lacks_scale, wants_state=is_scored or is_round)
            progress = _after_step(progress, bool(measured.pop("finite")), measured, run, rate_setting)
            if progress.step - resumed == _PROFILED_STEPS.stop:
                tracing.close()

            speeds = _as_speeds(measured, peak_flops and peak_flops * trainer.mesh.size)
            record = {"step": progress.step, **speeds, "skipped": progress.skipped}
            if is_scored:
                record["tuning_loss"] = score(steps.state.weights_to_use)
                progress = _after_score(progress, record["tuning_loss"])
            if metrics is not None:
                metrics.write(record)

            is_last = steps.request == Request.STOP or progress.is_finished(config)
            if progress.best_step == progress.step:
                manager.save_best(steps.state, progress)
            if is_last or is_round or steps.request == Request.SAVE:
                manager.save_latest(steps.state, progress)
                steps.note_saved()
            if on_step is not None and metrics is not None:
                on_step(record | {"steps": config.steps, "last": is_last})
            if is_last:
                break
    if not progress.is_finished(config):
        raise Stopped(
            f"{run}: stopped on request, and saved at step {progress.step:,}. Run it again to resume."
        )
    _require_success(progress, trivial_loss, config, run, rate_setting)
    early = f" early, as the last {config.patience} tuning losses were no better"
    log.info(
        f"Finished at step {progress.step:,}{early if progress.step < config.steps else ''}. "
        f"The best tuning loss is {progress.best_score:.5g}, at step {progress.best_step:,}."
    )
    return progress


class _StepQueue:
    """Gives steps to the devices, one ahead where it can, and takes their metrics in order."""

    def __init__(
        self,
        trainer: Trainer,
        state: State,
        first: int,
        batch: Callable[[int], Any],
        loader: Executor,
        asked_to_stop: threading.Event,
    ) -> None:
        self.state = state  # after the last step that was sent
        self._trainer = trainer
        self._number = first
        self._load: Callable[[int], Future[Any]] = lambda step: loader.submit(batch, step)
        self._upcoming = self._load(first)
        self._asked_to_stop = asked_to_stop
        self._placed = {request: place_request(trainer.mesh, request) for request in Request}
        self._sent: deque[dict[str, jax.Array]] = deque()
        self._request = Request.GO_ON
        self._saved_at = time.monotonic()
        self._started = time.perf_counter()

    @property
    def request(self) -> Request:
        """The strongest of any process, once no step is under way."""
        return Request.GO_ON if self._sent else self._request

    def note_saved(self) -> None:
        self._request = Request.GO_ON
        self._saved_at = time.monotonic()

    def next(self, lacks_scale: bool, wants_state: bool) -> dict[str, float]:
        """A step takes over the state's memory, so none is sent ahead of one whose state is wanted."""
        if not self._sent:
            self._started = time.perf_counter()
        goes_ahead = runs_ahead(self._trainer) and not (lacks_scale or wants_state or self._request)
        waited = 0.0
        while len(self._sent) < (2 if goes_ahead else 1):
            waited += self._send(lacks_scale)
        measured = {name: value.item() for name, value in jax.device_get(self._sent.popleft()).items()}
        seconds = time.perf_counter() - self._started
        self._started += seconds
        self._request = max(self._request, Request(measured.pop("request")))
        return measured | {"seconds": seconds, "data_wait_seconds": waited}

    def _send(self, lacks_scale: bool) -> float:
        """Returns the seconds for which it waited for the batch."""
        asked_at = time.perf_counter()
        examples = self._upcoming.result()
        waited = time.perf_counter() - asked_at
        step = self._trainer.step_at_largest_scale if lacks_scale else self._trainer.step
        self.state, outputs = step(self.state, examples, self._number, self._placed[self._local_request()])
        self._sent.append(outputs)
        self._number += 1
        self._upcoming = self._load(self._number)
        return waited

    def _local_request(self) -> Request:
        if self._asked_to_stop.is_set():
            return Request.STOP
        is_due = time.monotonic() - self._saved_at > 60 * self._trainer.config.checkpoint_minutes
        return Request.SAVE if is_due else Request.GO_ON


def runs_ahead(trainer: Trainer) -> bool:
    """Whether the next step is sent before this one's metrics are read, so that an accelerator never waits.

    A CPU would gain nothing, and its long steps would make a request to stop wait.
    """
    return trainer.mesh.devices.flat[0].platform != "cpu"


def _require_success(
    progress: Progress, trivial_loss: float | None, config: TrainConfig, run: Path, rate_setting: str
) -> None:
    if progress.best_score is None:
        raise Diverged(f"{run}: the tuning loss was never finite. Lower {rate_setting}, and start anew.")
    if progress.skipped > progress.step / 2:
        raise Diverged(
            f"{run}: the loss or its gradient was not finite in {progress.skipped:,} of {progress.step:,} steps. "
            f"Lower {rate_setting}, and start anew."
        )
    if has_failed(progress.best_score, trivial_loss, config):
        raise Diverged(
            f"{run}: has failed. Its best tuning loss, {progress.best_score:.5g}, is no better than that of the event "
            f"rates alone, {trivial_loss:.5g}. Start anew with --overwrite, and a lower {rate_setting} if the loss "
            "rose, or else more steps or more data."
        )


def _after_step(
    progress: Progress, finite: bool, measured: dict[str, float], run: Path, rate_setting: str
) -> Progress:
    in_a_row = 0 if finite else progress.skipped_in_a_row + 1
    if in_a_row >= _MOST_SKIPS_IN_A_ROW:
        cause = "the gradient" if math.isfinite(measured["loss"]) else "the loss"
        raise Diverged(
            f"{run}: {cause} was not finite in {in_a_row} steps in a row, up to step {progress.step + 1:,}. "
            f"Start anew with a lower {rate_setting}, or resume with --set train.precision=float32."
        )
    has_gradient = finite and measured["gradient_norm"] > 0
    return replace(
        progress,
        step=progress.step + 1,
        skipped=progress.skipped + (not finite),
        skipped_in_a_row=in_a_row,
        has_loss_scale="loss_scale" in measured and (progress.has_loss_scale or has_gradient),
    )


def _after_score(progress: Progress, score: float) -> Progress:
    if score < (math.inf if progress.best_score is None else progress.best_score):
        return replace(progress, best_step=progress.step, best_score=score, scores_since_best=0)
    return replace(progress, scores_since_best=progress.scores_since_best + 1)


def _as_speeds(measured: dict[str, float], peak_flops: float | None) -> dict[str, float]:
    record = dict(measured)
    seconds, tokens, capacity, flops = map(record.pop, ("seconds", "tokens", "capacity", "flops"))
    record |= {
        "tokens_per_second": tokens / seconds,
        "flops_per_second": flops / seconds,
        "pack_fill": tokens / capacity,
    }
    return record | ({"utilisation": flops / seconds / peak_flops} if peak_flops else {})


@contextmanager
def _finishing_saves(manager: CheckpointManager) -> Iterator[None]:
    try:
        yield
    except Exception:
        if jax.process_count() == 1:  # in a cluster, the others may never reach the barrier
            with suppress(MotorError):
                manager.settle()
        raise
    manager.settle()


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """An event that SIGTERM or Ctrl-C sets. A second Ctrl-C interrupts at once."""
    asked = threading.Event()

    def ask(number: int, _: object) -> None:
        if number == signal.SIGINT and asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, ask) for number in (signal.SIGTERM, signal.SIGINT) if in_main_thread
    }
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
