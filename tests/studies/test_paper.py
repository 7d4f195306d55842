import datetime
import json
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from eval import ceiling, screen
from motor_jax import metrics
from motor_jax.evaluation.groups import BY_VISITS, groups_of
from motor_jax.labels.file import read_labels
from motor_jax.predictions.curves import KEYS
from motor_jax.records.dataset import Dataset
from motor_jax.simulation import simulator
from motor_jax.studies.paper import study as paper
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.less_data import shares_to_keep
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


def claims_of(experiment, name):
    return [here for _, _, here in json.loads((experiment.results / f"{name}.json").read_text())]


def mean_c(work, predictions, labels="labels/whole/{}.parquet", weigh=None):
    """Over the tasks, from the files that the studies left in `work`. `weigh` gives the scored rows' weights."""
    scores = []
    for task in TASKS:
        (predicted,) = work.glob(predictions.format(task))
        (labelled,) = work.glob(labels.format(task))
        rows = pl.read_parquet(labelled).join(pl.read_parquet(predicted), KEYS)
        weight = np.ones(len(rows)) if weigh is None else weigh(rows)
        rows = rows.filter(weight > 0)
        if rows.filter("observed")["subject_id"].n_unique() < 10:
            return np.nan
        options = {"piece_starts_days": rows["piece_starts_days"][0], "weight": weight[weight > 0]}
        hazards = rows["hazards_per_day"].to_list()
        scores.append(metrics.time_dependent_c(rows["observed"], rows["days"], hazards, **options))
    return np.mean(scores)


def fitted(method="probe", run="main", labels="{}"):
    return f"fits/{run}/{labels}/{method}/predictions-held_out.parquet"


def assert_claims(experiment, name, *figures):
    """Each claim starts with that figure. An interval may follow."""
    assert [claim.split(" (")[0] for claim in claims_of(experiment, name)] == list(figures)


def test_the_claims_on_methods_and_runs_are_the_gains_in_their_predictions(experiment):
    c = partial(mean_c, experiment.work)
    probe = c(fitted())
    assert_claims(experiment, "methods", f"{probe / c(fitted('cox')) - 1:+.1%}")
    assert_claims(experiment, "objective", f"{probe / c(fitted(run='next_code')) - 1:+.1%}")
    assert_claims(experiment, "ablations", f"{c(fitted(run='pieces-*')) / probe - 1:+.1%}")
    assert_claims(experiment, "fewer_subjects", f"{c(fitted(run='subjects-25')) / probe - 1:+.1%}")


def test_the_claims_on_thinned_labels_are_of_the_probes_that_were_fitted_to_them(experiment):
    def c(name):
        return mean_c(experiment.work, fitted(labels="{}-" + name))

    cox = mean_c(experiment.work, fitted("cox"))
    assert_claims(experiment, "fewer_labels", f"{(c('25-0') + c('25-1')) / 2 - cox:+.3f}")
    assert_claims(experiment, "censoring", f"{c('censored-90-0') / c('censored-80-0') - 1:+.1%}")


def test_the_claims_out_of_time_compare_later_rows_with_earlier_ones(experiment):
    def c(method, is_later):
        def weigh(rows):
            return ((rows["prediction_time"].dt.year() > 2014) == is_later).to_numpy().astype(float)

        predictions = fitted(method, "until-*", "{}-and-later")
        return mean_c(experiment.work, predictions, "labels/until-*/{}-and-later.parquet", weigh)

    margin = c("probe", True) / c("cox", True) - 1
    probe, cox = (c(method, True) - c(method, False) for method in METHODS)
    assert_claims(
        experiment, "out_of_time", f"{margin:+.1%}", f"{probe:+.3f}", f"{cox:+.3f}", f"{probe - cox:+.3f}"
    )


def test_the_claims_at_another_site_are_over_that_sites_baseline(experiment):
    (work,) = experiment.work.glob("site-*/work")
    local = mean_c(work, "mapped-*/fits/{}/probe/predictions-held_out.parquet")
    moved = mean_c(work, "mapped-*/{}-moved.parquet")
    cox = mean_c(work, fitted("cox"))
    assert_claims(experiment, "other_site", f"{local / cox - 1:+.1%}", f"{moved / cox - 1:+.1%}")


def test_the_claims_on_groups_are_of_their_rows_and_weights(experiment):
    dataset = Dataset(experiment.data, motor_jax.load_run(experiment.run()).config.records)
    found = {}

    def weigh(name, rows):
        key = rows["days"].to_numpy().tobytes()
        if key not in found:
            labels = read_labels(rows.select(*KEYS, "days", "observed"))
            found[key] = list(groups_of(labels, ["visits", "sex", "age"], dataset))
        weight = np.zeros(len(rows))
        for group in found[key]:
            if group.name == name:
                weight[group.rows] = group.weight
        return weight

    def lead(name):
        probe, cox = (
            mean_c(experiment.work, fitted(method), weigh=partial(weigh, name)) for method in METHODS
        )
        return probe - cox

    by_visits = lead(BY_VISITS)
    names = {group.name for groups in found.values() for group in groups} - {BY_VISITS}
    leads = [value for value in map(lead, names) if not np.isnan(value)]
    assert len(leads) >= 2
    assert_claims(
        experiment, "groups", f"{by_visits:+.3f}", f"{sum(value > 0 for value in leads)} of {len(leads)}"
    )


def test_the_claims_on_time_and_on_pretraining_tasks_are_of_what_was_measured(experiment):
    seconds = json.loads((experiment.work / "fit-seconds.json").read_text())
    ((probe, forest),) = seconds[max(seconds, key=int)]
    assert_claims(experiment, "fit_time", f"{forest / probe:.1f}")
    scores = pl.DataFrame(motor_jax.list_tasks(experiment.run()))["tuning_c"]
    assert_claims(experiment, "pretraining_tasks", f"{scores.median():.3f}")


def test_one_command_does_every_study_and_its_results_hold_no_rows(experiment):
    summary = (experiment.results / "README.md").read_text()
    for name in paper.STUDIES:
        assert f"({name}.md)" in summary
        assert all(here in summary for here in claims_of(experiment, name))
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


def test_the_codes_of_a_labels_file_can_be_withheld(data, labels, tmp_path, monkeypatch):
    monkeypatch.setattr(motor_jax, "pretrain", Mock(side_effect=SystemExit("prepared")))
    with pytest.raises(SystemExit, match="prepared"):
        run_here(
            "study", "paper", data, tmp_path, "--quick", "--task", labels, "--withhold-task", "heart_attack"
        )
    assert (
        "ICD10CM/I21*" in json.loads((tmp_path / "work/runs/main/corpus/corpus.json").read_text())["withhold"]
    )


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
    rows = experiment.rows(experiment.thinned(f"test-{percent}", partial(shares_to_keep, percent))["nafld"])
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
