"""The studies of the MOTOR paper, on any MEDS folder."""

import json
from collections.abc import Callable, Sequence

import motor_jax
from motor_jax import MotorError
from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides
from motor_jax.io.outputs import PathLike, local_path
from motor_jax.io.pages.grids import Cell, as_markdown
from motor_jax.messages import Interrupted, log
from motor_jax.records.cutoff import DateLike, as_date
from motor_jax.studies.paper import less_data, pretraining, validation
from motor_jax.studies.paper.experiment import SIX_TASKS, Experiment
from motor_jax.studies.paper.methods import every_method, fit_time, subgroups
from motor_jax.studies.paper.results import Result

STUDIES: dict[str, tuple[str, Callable[[Experiment], Result]]] = {
    "methods": ("Every method (Table 1)", every_method),
    "objective": ("The pretraining objective (Table 2, Figure 2)", pretraining.objective),
    "ablations": ("Pieces, window and tasks (Figure 3)", pretraining.ablations),
    "fewer_labels": ("Fewer labels (Figure 4)", less_data.fewer_labels),
    "fewer_subjects": ("Fewer subjects (Figure 4)", less_data.fewer_subjects),
    "out_of_time": ("Out of time (J.6)", validation.out_of_time),
    "other_site": ("Another site (J.7)", validation.other_site),
    "fit_time": ("Time to fit (J.8)", fit_time),
    "pretraining_tasks": ("The pretraining tasks (J.9)", pretraining.pretraining_tasks),
    "censoring": ("Censoring (J.10)", less_data.censoring),
    "groups": ("Visits and subgroups (J.11, J.12)", subgroups),
}


@public
def study_paper(
    data: PathLike,
    out: PathLike,
    *,
    studies: Sequence[str] = (),
    tasks: Sequence[PathLike] = (),
    withhold_tasks: Sequence[PathLike] = (),
    methods: Sequence[str] = (),
    split: str = "held_out",
    bootstraps: int = 1_000,
    until: DateLike | None = None,
    other_site: PathLike | None = None,
    code_map: PathLike | None = None,
    quick: bool = False,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
) -> str:
    """Reruns the MOTOR paper's studies. The same call resumes.

    Parameters
    ----------
    data
        A MEDS folder.
    out
        The folder to write. Its results/ can be shared, and its work/ is patient data.
    studies
        By default all. docs/studies.md lists them.
    tasks
        Names, task files, or labels in Parquet. By default the paper's six.
    withhold_tasks
        More tasks whose codes pretraining never predicts, such as those of labels in Parquet.
    methods
        By default all that suit the labels.
    split
        Whose labels to score: `held_out`, or `tuning` while choosing settings.
    bootstraps
        Resamples of subjects for the intervals.
    until
        Where the study `out_of_time` cuts.
    other_site
        A second MEDS folder, for the study of that name.
    code_map
        A reviewed map of that site's codes. By default the one that `map` proposes.
    quick
        Whether to do only a few points of each study, with `tiny`.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.

    Returns
    -------
    str
        The page that sets each claim beside the figure found, in Markdown.

    Examples
    --------
    >>> motor_jax.study_paper("DATA", "study", studies=["methods"], tasks=["stroke"])
    """
    if unknown := [name for name in studies if name not in STUDIES]:
        raise MotorError(f"There is no study {unknown[0]!r}. The studies are {', '.join(STUDIES)}.")
    if split not in ("held_out", "tuning"):
        raise MotorError(f"--split must be held_out or tuning, not {split!r}.")
    experiment = Experiment(
        data=local_path(data),
        out=local_path(out),
        tasks=list(map(str, tasks or SIX_TASKS)),
        withheld=list(map(str, withhold_tasks)),
        config=str(config or ("tiny" if quick else "small")),
        overrides={"counts.features": "plain", "probe.prior": "plain", **(overrides or {})},  # the paper's
        methods=methods,
        split=split,
        bootstraps=bootstraps,
        until=as_date(until),
        other_site=None if other_site is None else local_path(other_site),
        code_map=None if code_map is None else local_path(code_map),
        quick=quick,
    )
    failures = _reproduce(
        experiment, studies or [name for name in STUDIES if name != "other_site" or other_site]
    )
    if failures:
        raise MotorError("\n".join(f"{name} was not done. {cause}" for name, cause in failures.items()))
    return (experiment.results / "README.md").read_text("utf-8")


def _reproduce(experiment: Experiment, names: Sequence[str]) -> dict[str, str]:
    """Returns why each study that could not be done was not. The rest go on."""
    experiment.labels()
    run = motor_jax.load_run(experiment.run())
    failures = {}
    for name in names:
        title, study = STUDIES[name]
        log.info(f"\n== {title} ==")
        try:
            study(experiment).write(experiment.results, name, title)
        except Interrupted:
            raise
        except MotorError as error:
            failures[name] = str(error)
    size = sum(array.size for array in run.parameters.values())
    parts = [
        "# The paper's claims\n",
        f"The run has {size:,} parameters. Figures are of {experiment.metric} on {experiment.split} subjects, "
        "as a mean over the tasks. Brackets are 95% intervals from resampling subjects, "
        "unless a study says otherwise.\n",
    ]
    for name, (title, _) in STUDIES.items():
        if (path := experiment.results / f"{name}.json").exists():
            rows = [["", "The paper", "Here"], *json.loads(path.read_text("utf-8"))]
            parts += [f"## [{title}]({name}.md)\n", as_markdown([list(map(Cell, row)) for row in rows])]
    experiment.results.mkdir(exist_ok=True)
    (experiment.results / "README.md").write_text("\n".join(parts), "utf-8")
    log.info("\n".join(parts))
    return failures
