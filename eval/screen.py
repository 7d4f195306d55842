"""One change of settings against the preset, by the probe's score over several seeds.

    python -m eval.screen DATA OUT model.latest_values=false train.steps=1000

It scores tuning subjects, so it may be used to choose. OUT holds patient data. Run it again to resume.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from motor_jax.cli.options import overrides
from motor_jax.cli.process import keep_compiled_programs
from motor_jax.cli.progress import show_messages
from motor_jax.io.pages.grids import as_markdown
from motor_jax.parallel.journal import identity
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.studies.paper.experiment import SIX_TASKS, Experiment
from motor_jax.studies.paper.results import by_task
from motor_jax.studies.paper.scores import Scores


def study(experiment: Experiment, changes: Mapping[str, Any], seeds: int) -> str:
    def over_seeds(settings: Mapping[str, Any]) -> list[Scores]:
        runs = [{**settings, "train.seed": seed} if seed else settings for seed in range(seeds)]
        return [
            experiment.probe(experiment.run(identity(sorted(run.items()), []), run) if run else None)
            for run in runs
        ]

    preset = over_seeds({})
    changed = over_seeds(changes)
    tasks = list(experiment.labels())
    means = {"preset": Scores.mean_of(preset), "changed": Scores.mean_of(changed)}
    leads = {f"seed {seed}": changed[seed] - preset[seed] for seed in range(seeds)}
    leads["mean"] = Scores.mean_of(list(leads.values()))
    grids = (
        by_task(f"The probe's {experiment.metric}", tasks, means),
        by_task("Changed minus preset", tasks, leads, "+.3f"),
    )
    return "\n".join(map(as_markdown, grids))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("changes", nargs="+", metavar="SECTION.KEY=VALUE")
    parser.add_argument(
        "--tasks", nargs="+", default=SIX_TASKS, help="names, task files, or labels in Parquet"
    )
    parser.add_argument("--config", default="small")
    parser.add_argument("--seeds", type=int, default=3)
    options = vars(parser.parse_args())
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    changes = overrides(options.pop("changes"))
    seeds = options.pop("seeds")
    print(study(Experiment(split="tuning", **options), changes, seeds))
