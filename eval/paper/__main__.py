"""The studies of the MOTOR paper, on any MEDS folder.

    python -m eval.paper DATA OUT [--other-site DATA]

OUT/results gets tables, figures and README.md, which sets each claim beside the figure found. OUT/work holds labels,
runs and predictions, which are patient data. Run it again to resume, or to add studies.
"""

import argparse
import datetime
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import motor_jax
from eval.paper import (
    ablations,
    censoring,
    fit_time,
    groups,
    less_data,
    methods,
    objective,
    other_site,
    out_of_time,
    pretraining_tasks,
)
from eval.paper.lab import SIX_TASKS, Lab
from eval.paper.results import Result
from motor_jax import MotorError
from motor_jax.cli.options import overrides
from motor_jax.cli.process import keep_compiled_programs, reuse_freed_memory
from motor_jax.cli.progress import show_messages
from motor_jax.messages import Interrupted, log
from motor_jax.pages.grids import Cell, as_markdown

STUDIES: dict[str, tuple[str, Callable[[Lab], Result]]] = {
    "methods": ("Every method (Table 1)", methods.study),
    "objective": ("The pretraining objective (Table 2, Figure 2)", objective.study),
    "ablations": ("Pieces, window and tasks (Figure 3)", ablations.study),
    "fewer_labels": ("Fewer labels (Figure 4)", less_data.fewer_labels),
    "fewer_subjects": ("Fewer subjects (Figure 4)", less_data.fewer_subjects),
    "out_of_time": ("Out of time (J.6)", out_of_time.study),
    "other_site": ("Another site (J.7)", other_site.study),
    "fit_time": ("Time to fit (J.8)", fit_time.study),
    "pretraining_tasks": ("The pretraining tasks (J.9)", pretraining_tasks.study),
    "censoring": ("Censoring (J.10)", censoring.study),
    "groups": ("Visits and subgroups (J.11, J.12)", groups.study),
}


def reproduce(lab: Lab, names: Sequence[str]) -> dict[str, str]:
    """Returns why each study that could not be done was not. The rest go on."""
    lab.labels()
    run, failures = motor_jax.load_run(lab.run()), {}
    for name in names:
        title, study = STUDIES[name]
        log.info(f"\n== {title} ==")
        try:
            study(lab).write(lab.results, name, title)
        except Interrupted:
            raise
        except MotorError as error:
            failures[name] = str(error)
    size = sum(array.size for array in run.parameters.values())
    parts = [
        "# The paper's claims\n",
        f"The run has {size:,} parameters. Figures are of {lab.metric} on {lab.split} subjects, as a mean over the "
        "tasks. Brackets are 95% intervals from resampling subjects, unless a study says otherwise.\n",
    ]
    for name, (title, _) in STUDIES.items():
        if (path := lab.results / f"{name}.json").exists():
            rows = [["", "The paper", "Here"], *json.loads(path.read_text("utf-8"))]
            parts += [f"## [{title}]({name}.md)\n", as_markdown([list(map(Cell, row)) for row in rows])]
    lab.results.mkdir(exist_ok=True)
    (lab.results / "README.md").write_text("\n".join(parts), "utf-8")
    print("\n".join(parts))
    return failures


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m eval.paper", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, metavar="NAME", help=", ".join(STUDIES))
    parser.add_argument(
        "--tasks", nargs="+", default=SIX_TASKS, help="names, task files, or labels in Parquet"
    )
    parser.add_argument("--methods", nargs="+", default=(), help="by default, all that suit the labels")
    parser.add_argument("--config", help="by default small, or tiny with --quick")
    parser.add_argument("--set", action="append", metavar="SECTION.KEY=VALUE")
    parser.add_argument(
        "--split", default="held_out", choices=["held_out", "tuning"], help="tuning, to choose settings"
    )
    parser.add_argument("--bootstraps", type=int, default=1_000)
    parser.add_argument(
        "--until", type=datetime.date.fromisoformat, metavar="DATE", help="where out_of_time cuts"
    )
    parser.add_argument("--other-site", type=Path, metavar="DATA")
    parser.add_argument(
        "--quick", action="store_true", help="a few points of each study, to check that it runs"
    )
    options = vars(parser.parse_args(arguments))
    names = options.pop("studies") or [
        name for name in STUDIES if name != "other_site" or options["other_site"]
    ]
    options["config"] = options["config"] or ("tiny" if options["quick"] else "small")
    try:
        failures = reproduce(Lab(overrides=overrides(options.pop("set")), **options), names)
    except MotorError as error:
        sys.exit(f"error: {error}")
    if failures:
        sys.exit("\n".join(f"error: {name} was not done. {cause}" for name, cause in failures.items()))


if __name__ == "__main__":
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    main()
