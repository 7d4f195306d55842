"""Every method on every task (Table 1, and Appendices J.1 to J.3)."""

import shutil

import numpy as np

import motor_jax
from eval.paper.lab import Lab
from eval.paper.results import Claim, Result, by_task
from eval.paper.scores import Scores, best, gain_over


def study(lab: Lab) -> Result:
    labels, run = lab.labels(), lab.run()
    scores = lab.scores(lab.suited_methods)
    baseline = best(scores, lab.baselines)
    report = lab.results / "report"
    made = lab.work / "reported" / "-".join([lab.split, str(lab.bootstraps), *scores])
    if not (made.exists() and report.exists()):  # with every metric
        motor_jax.compare(
            lab.data,
            list(labels.values()),
            report,
            run=run,
            methods=list(scores),
            fits=lab.fits(run),
            split=lab.split,
            bootstraps=lab.bootstraps,
            reference=baseline,
            overwrite=True,
        )
        shutil.rmtree(made.parent, ignore_errors=True)
        made.mkdir(parents=True)

    def best_of_each(methods: list[str]) -> Scores:
        values = np.stack([scores[method].values for method in methods], axis=1)
        return Scores(values[np.arange(len(values)), np.nan_to_num(values[:, :, 0, 0]).argmax(axis=1)])

    lead = {" or ".join(lab.adapted): best_of_each(lab.adapted) - best_of_each(lab.baselines)}
    return Result(
        [
            Claim(
                f"{method} over the best baseline",
                "+4.6%",
                gain_over(scores, method, baseline),
            )
            for method in lab.adapted
        ],
        [
            by_task(lab.metric, list(labels), scores),
            by_task("Less each task's best baseline", list(labels), lead, "+.3f"),
        ],
    )
