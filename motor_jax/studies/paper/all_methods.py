"""Every method on every task (Table 1, and Appendices J.1 to J.3)."""

import shutil

import motor_jax
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.results import Claim, Result, by_task
from motor_jax.studies.paper.scores import best, best_of_each, gain_over


def study(experiment: Experiment) -> Result:
    labels = experiment.labels()
    run = experiment.run()
    scores = experiment.scores(experiment.suited_methods)
    baseline = best(scores, experiment.baselines)
    report = experiment.results / "report"
    made = experiment.work / "reported" / "-".join([experiment.split, str(experiment.bootstraps), *scores])
    if not (made.exists() and report.exists()):  # with every metric
        motor_jax.compare(
            experiment.data,
            list(labels.values()),
            report,
            run=run,
            methods=list(scores),
            fits=experiment.fits(run),
            split=experiment.split,
            bootstraps=experiment.bootstraps,
            reference=baseline,
            overwrite=True,
        )
        shutil.rmtree(made.parent, ignore_errors=True)
        made.mkdir(parents=True)

    lead = best_of_each(scores, experiment.adapted) - best_of_each(scores, experiment.baselines)
    return Result(
        [
            Claim(
                f"{method} over the best baseline",
                "+4.6%",
                gain_over(scores, method, experiment.baselines),
            )
            for method in experiment.adapted
        ],
        [
            by_task(experiment.metric, list(labels), scores),
            by_task(
                "Minus each task's best baseline",
                list(labels),
                {" or ".join(experiment.adapted): lead},
                "+.3f",
            ),
        ],
    )
