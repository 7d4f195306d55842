from dataclasses import replace
from unittest.mock import Mock

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import motor_jax
from motor_jax import MotorError
from motor_jax.kernels.compute import Compute
from motor_jax.labels.file import read_labels
from motor_jax.methods.adaptation.examples import Examples, JointExamples, _store_of
from motor_jax.methods.adaptation.finetune import TaskModel, _loss_function
from tests.builders import as_time, column, with_split


def with_known_hazard(data, labels, is_at_high_risk):
    """Eight outcomes for each label. The hazard is e² times as high for some, by their sex and age."""
    events = pl.read_parquet(data / "data/*.parquet")
    is_woman = pl.col("subject_id").is_in(events.filter(code="SEX/F")["subject_id"].implode())
    births = events.filter(code="MEDS_BIRTH").select("subject_id", birth="time")
    age = pl.col("prediction_time") - pl.col("birth")
    table = with_split(data, labels).join(births, "subject_id")
    table = table.with_columns(rate=(2.0 * is_at_high_risk(is_woman, age > age.median())).exp() / 2_000).drop(
        "birth"
    )
    later = [table.with_columns(pl.col("prediction_time") + pl.duration(microseconds=n)) for n in range(8)]
    table = pl.concat(later).sort("subject_id", "prediction_time")
    event = np.random.default_rng(0).exponential(1 / table["rate"].to_numpy())
    return table.with_columns(days=np.minimum(event, 1_000), observed=event < 1_000).drop("competing")


def held_out_risks(model, data, labels):
    return column(motor_jax.predict(model, data, labels, horizons=[300]), "risk_300d")


@pytest.fixture(scope="module")
def cause(data, labels):
    return with_known_hazard(data, labels, lambda is_woman, _: is_woman)


@pytest.mark.parametrize("method", ["finetune", "scratch"])
def test_a_network_learns_a_known_hazard_and_reloads(method, data, labels, cause, run, tmp_path):
    """A probe finds an effect of sex. So fine-tuning must find one of sex and age together, and of neither alone."""
    if method == "finetune":
        cause = with_known_hazard(data, labels, lambda is_woman, is_older: is_woman == is_older)
    settings = {"finetune.epochs": 5, "finetune.learning_rates": [0.01]}
    model = motor_jax.fit(method, data, cause, tmp_path / "model", run=run, overrides=settings)
    assert model.chosen["step"] > 0
    risks = held_out_risks(model, data, cause)
    truth = 1 - np.exp(-300 * cause.filter(split="held_out")["rate"])
    assert np.abs(risks - truth.to_numpy()).mean() < 0.07  # one risk for everyone would be off by 0.26
    assert_allclose(held_out_risks(tmp_path / "model", data, cause), risks, rtol=1e-6)
    with pytest.raises(MotorError, match="was fine-tuned"):
        motor_jax.list_tasks(tmp_path / "model/run")


@pytest.mark.parametrize("method", ["finetune", "scratch"])
def test_a_network_cannot_predict_shuffled_outcomes(method, data, cause, run):
    shuffled = cause.with_columns(pl.col("days", "observed").shuffle(1))
    model = motor_jax.fit(
        method, data, shuffled, run=run, overrides={"finetune.epochs": 5, "finetune.learning_rates": [0.01]}
    )
    scores = motor_jax.evaluate(shuffled, motor_jax.predict(model, data, shuffled), bootstraps=0).to_pylist()
    assert scores[1]["value"] == pytest.approx(0.5, abs=0.04)  # three standard errors


def test_fine_tuning_that_only_does_harm_returns_the_probe(data, labels, run, models):
    model = motor_jax.fit("finetune", data, labels, run=run, overrides={"finetune.learning_rates": [3.0]})
    assert model.chosen["step"] == 0
    assert_allclose(
        held_out_risks(model, data, labels), held_out_risks(models["probe"], data, labels), rtol=1e-6
    )


def test_a_weight_acts_as_copies_of_a_row_and_joint_examples_give_each_label_its_state(data, labels, run):
    table = pl.read_parquet(labels).with_columns(weight=1 + (pl.col("subject_id") % 3 == 0)).head(300)
    # A microsecond later is the same history, and is not refused as a duplicate.
    extra = table.filter(weight=2).with_columns(pl.col("prediction_time") + pl.duration(microseconds=1))
    run = motor_jax.load_run(run)
    dataset = run.open_data(data)
    model = TaskModel(run.config, run.catalogue, 2)
    model.shared[...] = jnp.linspace(-0.3, 0.3, len(model.shared[...]))
    loss = nnx.jit(_loss_function(run, 0.5, Compute(), is_binary=False).loss)

    def totals(kind, given):
        examples = kind(dataset, read_labels(given), run, np.array([0.0, 500]), 1_024, 0)
        each = [loss(model, examples[index], None) for index in range(len(examples))]
        return {name: np.sum([found[name] for found in each], axis=0) for name in each[0]}

    weighted = totals(Examples, table)["task_loss"]
    assert_allclose(
        totals(Examples, pl.concat([table, extra]).drop("weight"))["task_loss"], weighted, rtol=1e-4
    )
    assert totals(Examples, table.drop("weight"))["task_loss"][1] < weighted[1]
    joint = totals(JointExamples, table)
    assert_allclose(joint["task_loss"], weighted, rtol=1e-4)
    assert joint["loss"][0] > 0


@pytest.mark.parametrize("is_from_elsewhere", [False, True])
def test_the_pretraining_targets_of_a_fit_have_nothing_after_the_labels_end(
    data, run, tmp_path, is_from_elsewhere
):
    motor_jax.label(data, tmp_path / "early.parquet", task="stroke", until="2012-12-31")
    run = motor_jax.load_run(run)
    labels = tmp_path / "early.parquet"
    if is_from_elsewhere:
        labels = pl.read_parquet(labels).select("subject_id", "prediction_time", "days", "observed")
    store, _ = _store_of(run.open_data(data), read_labels(labels), run)
    for times in (
        store.tokens.items["time"],
        store.measurements.items["time"],
        store.subjects["follow_up_end"],
    ):
        assert as_time(times.max()).year == 2012


def test_an_error_that_is_no_divergence_is_not_passed_over(data, labels, run, monkeypatch):
    monkeypatch.setattr(
        "motor_jax.methods.adaptation.finetune.KernelChoice.make", Mock(side_effect=MotorError("no bfloat16"))
    )
    with pytest.raises(MotorError, match="no bfloat16"):
        motor_jax.fit("finetune", data, labels, run=run)


@pytest.mark.parametrize("prior", ["plain", "tasks"])
def test_scratch_takes_nothing_from_pretraining_for_the_hazard_of_death(data, labels, run, prior):
    run = motor_jax.load_run(run)
    other = replace(run, network=run.untrained(5).network)
    settings = {"fit.competing": True, "probe.prior": prior}
    first, second = (
        motor_jax.fit("scratch", data, labels, run=start, overrides=settings) for start in (run, other)
    )
    assert_allclose(first.competing[0].head.coefficients, second.competing[0].head.coefficients)
