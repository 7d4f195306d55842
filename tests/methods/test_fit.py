import shutil

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from motor_jax import MotorError
from motor_jax.evaluation.observed import aalen_johansen
from motor_jax.labels.file import read_labels
from motor_jax.parallel.journal import Work
from tests.builders import at, column, events_table, read_meds, rewrite_meds, with_split

each_method = pytest.mark.parametrize("method", ["probe", "cox"])


def hazards(method, data, labels, run, asked):
    model = motor_jax.fit(method, data, labels, run=run)
    return column(motor_jax.predict(model, data, asked, split="tuning"), "hazards_per_day")


@each_method
def test_held_out_subjects_and_the_order_of_labels_do_not_affect_a_fit(
    method, data, labels, run, models, tmp_path
):
    table = with_split(data, labels)
    held_out = pl.col("split") == "held_out"
    hidden = table.filter(held_out)["subject_id"].implode()
    events = read_meds(data).with_columns(
        pl.col("numeric_value") + 1_000 * pl.col("subject_id").is_in(hidden)
    )
    changed = table.with_columns(observed=pl.col("observed") ^ held_out, competing=False).reverse()
    expected = motor_jax.predict(models[method], data, labels, tmp_path / "p.parquet", split="tuning")
    actual = hazards(method, rewrite_meds(data, tmp_path / "data", events), changed, run, labels)
    assert_allclose(actual, column(expected, "hazards_per_day"), rtol=1e-6)


@each_method
def test_a_model_copied_alone_scores_todays_patients(method, data, labels, models, tmp_path):
    model = shutil.copytree(models[method], tmp_path / "copy")
    table = with_split(data, labels)
    table.select("subject_id", "prediction_time").write_csv(tmp_path / "today.csv")
    motor_jax.predict(model, data, tmp_path / "today.csv", tmp_path / "risks.csv", horizons=[365, 1_825])
    risks = pl.read_csv(tmp_path / "risks.csv")
    assert risks.columns == ["subject_id", "prediction_time", "split", "risk_365d", "risk_1825d"]
    held_out = motor_jax.predict(models[method], data, labels, tmp_path / "p.parquet", horizons=[365])
    assert_allclose(
        risks.filter(table["split"] == "held_out")["risk_365d"], column(held_out, "risk_365d"), rtol=1e-4
    )


def test_a_run_is_refused_on_its_own_data_under_another_split(data, labels, run, tmp_path):
    other = rewrite_meds(data, tmp_path / "data", read_meds(data))
    splits = pl.read_parquet(data / "metadata/subject_splits.parquet")
    splits.with_columns(pl.col("split").reverse()).write_parquet(other / "metadata/subject_splits.parquet")
    with pytest.raises(MotorError, match="may have seen subjects that are now held out"):
        motor_jax.fit("probe", other, labels, tmp_path / "model", run=run)


@each_method
def test_labels_made_under_other_time_corrections_are_refused(method, data, run, tmp_path):
    motor_jax.label(
        data, tmp_path / "l.parquet", task="stroke", overrides={"records.midnight_to_end_of_day": False}
    )
    with pytest.raises(MotorError, match=r"made with records\.midnight_to_end_of_day=False"):
        motor_jax.fit(method, data, tmp_path / "l.parquet", tmp_path / "model", run=run)


def test_a_split_without_events_is_refused(data, labels, tmp_path):
    with_split(data, labels).with_columns(
        observed=pl.col("observed") & (pl.col("split") != "tuning")
    ).write_parquet(tmp_path / "l.parquet")
    with pytest.raises(MotorError, match="labels in the tuning split has the outcome"):
        motor_jax.fit("cox", data, tmp_path / "l.parquet", tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("kind", ["arrow", "pandas", "polars"])
def test_tables_in_memory_give_what_files_do(kind, data, labels, models):
    convert = {
        "arrow": pl.DataFrame.to_arrow,
        "pandas": pl.DataFrame.to_pandas,
        "polars": pl.DataFrame.clone,
    }[kind]
    asked = pl.read_parquet(labels).head(40)
    events = read_meds(data).filter(pl.col("subject_id").is_in(asked["subject_id"].implode()))
    expected = motor_jax.predict(models["cox"], data, asked, split="all")
    actual = motor_jax.predict(
        motor_jax.load_model(models["cox"]), convert(events), convert(asked), split="all"
    )
    assert actual.equals(expected)


def test_a_second_hazard_gives_the_cumulative_incidence_that_was_observed(data, labels):
    table = with_split(data, labels).filter(split="train")
    # So many deaths that to ignore them would be plainly wrong.
    dying = (
        pl.read_parquet(labels)
        .drop("weight")
        .with_columns(competing=~pl.col("observed") & (pl.col("subject_id") % 4 > 0))
    )
    risks = {}
    for competing in (False, True):
        model = motor_jax.fit("cox", data, dying, config="tiny", overrides={"fit.competing": competing})
        predicted = motor_jax.predict(model, data, dying, split="train", horizons=[1_500])
        risks[predicted.column_names[-1]] = column(predicted, predicted.column_names[-1]).mean()
    train = read_labels(dying.join(table, "subject_id", "semi"))
    observed = aalen_johansen(train, np.array([1_500.0]), competing=True)[0]
    assert risks["absolute_risk_1500d"] == pytest.approx(observed, rel=0.08)
    assert risks["risk_1500d"] > 1.3 * observed


def test_another_sites_stays_can_be_named_for_a_run_and_for_a_model(data, run, tmp_path):
    model = motor_jax.fit(
        "probe", data, motor_jax.label(data, task="stroke", overrides={"labels.every": "5y"}), run=run
    )
    billed = pl.DataFrame({"subject_id": [1], "prediction_time": [at(0, 13)]})
    events = events_table(
        [(1, at(0), "HOSPITAL_ADMISSION"), (1, at(0), "ICD10CM/I63.9"), (1, at(3), "HOSPITAL_DISCHARGE")]
        + [(1, at(-20_000), "MEDS_BIRTH")]
        + [(1, at(-day), "VISIT/CLINIC") for day in (9, 99)]
    )
    theirs = events.with_columns(pl.col("code").replace("HOSPITAL_ADMISSION", "IN"))
    site = {"records.admission_codes": "IN"}
    for use, given in [(motor_jax.embed, run), (motor_jax.predict, model)]:
        unbilled = use(given, theirs.filter(pl.col("code") != "ICD10CM/I63.9"), billed)
        assert use(given, theirs, billed, overrides=site).equals(unbilled)
        assert not use(given, theirs, billed, overrides={"records.admission_codes": []}).equals(unbilled)
        with pytest.raises(
            MotorError, match=r"look like stays \(HOSPITAL_DISCHARGE\).*records.admission_codes"
        ):
            use(given, theirs, billed)
    site = {"records.admission_codes": ["IN", "HOSPITAL_ADMISSION"]}
    motor_jax.label(data, tmp_path / "l.parquet", task="stroke", overrides=site)
    assert motor_jax.fit(
        "probe", data, tmp_path / "l.parquet", run=run, overrides=site
    ).config.records.admission_codes == ("IN", "HOSPITAL_ADMISSION")
    with pytest.raises(MotorError, match="only records settings can change"):
        motor_jax.embed(run, theirs, billed, overrides={"model.width": 8})


def test_predictions_record_the_runs_own_pretraining(data, labels, run):
    model = motor_jax.fit("probe", data, labels, run=run, overrides={"train.steps": 7})
    facts = model.provenance(model.open_data(data, Work()))
    assert facts["settings"]["train"]["steps"] == motor_jax.load_run(run).config.train.steps


@pytest.mark.parametrize("yes_no", [False, True])
def test_the_probe_finds_an_effect_of_sex_that_pretraining_had_no_use_for(data, labels, run, yes_no):
    female = read_meds(data).filter(code="SEX/F")["subject_id"]
    rows = pl.read_parquet(labels).select("subject_id", "prediction_time")
    is_female = rows["subject_id"].is_in(female.implode()).to_numpy()
    rng = np.random.default_rng(0)
    days = rng.exponential(np.where(is_female, 100, 400))
    rows = rows.with_columns(**{"boolean_value": days < 200} if yes_no else {"days": days, "observed": True})
    predicted = motor_jax.predict(
        motor_jax.fit("probe", data, rows, run=run), data, rows, split="all", horizons=() if yes_no else 200
    )
    risk = predicted["predicted_boolean_probability" if yes_no else -1].to_numpy()
    assert_allclose([risk[is_female].mean(), risk[~is_female].mean()], 1 - np.exp([-2, -0.5]), atol=0.05)
