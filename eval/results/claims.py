"""The paper's claims on real records, each beside the paper's own figure."""

import json

import numpy as np

import motor_jax
from eval.results import few_labels, headline, intervals, other_site, scaling
from eval.results.benchmark import EACH_BEST, OUR_BASELINES, RESAMPLES, Benchmark, Scores
from eval.results.sets import SETS
from eval.results.study import Study
from motor_jax.io.layouts import RUN
from motor_jax.io.outputs import new_folder
from motor_jax.io.pages.grids import Cell

_STUDIES = (
    "objective",
    "pretraining_tasks",
)  # the other claims share the headline's fits, or the scaling's runs
_OUR_DEFAULTS = {"counts.features": "all", "probe.prior": "tasks"}  # the study's are the paper's
_FINETUNED_ON_MEPS = "labels/admission.parquet"
_NOT_RUN = Cell("")


def paper_study(study: Study) -> list[list[str]]:
    """The claims of `motor study paper` on MEPS: what each says, the paper's figure and ours."""
    split = study.split("meps")
    out = study.out / "paper"
    if not (main := out / "work/runs/main/model").exists():  # the study would pretrain the same run again
        with new_folder(main, False, RUN) as scratch:
            motor_jax.load_run(split.run()).save(scratch)
    motor_jax.study_paper(
        split.data,
        out,
        studies=_STUDIES,
        tasks=split.task_files,
        withhold_tasks=split.withheld,
        bootstraps=RESAMPLES,
        overrides=_OUR_DEFAULTS,
    )
    return [claim for name in _STUDIES for claim in json.loads((out / f"results/{name}.json").read_bytes())]


def finetuned_on_meps(study: Study) -> Scores:
    split = study.split(SETS["meps"]._replace(tasks=_FINETUNED_ON_MEPS))
    return Benchmark(split, seeds=1).scores(("finetune", "probe", "scratch", *OUR_BASELINES))


def with_fewer_subjects(study: Study) -> dict[int, np.ndarray]:
    """By the divisor. These are the scaling's runs, scored on the held-out subjects."""
    return {divisor: scaling.point(study.split("meps"), divisor).probe for divisor in scaling.DIVISORS}


def _gains(method: str, over: str, *columns: Scores | None) -> list[Cell]:
    return [
        _NOT_RUN if scores is None else intervals.gain(scores[method], scores[over]) for scores in columns
    ]


def write(study: Study) -> None:
    meps = study.benchmark("meps").scores(headline.METHODS_ON["meps"])
    admission = finetuned_on_meps(study)
    deaths = study.benchmark("physionet2012").scores(headline.METHODS)
    hourly = study.benchmark("hourly").columns(headline.METHODS)
    at_a, at_b = (hourly[f"AUROC at {hospital}"] for hospital in "AB")
    few_on_meps, few_deaths = (
        every | study.benchmark(name).scores(["probe"], few_labels.PERCENTS[0])
        for name, every in [("meps", meps), ("physionet2012", deaths)]
    )
    subjects = {f"{divisor}": scores for divisor, scores in with_fewer_subjects(study).items()}
    later = other_site.from_icd9(study)

    def over_best(method: str, *columns: Scores | None) -> list[Cell]:
        return _gains(method, EACH_BEST, *columns)

    claims = [
        ("probe over the best baseline", "+4.4%", over_best("probe", meps, deaths, at_a)),
        ("finetune over the best baseline †", "+5.0%", over_best("finetune", admission, deaths, at_a)),
        ("finetune over probe †", "+0.6%", _gains("finetune", "probe", admission, deaths, at_a)),
        ("finetune over scratch †", "+5.5%", _gains("finetune", "scratch", admission, deaths, at_a)),
        (
            f"probe on {few_labels.PERCENTS[0]}% of the labels, over the best baseline on all",
            "A tie",
            over_best("probe", few_on_meps, few_deaths, None),
        ),
        ("Pretraining on a quarter of the subjects", "Worse", _gains("4", "1", subjects, None, None)),
        ("On a sixteenth", "Far worse", _gains("16", "1", subjects, None, None)),
        *((what, paper, [Cell(here), _NOT_RUN, _NOT_RUN]) for what, paper, here in paper_study(study)),
        ("In later years, probe over the best baseline", "+10.2%", over_best("probe", later, None, None)),
        ("At another hospital, the same", "+7.1%", over_best("probe", None, None, at_b)),
    ]
    rows = {what: [Cell(paper), *cells] for what, paper, cells in claims}
    study.table("claims", ["", "The paper", "MEPS", "PhysioNet 2012", "PhysioNet 2019"], rows)
