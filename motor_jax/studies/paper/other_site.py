"""A probe on the run as it is, against baselines that another site fits for itself (Appendix J.7)."""

from motor_jax import MotorError
from motor_jax.parallel.journal import identity
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, by_task
from motor_jax.studies.paper.scores import gain_over


def study(experiment: Experiment) -> Result:
    if experiment.other_site is None or len(experiment.defined_tasks) < len(experiment.tasks):
        raise MotorError("It needs --other-site, and each task as a name or a YAML file.")
    there = experiment.at(experiment.other_site, f"site-{identity(experiment.other_site.resolve(), [])}")
    scores = there.scores(["probe", *experiment.baselines], experiment.run())
    here = gain_over(scores, "probe", experiment.baselines)
    return Result(
        [Claim("At another site: the probe over the best local baseline", "+7.1%", here)],
        [by_task(experiment.metric, list(there.labels()), scores)],
    )
