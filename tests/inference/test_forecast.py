import jax
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from eval.forecasts import expected_over_observed
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from motor_jax.inference.embed import forward
from motor_jax.kernels.compute import Compute
from motor_jax.pretraining import task_scores
from motor_jax.ragged import keyed_uniform
from motor_jax.runs.run import Run
from tests.builders import at, column, logged, motor, write_meds


def test_a_forecast_is_the_hazard_that_pretraining_fits(causal):
    run = motor_jax.load_run(causal.run)
    asked = causal.labels.head(20)
    states = column(motor_jax.embed(run, causal.data, asked), "embedding").astype(np.float32)
    head = run.network.head.factors(jax.numpy.asarray(states), Compute().dtype)
    trained = np.exp(jax.numpy.einsum("rpd,kd->rkp", head.states, head.weights) + head.biases.T)
    forecast = motor_jax.forecast(run, causal.data, asked, code="OUTCOME", split="all")
    assert_allclose(column(forecast, "hazards_per_day"), trained[:, run.tasks.index("OUTCOME")], rtol=1e-4)
    assert_allclose(
        column(forecast, "competing_hazards_per_day"), trained[:, run.tasks.index("MEDS_DEATH")], rtol=1e-4
    )
    assert (
        "competing_hazards_per_day"
        not in motor_jax.forecast(run, causal.data, asked, code="MEDS_DEATH", split="all").column_names
    )


def test_with_no_labels_a_forecast_ranks_as_the_probe_does_and_expects_the_events_seen(causal):
    probe = motor_jax.fit("probe", causal.data, causal.labels, run=causal.run)
    forecast = motor_jax.forecast(causal.run, causal.data, causal.labels, code="OUTCOME")
    scores = motor_jax.evaluate(
        causal.labels, [motor_jax.predict(probe, causal.data, causal.labels), forecast], bootstraps=0
    )
    own = pl.DataFrame(scores).filter(method="forecast", metric="time_dependent_c").row(named=True)
    assert own["value"] > 0.65
    assert abs(own["difference"]) < 0.04
    assert 0.8 < expected_over_observed(causal.labels, forecast) < 1.25


def test_a_tasks_tuning_c_is_what_evaluate_gives_its_forecast(causal, monkeypatch):
    store = Corpus.open(causal.data.parent / "corpus").tuning
    row = store.rows.offsets[:-1] + (keyed_uniform(np.arange(len(store))) * store.rows.lengths).astype(int)
    tuning = pl.read_parquet(causal.data / "metadata/subject_splits.parquet").filter(split="tuning")
    moments = tuning.select(
        "subject_id", prediction_time=store.rows.items["time"][row].astype("datetime64[us]")
    )
    events = pl.read_parquet(causal.data / "data/*.parquet").join(moments, "subject_id")
    later = events.filter(
        pl.col("time") > pl.col("prediction_time"), pl.col("code").is_in(["OUTCOME", "OBSERVATION_END"])
    )
    labels = (
        later.sort("time", pl.col("code") != "OUTCOME")
        .unique("subject_id", keep="first")
        .select(
            "subject_id",
            "prediction_time",
            days=(pl.col("time") - pl.col("prediction_time")).dt.total_minutes() / 1_440,
            observed=pl.col("code") == "OUTCOME",
        )
    )
    forecast = motor_jax.forecast(causal.run, causal.data, labels, code="OUTCOME", split="tuning")
    (task,) = motor_jax.list_tasks(causal.run, "The OUTCOME itself").to_pylist()
    assert task["tuning_events"] == labels["observed"].sum()
    run = motor_jax.load_run(causal.run)
    number = run.tasks.index("OUTCOME")
    assert task["tuning_c"] == task_scores.task_scores(run, store)["tuning_c"][number]

    def rounded(hazards):
        """Many subjects have the same history, and the last bits of a float would break their ties at random."""
        return np.exp(np.log(np.asarray(hazards, np.float64)).round(2))

    hazards_per_day = Run.hazards_per_day
    monkeypatch.setattr(Run, "hazards_per_day", lambda *given: rounded(hazards_per_day(*given)))
    tied = pl.DataFrame(forecast).select("subject_id", "prediction_time", "piece_starts_days")
    tied = tied.with_columns(hazards_per_day=pl.Series(rounded(column(forecast, "hazards_per_day")).tolist()))
    assert task_scores.task_scores(run, store)["tuning_c"][number] == pytest.approx(
        column(motor_jax.evaluate(labels, tied, bootstraps=0), "value")[0], abs=1e-3
    )
    assert motor("tasks", causal.run, "itself").stdout.splitlines()[1].split()[:3] == [
        f"{task['tuning_c']:.3f}",
        f"{task['subjects']:,}",
        "OUTCOME",
    ]


def test_one_subjects_risks_compile_nothing_after_the_first(causal):
    motor_jax.rank_risks(causal.run, causal.data, 0, at(20))
    compiled = forward._cache_size()
    for subject, day in [(1, 0), (2, 20), (3, 20)]:
        motor_jax.rank_risks(causal.run, causal.data, subject, at(day))
    assert forward._cache_size() == compiled


def test_the_most_raised_risk_is_the_one_that_the_record_causes(causal):
    ranked = motor_jax.rank_risks(causal.run, causal.data, 0, at(20), horizon=100, by="ratio").to_pylist()
    assert ranked[0]["code"] == "OUTCOME"
    asked = pl.DataFrame({"subject_id": [0], "prediction_time": [at(20)]})
    forecast = motor_jax.forecast(causal.run, causal.data, asked, code="OUTCOME", horizons=[100])
    assert ranked[0]["risk"] == pytest.approx(forecast["absolute_risk_100d"][0].as_py())
    highest = column(motor_jax.rank_risks(causal.run, causal.data, "0", "2020-01-21 12:00"), "risk")
    assert np.all(np.diff(highest) <= 0)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("ICD10CM/I21.4", "as it was withheld"),
        ("DX/HEART.0.3", "but the broader DX/HEART"),
        ("RX/GTU.0", "The nearest: RX/"),
    ],
)
def test_a_code_that_is_no_task_is_told_why_and_what_is(code, message, data, labels, run):
    with pytest.raises(MotorError, match=message):
        motor_jax.forecast(run, data, labels, code=code)


def test_a_next_code_run_learns_and_serves_a_probe_but_no_forecast(causal, tmp_path):
    settings = {"train.objective": "next_code", "train.steps": 90}
    motor_jax.pretrain(causal.data.parent / "corpus", tmp_path / "run", overrides=settings)
    assert logged(tmp_path / "run", "tuning_loss")[-1] < np.mean(logged(tmp_path / "run", "loss")[:3])
    probe = motor_jax.fit("probe", causal.data, causal.labels, run=tmp_path / "run")
    scores = motor_jax.evaluate(
        causal.labels, motor_jax.predict(probe, causal.data, causal.labels), bootstraps=0
    )
    assert column(scores, "value")[0] > 0.6
    with pytest.raises(MotorError, match="has no curves"):
        motor_jax.forecast(tmp_path / "run", causal.data, causal.labels, code="OUTCOME")


@pytest.mark.usefixtures("_optimised")
def test_a_forecast_of_a_chronic_disease_expects_the_first_occurrences_that_happen(tmp_path):
    """Each of 12 diseases begins at a rate of 1 in 1,500 days, and is then recorded at every visit."""
    rng = np.random.default_rng(0)
    onset = rng.exponential(1_500, (1_200, 12))
    rows = [(s, at(day), "VISIT") for s in range(1_200) for day in range(0, 601, 100)]
    rows += [
        (s, time, f"DX/{n}") for s, time, _ in rows for n in np.flatnonzero(onset[s] < (time - at(0)).days)
    ]
    data = write_meds(tmp_path / "data", rows + [(s, at(600), "OBSERVATION_END") for s in range(1_200)])
    settings = {"corpus.first_occurrences": True, "corpus.wait_share": 0, "train.steps": 150}
    motor_jax.prepare(data, tmp_path / "corpus", config="tiny", overrides=settings)
    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run")
    asked = pl.DataFrame({"subject_id": range(1_200), "prediction_time": at(200)})
    forecast = motor_jax.forecast(tmp_path / "run", data, asked, code="DX/3", horizons=[401])
    risk, has_had = column(forecast, "risk_401d"), onset[:, 3] < 200
    assert risk[~has_had].mean() == pytest.approx(np.mean(onset[~has_had, 3] < 600), rel=0.2)
    assert risk[has_had].min() > risk[~has_had].max()
    assert not any("first" in code for code in motor_jax.list_tasks(tmp_path / "run")["code"].to_pylist())


def test_a_run_with_no_targets_at_quiet_moments_forecasts_only_after_events(causal):
    keys = pl.DataFrame({"subject_id": [1, 1], "prediction_time": [at(20), at(25)]})
    table = motor_jax.forecast(causal.run, causal.data, keys, code="OUTCOME", horizons=100)
    assert table["reason"].to_pylist() == [
        None,
        "the model was fitted at days with events, and this is another",
    ]
    with pytest.raises(MotorError, match="cannot give a risk by day 3650"):
        motor_jax.forecast(causal.run, causal.data, keys, code="OUTCOME", horizons=3_650)
