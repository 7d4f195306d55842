"""The training loop. It knows no model and no loss, and resumes exactly where it stopped."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from motor_jax.config.schema import TrainConfig
from motor_jax.messages import Diverged, MotorError, Stopped, log
from motor_jax.training.ledger import Ledger, Position, has_failed
from motor_jax.training.mesh import Request, place_request
from motor_jax.training.step import Parameters, Stepper, weights_to_use
from motor_jax.training.watch import MetricsLog

OnStep = Callable[[dict[str, Any]], None]

_MOST_SKIPS_IN_A_ROW = 32
_PROFILED_STEPS = range(3, 8)  # counted from the start or the resume, so past compilation


def train(
    stepper: Stepper,
    batch: Callable[[int], Any],
    score: Callable[[Parameters], float],
    run: Path,
    *,
    score_at: Collection[int] = (),
    trivial_loss: float | None = None,
    peak_flops: float | None = None,
    profile: bool = False,
    on_step: OnStep | None = None,
) -> Position:
    """Trains until the last step, or until `score` (lower is better) stops improving.

    `batch(step)` must depend on the step alone. `score_at` has steps to score besides every `tune_every`th and the
    last. Training has failed unless a score beats `trivial_loss`, that of the event rates alone. `peak_flops` is one
    device's, for utilisation.
    """
    config = stepper.config
    ledger = Ledger(run)
    rate_setting = stepper.recipe.rate_setting
    state, position = ledger.resume(stepper)
    if position.is_finished(config):
        _require_success(position, trivial_loss, config, run, rate_setting)
        log.info(
            f"{run}: already finished, at step {position.step:,}, "
            + ("its last" if position.step >= config.steps else "when its patience ran out")
            + ". Pass --overwrite to train it anew."
        )
        return position
    if resumed := position.step:
        log.info(f"Resuming from step {resumed:,}")
    requests = {request: place_request(stepper.mesh, request) for request in Request}
    saved_at = time.monotonic()

    with ExitStack() as stack:
        stack.enter_context(_finishing_saves(ledger))
        asked_to_stop = stack.enter_context(_stop_requests())
        loader = stack.enter_context(ThreadPoolExecutor(1))
        tracing = stack.enter_context(ExitStack())
        first_process = jax.process_index() == 0
        metrics = (
            stack.enter_context(closing(MetricsLog(run, resumed, config.tensorboard)))
            if first_process
            else None
        )
        if metrics is not None and trivial_loss is not None and not resumed:
            metrics.write({"step": 0, "event_rates_loss": trivial_loss})
        upcoming = loader.submit(batch, position.step)
        sent: deque[dict[str, jax.Array]] = deque()  # the metrics of steps that the devices have been given
        request = Request.GO_ON
        started = time.perf_counter()
        while not position.is_finished(config):
            if profile and position.step - resumed == _PROFILED_STEPS.start:
                tracing.enter_context(jax.profiler.trace(run / "profile"))
            if not sent:
                started = time.perf_counter()
            lacks_scale = stepper.criterion.scales_loss and not position.has_loss_scale
            number = position.step + 1
            is_scored = number % config.tune_every == 0 or number in (config.steps, *score_at)
            is_round = number % config.checkpoint_every == 0
            # A step takes over the state's memory, so none is sent ahead of one whose state is wanted.
            goes_ahead = runs_ahead(stepper) and not (lacks_scale or is_scored or is_round or request)
            waited = 0.0
            while len(sent) < 1 + goes_ahead:
                asked_at = time.perf_counter()
                examples = upcoming.result()
                waited += time.perf_counter() - asked_at
                is_due = time.monotonic() - saved_at > 60 * config.checkpoint_minutes
                own_request = (
                    Request.STOP if asked_to_stop.is_set() else Request.SAVE if is_due else Request.GO_ON
                )
                step = stepper.step_at_largest_scale if lacks_scale else stepper.step
                state, outputs = step(state, examples, position.step + len(sent), requests[own_request])
                sent.append(outputs)
                upcoming = loader.submit(batch, position.step + len(sent))
            measured = {name: value.item() for name, value in jax.device_get(sent.popleft()).items()}
            seconds = time.perf_counter() - started
            started += seconds
            request = max(request, Request(measured.pop("request")))
            stop = request == Request.STOP and not sent
            position = _after_step(position, measured.pop("finite"), measured, run, rate_setting)
            if position.step - resumed == _PROFILED_STEPS.stop:
                tracing.close()

            record = {"step": position.step} | _rates(
                measured, seconds, peak_flops and peak_flops * stepper.mesh.size
            )
            record |= {"data_wait_seconds": waited, "skipped": position.skipped}
            if is_scored:
                record["tuning_loss"] = score(weights_to_use(state))
                position = _after_score(position, record["tuning_loss"])
            if metrics is not None:
                metrics.write(record)
            if position.best_step == position.step:
                ledger.save_best(state, position)
            if (request >= Request.SAVE and not sent) or is_round or position.is_finished(config):
                ledger.save_latest(state, position)
                request = Request.GO_ON
                saved_at = time.monotonic()
            if on_step is not None and first_process:
                on_step(record | {"steps": config.steps, "last": stop or position.is_finished(config)})
            if stop:
                break
    if not position.is_finished(config):
        raise Stopped(
            f"{run}: stopped on request, and saved at step {position.step:,}. Run it again to resume."
        )
    _require_success(position, trivial_loss, config, run, rate_setting)
    early = (
        f" early, as the last {config.patience} tuning losses were no better"
        if position.step < config.steps
        else ""
    )
    log.info(
        f"Finished at step {position.step:,}{early}. "
        f"The best tuning loss is {position.best_score:.5g}, at step {position.best_step:,}."
    )
    return position


def runs_ahead(stepper: Stepper) -> bool:
    """Whether the next step is sent before this one's metrics are read, so that an accelerator never waits.

    A CPU would gain nothing, and its long steps would make a request to stop wait.
    """
    return stepper.mesh.devices.flat[0].platform != "cpu"


def _require_success(
    position: Position, trivial_loss: float | None, config: TrainConfig, run: Path, rate_setting: str
) -> None:
    if position.best_score is None:
        raise Diverged(f"{run}: the tuning loss was never finite. Lower {rate_setting}, and start anew.")
    if position.skipped > position.step / 2:
        raise Diverged(
            f"{run}: the loss or its gradient was not finite in {position.skipped:,} of {position.step:,} steps. "
            f"Lower {rate_setting}, and start anew."
        )
    if has_failed(position.best_score, trivial_loss, config):
        raise Diverged(
            f"{run}: has failed. Its best tuning loss, {position.best_score:.5g}, is no better than that of the event "
            f"rates alone, {trivial_loss:.5g}. Start anew with --overwrite, and a lower {rate_setting} if the loss "
            "rose, or else more steps or more data."
        )


def _after_step(
    position: Position, finite: bool, measured: dict[str, float], run: Path, rate_setting: str
) -> Position:
    in_a_row = 0 if finite else position.skipped_in_a_row + 1
    if in_a_row >= _MOST_SKIPS_IN_A_ROW:
        cause = "the gradient" if math.isfinite(measured["loss"]) else "the loss"
        raise Diverged(
            f"{run}: {cause} was not finite in {in_a_row} steps in a row, up to step {position.step + 1:,}. "
            f"Start anew with a lower {rate_setting}, or resume with --set train.precision=float32."
        )
    has_gradient = finite and measured["gradient_norm"] > 0
    return replace(
        position,
        step=position.step + 1,
        skipped=position.skipped + (not finite),
        skipped_in_a_row=in_a_row,
        has_loss_scale="loss_scale" in measured and (position.has_loss_scale or has_gradient),
    )


def _after_score(position: Position, score: float) -> Position:
    if score < (math.inf if position.best_score is None else position.best_score):
        return replace(position, best_step=position.step, best_score=score, scores_since_best=0)
    return replace(position, scores_since_best=position.scores_since_best + 1)


def _rates(measured: dict[str, float], seconds: float, peak_flops: float | None) -> dict[str, float]:
    record = dict(measured)
    tokens, room, flops = (record.pop(name) for name in ("tokens", "token_room", "flops"))
    record |= {
        "tokens_per_second": tokens / seconds,
        "flops_per_second": flops / seconds,
        "pack_fill": tokens / room,
    }
    return record | ({"utilisation": flops / seconds / peak_flops} if peak_flops else {})


@contextmanager
def _finishing_saves(ledger: Ledger) -> Iterator[None]:
    try:
        yield
    except Exception:
        if jax.process_count() == 1:  # in a cluster, the others may never reach the barrier
            with suppress(MotorError):
                ledger.settle()
        raise
    ledger.settle()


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
