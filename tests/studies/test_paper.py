import datetime
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from eval import ceiling, screen
from motor_jax.simulation import simulator
from motor_jax.studies.paper import study as paper
from motor_jax.studies.paper.censoring import shares_to_keep
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.scores import Scores, cell, resampled
from tests.builders import read_meds, run_here, squeezed

TASKS = ["heart_attack", "nafld"]
METHODS = ["probe", "cox"]
QUICKER = {"model.layers": 1, "model.latest_values": False, "corpus.wait_share": 0, "train.steps": 10}


def study(data, out, *more):
    options = ["--quick", "--bootstraps", 20, "--until", "2014-12-31", "--methods", "cox"]
    options += [f"--task={task}" for task in TASKS] + [
        f"--set={name}={value}" for name, value in QUICKER.items()
    ]
    with pytest.raises(SystemExit) as ended:
        run_here("study", "paper", data, out, *options, *more)
    return ended.value.code


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    out = tmp_path_factory.mktemp("paper")
    motor_jax.simulate(data := out / "data", subjects=1_500, more_held_out=1_500, seed=1)
    motor_jax.simulate(out / "site", subjects=1_500, seed=2, other_site=True)
    assert study(data, out, "--other-site", out / "site") == 0
    settings = QUICKER | {"counts.features": "plain", "probe.prior": "plain"}
    return Experiment(data, out, TASKS, "tiny", settings, methods=METHODS, bootstraps=20, quick=True)


def test_one_command_does_every_study_and_its_results_hold_no_rows(experiment):
    summary = (experiment.results / "README.md").read_text()
    for name in paper.STUDIES:
        assert f"({name}.md)" in summary
        assert all(
            any(map(str.isdigit, here))
            for _, _, here in json.loads((experiment.results / f"{name}.json").read_text())
        )
    assert len(list(experiment.results.glob("*.svg"))) == 6
    assert not any("mathdefault" in path.read_text() for path in experiment.results.rglob("*.svg"))
    assert not list(experiment.results.rglob("*.parquet"))


def test_figures_are_those_of_the_report(experiment):
    report = pl.read_csv(experiment.results / "report/metrics.csv").filter(metric="time_dependent_c")
    for method, scores in experiment.scores(METHODS).items():
        expected = [*scores.by_task[:, 0], scores.mean[0]]
        assert_allclose(expected, report.filter(method=method)["value"], atol=1e-6)
        assert str(cell(scores.mean)) in (experiment.results / "methods.md").read_text()


def test_a_second_time_nothing_is_trained_and_other_settings_are_refused(experiment, monkeypatch):
    before = (experiment.results / "README.md").read_text()
    for name in ("prepare", "pretrain", "label", "fit", "compare"):
        monkeypatch.setattr(motor_jax, name, None)
    assert study(experiment.data, experiment.out, "--other-site", experiment.out / "site") == 0
    assert (experiment.results / "README.md").read_text() == before
    assert "was begun with other data, tasks or settings" in study(
        experiment.data, experiment.out, "--set", "train.seed=1"
    )
    assert "other_site was not done. It needs --other-site" in study(
        experiment.data, experiment.out, "--studies", "other_site"
    )


def test_no_run_predicts_a_task_and_each_has_its_own_change(experiment):
    runs = {path.parent.name: motor_jax.load_run(path) for path in experiment.work.glob("runs/*/model")}
    assert all("ICD10CM/I21*" in run.manifest["withhold"] for run in runs.values())
    assert runs["next_code"].config.differences(runs["main"].config) == {
        "train.objective": ("next_code", "time_to_event")
    }
    few, every = (runs[name].manifest["counts"]["Subjects"]["in train"] for name in ("subjects-25", "main"))
    assert few == pytest.approx(every / 4, rel=0.2)


def test_out_of_time_fits_see_nothing_later(experiment):
    (path,) = experiment.work.glob("labels/until-*/nafld-and-later.parquet")
    midnight = datetime.datetime.fromisoformat(path.parent.name.removeprefix("until-")) + datetime.timedelta(
        1
    )
    rows = experiment.rows(path).with_columns(
        end=pl.col("prediction_time") + pl.duration(minutes=pl.col("days") * 1_440)
    )
    assert rows.filter(pl.col("split") != "held_out")["end"].max() <= midnight
    assert rows.filter(pl.col("prediction_time") >= midnight)["split"].unique().to_list() == ["held_out"]


@pytest.mark.parametrize("percent", [80, 95])
def test_thinning_reaches_its_share_and_leaves_the_scored_rows_whole(experiment, percent):
    whole = experiment.rows(experiment.labels()["nafld"])
    rows = experiment.rows(
        experiment.thinned(f"test-{percent}", lambda own: shares_to_keep(percent, own))["nafld"]
    )
    assert rows.filter(split="held_out").equals(whole.filter(split="held_out"))
    assert rows.filter(split="train")["is_case"].mean() == pytest.approx(1 - percent / 100, abs=0.005)


def test_tasks_share_their_resamples(experiment):
    labels = experiment.labels()
    (made,) = experiment.predictions(experiment.run(), ["cox"], experiment.labels())
    once, twice = (
        resampled(dict.fromkeys(names, labels["nafld"]), dict.fromkeys(names, made["cox"]["nafld"]), 200)
        for names in ("a", "ab")
    )
    assert cell(twice.mean) == cell(once.mean)  # a second copy of a task brings no certainty
    theirs = pl.DataFrame(motor_jax.evaluate(labels["nafld"], made["cox"]["nafld"], bootstraps=200)).row(
        0, named=True
    )
    assert_allclose(np.quantile(once.mean[1:], [0.025, 0.975]), [theirs["low"], theirs["high"]], atol=0.04)
    assert cell(Scores(np.full((1, 21, 11), np.nan)).mean).text == "too few events"


def test_screening_scores_tuning_and_no_change_makes_no_difference(experiment):
    table = screen.study(replace(experiment, split="tuning"), {}, 1)
    assert "| mean | +0.000 (+0.000, +0.000) |" in squeezed(table)
    assert str(cell(experiment.probe().mean)) not in table


def test_the_filters_errors_are_as_large_as_it_believes(data, labels):
    keys = pl.read_parquet(labels).select("subject_id", "prediction_time")
    belief = ceiling.believe(read_meds(data), keys)
    cohort = simulator.Population.draw(np.arange(1_500), np.random.default_rng([1, 0]))
    subject = keys["subject_id"].to_numpy()
    days = (keys["prediction_time"].to_physical().to_numpy() - cohort.entry[subject]) / 86_400e6
    truth = (
        cohort.state[subject, (days // simulator.QUARTER_DAYS).astype(int)]
        - simulator.AGEING * belief.decades[:, None]
    )
    variance = np.einsum("si,rij,sj->rs", ceiling.STATE, belief.covariance, ceiling.STATE)
    errors = (belief.mean @ ceiling.STATE.T - truth) / variance**0.5
    assert_allclose([errors.mean(), errors.std()], [0, 1], atol=0.06)
    assert variance.mean() < 0.7 * truth.var()


def test_the_filter_scores_the_same_rows_as_the_methods(experiment):
    (_, found, *_), *_ = ceiling.study(experiment).tables
    assert float(found[-1].text) > experiment.probe().mean[0]
