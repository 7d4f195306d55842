"""The card of an exported run, or of an exported model."""

import numpy as np
import polars as pl

from motor_jax.config.durations import spell_duration, spell_horizon, spell_period, spell_starts
from motor_jax.io.pages.html import filled
from motor_jax.labels import moments
from motor_jax.methods.fitted import Model
from motor_jax.report.definition import competing_events, definition_of, outcome_name
from motor_jax.runs.run import TASK_SCORES, Run

_MOMENTS = {
    moments.ANY_DAY: "Use it at any moment while a subject is under observation.",
    moments.VISITS: "Use it only at the end of a visit. People come when they are ill, so on other days its risks are "
    "too high.",
    moments.EVENTS: "Use it only at the event that its prediction time names.",
    moments.INDEX: "Use it only at moments like the index dates that it was fitted at, which its makers must describe.",
    moments.UNKNOWN: "It does not know at what moments it was fitted, so its makers must describe them.",
}
_SCORE_OPTIONS = {moments.ANY_DAY: "", moments.EVENTS: "", moments.VISITS: " --visits"}


def run_card(run: Run, texts: int) -> str:
    scores = np.zeros(0)
    if run.gives_curves and (run.path / TASK_SCORES).exists():
        scores = pl.read_parquet(run.path / TASK_SCORES, glob=False)["tuning_c"].drop_nulls().to_numpy()
    return filled(
        "deployment/run_card.md.jinja",
        run=run,
        manifest=run.manifest,
        size=_size(run),
        tokens=len(run.vocabulary),
        piece_starts=spell_starts(run.catalogue.piece_starts_days),
        texts=texts,
        has_curves=run.gives_curves,
        scored=len(scores),
        quartiles=np.quantile(scores, [0.25, 0.5, 0.75]) if len(scores) else None,
    )


def model_card(model: Model, texts: int) -> str:
    definition = model.facts["definition"]
    kind = model.moments.kind
    facts = definition and definition | {
        "config": {"labels": definition["labels"]},
        "own_index": kind == moments.INDEX,
    }
    longest = model.coverage.follow_up_days
    can_score = definition and not model.moments.gap_days
    return filled(
        "deployment/model_card.md.jinja",
        model=model,
        outcome=outcome_name(definition) or model.task,
        members=[member.method for member in model.outcome],
        size=model.run and _size(model.run),
        competing=competing_events(definition),
        definition=definition_of(facts),
        moments=_moments_of_use(model),
        longest=longest and spell_duration(longest),
        alerts=_alerts(model),
        score_options=_SCORE_OPTIONS.get(kind, " --index FILE") if can_score else None,
        texts=texts,
        tuning_score=(model.facts["on_tuning"] or {}).get("score"),
    )


def _size(run: Run) -> int:
    return sum(array.size for array in run.parameters.values())


def _moments_of_use(model: Model) -> str:
    sentences = [_MOMENTS[model.moments.kind]]
    if every := model.facts["definition"].get("labels", {}).get("every"):
        sentences.append(f"It was fitted at moments every {spell_period(every)}.")
    if model.moments.codes:
        sentences.append(f"Each came within a day after {', '.join(model.moments.codes)}.")
    if gap_days := model.moments.gap_days:
        sentences.append(
            f"A risk holds only for a subject who gets through the first {spell_period(gap_days)}."
        )
    return " ".join(sentences)


def _alerts(model: Model) -> str | None:
    if not (alerts := model.facts["alerts"]):
        return None
    return (
        f"An alert is a risk of {100 * alerts['threshold']:g}% or more {spell_horizon(alerts['horizon_days'])}, after "
        f"{spell_duration(alerts['silence_days'])} with no alert. That was chosen for {alerts['per_day']:g} alerts a "
        "subject a day."
    )
