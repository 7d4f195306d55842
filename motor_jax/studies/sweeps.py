"""Several runs in one comparison: their names, and how they differ."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from motor_jax.config.schema import flatten
from motor_jax.io.outputs import PathLike, as_file_name
from motor_jax.io.pages.grids import Cell, Grid
from motor_jax.labels.file import Labels
from motor_jax.messages import MotorError
from motor_jax.records.dataset import Dataset
from motor_jax.runs.run import Run, as_run

Runs = Run | PathLike | Sequence[Run | PathLike] | Mapping[str, Run | PathLike]

PRETRAINING_SECTIONS = ("records", "corpus", "model", "train")


def named_runs(given: Runs | None) -> dict[str, Run]:
    """Each is named by the first part of its path, from the end, in which they all differ."""
    if isinstance(given, Mapping):
        return {str(name): as_run(run) for name, run in given.items()}
    listed = [] if given is None else [given] if isinstance(given, Run | str | Path) else given
    runs = [as_run(run) for run in listed]
    paths = [run.path.resolve().parts for run in runs]
    spellings = [[parts[-depth:][0] for parts in paths] for depth in (1, 2, 3)]
    spellings += [["-".join(parts[-depth:]) for parts in paths] for depth in (2, 3)]
    for names in spellings:
        if len({as_file_name(name).lower() for name in names}) == len(runs):
            return dict(zip(names, runs, strict=True))
    raise MotorError("Give each run once, in folders with different names, as these name the methods.")


def differences(runs: Mapping[str, Run]) -> Grid:
    """A column for each run, and a row for each setting in which they are not all alike."""
    if len(runs) < 2:
        return []
    facts = [
        flatten({section: run.config.as_json()[section] for section in PRETRAINING_SECTIONS})
        | {
            "withheld": ", ".join(run.manifest["withhold"]) or "nothing",
            "until": run.manifest["until"],
            "records": run.manifest["fingerprint"]["data"][:8],
            "training subjects": run.manifest["fingerprint"]["train"][:8],
            "step of the checkpoint": run.step,
            "parameters": f"{sum(array.size for array in run.parameters.values()):,}",
        }
        for run in runs.values()
    ]
    rows = [[name, *(str(of_run[name]) for of_run in facts)] for name in facts[0]]
    rows = [row for row in rows if len(set(row[1:])) > 1]
    return [list(map(Cell, row)) for row in [["Where the runs differ", *runs], *rows]] if rows else []


def was_pretraining_task(task: Labels, run: Run, dataset: Dataset) -> bool:
    """Whether the run learnt to predict any of the outcome's codes. Labels from elsewhere name none."""
    patterns = [
        *task.definition.get("codes", []),
        *(rule.rsplit(" ", 2)[0] for rule in task.definition.get("values", [])),
    ]
    covered = (
        dataset.related_to(patterns, required=False)
        if task.definition.get("mapped")
        else dataset.ontology.matching(patterns)
    )
    tasks = run.catalogue.tasks
    codes = tasks["code"].zip_with(tasks["kind"] != "value", tasks["code"].str.replace(r" \S+ \S+$", ""))
    return codes.is_in(dataset.ontology.codes.filter(covered).implode()).any()
