"""A probe on the run as it is, against baselines that another site fits for itself (Appendix J.7)."""

from eval.paper.lab import Lab
from eval.paper.results import Claim, Result, by_task
from eval.paper.scores import best, gain_over
from motor_jax import MotorError
from motor_jax.work.journal import identity


def study(lab: Lab) -> Result:
    if lab.other_site is None or len(lab.defined_tasks) < len(lab.tasks):
        raise MotorError("It needs --other-site, and each task as a name or a YAML file.")
    there = lab.at(lab.other_site, f"site-{identity(lab.other_site.resolve(), [])}")
    scores = there.scores(["probe", *lab.baselines], lab.run())
    baseline = best(scores, lab.baselines)
    here = gain_over(scores, "probe", baseline)
    return Result(
        [Claim("At another site: the probe over the best local baseline", "+7.1%", here)],
        [by_task(lab.metric, list(there.labels()), scores)],
    )
