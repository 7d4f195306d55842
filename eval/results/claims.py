"""The paper's claims on real records, each beside the paper's own figure."""

import json

import numpy as np
import polars as pl

import motor_jax
from data_prep.meps import FIRST_YEAR
from eval.results import few_labels, headline, intervals, other_site, scaling
from eval.results.benchmark import OUR_BASELINES, RESAMPLES, Benchmark, Scores
from eval.results.headline import BEST, with_best
from eval.results.sets import LAST_EARLIER_YEAR, SETS
from eval.results.study import Study
from motor_jax.io.layouts import RUN
from motor_jax.io.outputs import new_folder
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import Labels
from motor_jax.studies.paper.scores import Weigher

_STUDIES = (
    "objective",
    "pretraining_tasks",
)  # the other claims share the headline's fits, or the scaling's runs
_OUR_DEFAULTS = {"counts.features": "all", "probe.prior": "tasks"}  # the study's are the paper's
_FINETUNED_ON_MEPS = "labels/admission.parquet"
_OUT_OF_TIME = ("auto", "probe", *OUR_BASELINES)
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


def out_of_time(study: Study) -> dict[str, Scores]:
    """MEPS's labels files cannot be cut at a date. So the models learn from the panels that ended first."""
    benchmark = Benchmark(study.split(SETS["meps"]._replace(split="earlier_panels")), seeds=1)
    return {
        title: with_best(benchmark.scores(_OUT_OF_TIME, group=(name, _of_panels(is_later))))
        for title, name, is_later in [("The same years", "earlier", False), ("Later years", "later", True)]
    }


def _of_panels(is_later: bool) -> Weigher:
    def weigh(labels: Labels) -> np.ndarray:
        first_year = pl.DataFrame({"subject_id": labels.subject_ids}).select(FIRST_YEAR).to_series()
        return (first_year.to_numpy() > LAST_EARLIER_YEAR) == is_later

    return weigh


def finetuned_on_meps(study: Study) -> Scores:
    split = study.split(SETS["meps"]._replace(tasks=_FINETUNED_ON_MEPS))
    return with_best(Benchmark(split, seeds=1).scores(headline.METHODS))


def with_fewer_subjects(study: Study) -> dict[int, np.ndarray]:
    """By the divisor. These are the scaling's runs, scored on the held-out subjects."""
    return {divisor: scaling.point(study.split("meps"), divisor).probe for divisor in scaling.DIVISORS}


def _gains(method: str, over: str, *columns: Scores | None) -> list[Cell]:
    return [
        _NOT_RUN if scores is None else intervals.gain(scores[method], scores[over]) for scores in columns
    ]


def write(study: Study) -> None:
    times = out_of_time(study)
    study.table("out-of-time", ["Mean C-index", *times], headline.rows_of(times))

    meps = with_best(study.benchmark("meps").scores(headline.WITHOUT_FINETUNE))
    admission = finetuned_on_meps(study)
    deaths = with_best(study.benchmark("physionet2012").scores(headline.METHODS))
    hourly = study.benchmark("hourly").columns(headline.METHODS)
    at_a, at_b = (with_best(hourly[f"AUROC at {hospital}"]) for hospital in "AB")
    few_on_meps, few_deaths = (
        every | {"few": study.benchmark(name).scores(["probe"], few_labels.PERCENTS[0])["probe"]}
        for name, every in [("meps", meps), ("physionet2012", deaths)]
    )
    subjects = {f"{divisor}": scores for divisor, scores in with_fewer_subjects(study).items()}
    icd10 = other_site.icd10(study)
    icd10[BEST] = icd10[intervals.best(icd10, other_site.LOCAL_BASELINES)]
    icd10["probe"] = icd10[other_site.LOCAL_PROBE]
    claims = [
        ("probe over the best baseline", "+4.6%", _gains("probe", BEST, meps, deaths, at_a)),
        ("finetune over the best baseline", "+4.6%", _gains("finetune", BEST, admission, deaths, at_a)),
        ("finetune over probe", "+0.6%", _gains("finetune", "probe", admission, deaths, at_a)),
        ("finetune over scratch", "+5.5%", _gains("finetune", "scratch", admission, deaths, at_a)),
        (
            f"probe on {few_labels.PERCENTS[0]}% of the labels, over the best baseline on all",
            "A tie",
            _gains("few", BEST, few_on_meps, few_deaths, None),
        ),
        ("Pretraining on a quarter of the subjects", "Worse", _gains("4", "1", subjects, None, None)),
        ("On a sixteenth", "Far worse", _gains("16", "1", subjects, None, None)),
        (
            "In later years, probe over the best baseline",
            "+10.2%",
            _gains("probe", BEST, times["Later years"], None, None),
        ),
        ("At another site, probe over the best baseline", "+7.1%", _gains("probe", BEST, icd10, None, at_b)),
        *((what, paper, [Cell(here), _NOT_RUN, _NOT_RUN]) for what, paper, here in paper_study(study)),
    ]
    rows = {what: [Cell(paper), *cells] for what, paper, cells in claims}
    study.table("claims", ["", "The paper", "MEPS", "PhysioNet 2012", "PhysioNet 2019"], rows)
