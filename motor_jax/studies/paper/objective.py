"""Time-to-event against next-code pretraining (Table 2 and Figure 2)."""

import numpy as np

from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Panel, Result, by_task, line_figure
from motor_jax.studies.paper.scores import HORIZONS, Scores, gain


def study(experiment: Experiment) -> Result:
    timed = experiment.probe()
    next_code = experiment.probe(experiment.run("next_code", {"train.objective": "next_code"}))
    tasks = list(experiment.labels())
    lead = timed - next_code
    claim = Claim("Time-to-event over next-code pretraining", "+2.0%", str(gain(timed, next_code)))
    whole = by_task(
        f"The probe's {experiment.metric}", tasks, {"time to event": timed, "next code": next_code}
    )
    if np.isnan(lead.values[..., 1:]).all():  # yes/no labels have no horizons
        return Result([claim], [whole])
    tenths = {tenth: Scores(lead.values[..., [tenth]]) for tenth in range(1, HORIZONS + 1)}
    rows = {"all": lead} | {f"tenth {tenth}": own for tenth, own in tenths.items()}
    return Result(
        [claim],
        [whole, by_task("The difference, by event time", tasks, rows, "+.3f")],
        line_figure(
            "C of time to event, minus next code",
            [Panel("Tenth of the event times", tenths, ("no difference", 0), False)],
        ),
    )
