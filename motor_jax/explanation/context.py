"""What a reader needs beside one risk: what it is of, what is usual, and how far the model can be trusted."""

from typing import NamedTuple

import numpy as np
import polars as pl

from motor_jax.inference.forecast import TaskHead, list_tasks
from motor_jax.inference.forecaster import competing_tasks
from motor_jax.labels.eligibility import completed_years
from motor_jax.messages import quietly
from motor_jax.methods.fitted import Model
from motor_jax.predictions.risks import risk_by
from motor_jax.records import meds
from motor_jax.records.clock import NEVER
from motor_jax.records.shard import Shard
from motor_jax.report.definition import competing_events, outcome_name

_HOW_WELL = "{measure} {score:.2f} on the tuning subjects, where 0.5 is chance and 1 is perfect"
_TOO_FEW = "Not known: too few tuning subjects had it, or the model is older than this figure"


class Context(NamedTuple):
    outcome: str  # in words
    includes_death: bool
    competing: str  # in words
    usual: str | None
    how_well: str

    @classmethod
    def of_task(cls, head: TaskHead, days: float) -> "Context":
        run = head.run
        code = run.tasks[head.task]
        with quietly():
            task = pl.DataFrame(list_tasks(run)).filter(code=code).row(0, named=True)
        tasks = [head.task, *competing_tasks(run, head.task)]
        curves = head.curves(np.exp(run.catalogue.log_rates.T)[None, tasks])
        usual = np.array(risk_by(curves, days)).item()
        score = task["tuning_c"]
        return cls(
            "death" if code == meds.DEATH else f"the next {_in_words(code, task['description'])}",
            code == meds.DEATH,
            "a "
            + " or ".join("death" if run.tasks[task] == meds.DEATH else "discharge" for task in tasks[1:]),
            f"{usual:.1%}, at the average rate of the records that the run learnt from",
            _TOO_FEW if score is None else _HOW_WELL.format(measure="A C-index of", score=score),
        )

    @classmethod
    def of_model(cls, model: Model, days: float) -> "Context":
        definition = model.facts["definition"]
        is_death = definition.get("codes") == [meds.DEATH] and not definition["values"]
        outcome = "death" if is_death else _in_words(model.task, outcome_name(definition))
        includes_death = is_death or definition.get("includes_death", False)
        if (tuning := model.facts["on_tuning"]) is None:
            return cls(outcome, includes_death, competing_events(definition), None, _TOO_FEW)
        usual = np.interp(days, tuning["days"], tuning["mean_risk"])
        measure = "An AUROC of" if model.facts["yes_no"] else "A C-index of"
        return cls(
            outcome,
            includes_death,
            competing_events(definition),
            f"About {usual:.1%}, the mean of the tuning subjects' risks",
            _TOO_FEW if tuning["score"] is None else _HOW_WELL.format(measure=measure, score=tuning["score"]),
        )

    def rows(self, record: Shard, now: int, known_codes: np.ndarray) -> dict[str, str]:
        """`record` is one subject's, up to `now`."""
        events = len(record.history.code)
        unknown = int(np.count_nonzero(~known_codes[record.history.code]))
        coverage = "all known to the model"
        if unknown:
            coverage = f"of which {unknown:,} have codes that the model does not use"
        has_birth = record.birth[0] != NEVER
        rows = {
            "Age": f"{completed_years(record.birth, np.array([now]))[0]} years" if has_birth else "Not known",
            "The usual risk": self.usual,
            "How well the model ranks this outcome": self.how_well,
            "Events": f"{events:,} by then, {coverage}",
        }
        return {name: text for name, text in rows.items() if text}


def _in_words(name: str, description: str | None) -> str:
    return f"{description} ({name})" if description else name
