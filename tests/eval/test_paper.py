import datetime
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from eval import ceiling, screen
from eval.paper import __main__ as paper
from eval.paper.censoring import shares_to_keep
from eval.paper.lab import Lab
from eval.paper.scores import Scores, cell, resampled
from motor_jax.records import simulator
from tests.builders import read_meds, squeezed

TASKS, METHODS = ["heart_attack", "nafld"], ["probe", "cox"]
QUICKER = {"model.layers": 1, "model.latest_values": False, "corpus.wait_share": 0, "train.steps": 10}


def arguments(data, out, *more):
    options = ["--quick", "--bootstraps", 20, "--until", "2014-12-31", "--tasks", *TASKS, "--methods", "cox"]
    settings = [f"--set={name}={value}" for name, value in QUICKER.items()]
    return list(map(str, [data, out, *options, *settings, *more]))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    out = tmp_path_factory.mktemp("paper")
    motor_jax.simulate(data := out / "data", subjects=1_500, more_held_out=1_500, seed=1)
    motor_jax.simulate(out / "site", subjects=1_500, seed=2, other_site=True)
    paper.main(arguments(data, out, "--other-site", out / "site"))
    return Lab(data, out, TASKS, "tiny", QUICKER, methods=METHODS, bootstraps=20, quick=True)


def test_one_command_does_every_study_and_its_results_hold_no_rows(lab):
    summary = (lab.results / "README.md").read_text()
    for name in paper.STUDIES:
        assert f"({name}.md)" in summary
        assert all(
            any(map(str.isdigit, here))
            for _, _, here in json.loads((lab.results / f"{name}.json").read_text())
        )
    assert len(list(lab.results.glob("*.svg"))) == 6
    assert not any("mathdefault" in path.read_text() for path in lab.results.rglob("*.svg"))
    assert not list(lab.results.rglob("*.parquet"))


def test_figures_are_those_of_the_report(lab):
    report = pl.read_csv(lab.results / "report/metrics.csv").filter(metric="time_dependent_c")
    for method, scores in lab.scores(METHODS).items():
        assert_allclose(scores.by_task[:, 0], report.filter(method=method)["value"], atol=1e-6)
        assert str(cell(scores.mean)) in (lab.results / "methods.md").read_text()


def test_a_second_time_nothing_is_trained_and_other_settings_are_refused(lab, monkeypatch):
    before = (lab.results / "README.md").read_text()
    for name in ("prepare", "pretrain", "label", "fit", "compare"):
        monkeypatch.setattr(motor_jax, name, None)
    paper.main(arguments(lab.data, lab.out, "--other-site", lab.out / "site"))
    assert (lab.results / "README.md").read_text() == before
    with pytest.raises(SystemExit, match="was begun with other data, tasks or settings"):
        paper.main(arguments(lab.data, lab.out, "--set", "train.seed=1"))
    with pytest.raises(SystemExit, match=r"other_site was not done. It needs --other-site"):
        paper.main(arguments(lab.data, lab.out, "--studies", "other_site"))


def test_no_run_predicts_a_task_and_each_has_its_own_change(lab):
    runs = {path.parent.name: motor_jax.load_run(path) for path in lab.work.glob("runs/*/model")}
    assert all("ICD10CM/I21*" in run._manifest["withhold"] for run in runs.values())
    assert runs["next_code"].config.differences(runs["main"].config) == {
        "train.objective": ("next_code", "time_to_event")
    }
    few, every = (runs[name]._manifest["counts"]["Subjects"]["in train"] for name in ("subjects-25", "main"))
    assert few == pytest.approx(every / 4, rel=0.2)


def test_out_of_time_fits_see_nothing_later(lab):
    (path,) = lab.work.glob("labels/until-*/nafld-and-later.parquet")
    midnight = datetime.datetime.fromisoformat(path.parent.name.removeprefix("until-")) + datetime.timedelta(
        1
    )
    rows = lab.rows(path).with_columns(
        end=pl.col("prediction_time") + pl.duration(minutes=pl.col("days") * 1_440)
    )
    assert rows.filter(pl.col("split") != "held_out")["end"].max() <= midnight
    assert rows.filter(pl.col("prediction_time") >= midnight)["split"].unique().to_list() == ["held_out"]


@pytest.mark.parametrize("percent", [80, 95])
def test_thinning_reaches_its_share_and_leaves_the_scored_rows_whole(lab, percent):
    whole = lab.rows(lab.labels()["nafld"])
    rows = lab.rows(lab.thinned(f"test-{percent}", lambda own: shares_to_keep(percent, own))["nafld"])
    assert rows.filter(split="held_out").equals(whole.filter(split="held_out"))
    assert rows.filter(split="train")["is_case"].mean() == pytest.approx(1 - percent / 100, abs=0.005)


def test_tasks_share_their_resamples(lab):
    labels, (made,) = lab.labels(), lab.predictions(lab.run(), ["cox"], lab.labels())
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


def test_screening_scores_tuning_and_no_change_makes_no_difference(lab):
    table = screen.study(replace(lab, split="tuning"), {}, 1)
    assert "| mean | +0.000 (+0.000, +0.000) |" in squeezed(table)
    assert str(cell(lab.probe().mean)) not in table


def test_the_filters_errors_are_as_large_as_it_believes(data, labels):
    keys = pl.read_parquet(labels).select("subject_id", "prediction_time")
    belief = ceiling.believe(read_meds(data), keys)
    cohort, subject = (
        simulator.Cohort.draw(np.arange(1_500), np.random.default_rng([1, 0])),
        keys["subject_id"].to_numpy(),
    )
    days = (keys["prediction_time"].to_physical().to_numpy() - cohort.entry[subject]) / 86_400e6
    truth = (
        cohort.state[subject, (days // simulator.QUARTER_DAYS).astype(int)]
        - simulator.AGEING * belief.decades[:, None]
    )
    variance = np.einsum("si,rij,sj->rs", ceiling.STATE, belief.covariance, ceiling.STATE)
    errors = (belief.mean @ ceiling.STATE.T - truth) / variance**0.5
    assert_allclose([errors.mean(), errors.std()], [0, 1], atol=0.06)
    assert variance.mean() < 0.7 * truth.var()


def test_the_filter_scores_the_same_rows_as_the_methods(lab):
    (_, found, *_), *_ = ceiling.study(lab).tables
    assert float(found[-1].text) > lab.probe().mean[0]
