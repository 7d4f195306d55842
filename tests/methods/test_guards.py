"""No subject that was learnt from is scored as held out, and no row gets a risk that means nothing."""

import json

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.records.guard import GUARD_FILE
from tests.builders import at, column, events_table, read_meds, rewrite_meds, with_split

each_method = pytest.mark.parametrize("method", ["probe", "cox"])
SPLITS = "metadata/subject_splits.parquet"


def refreshed(data, folder, change=lambda events: events, splits=lambda split: split):
    """A later export: every subject has one more event."""
    events = read_meds(data)
    later = events.unique("subject_id").with_columns(time=at(3_000), code=pl.lit("VISIT/CLINIC"))
    rewrite_meds(data, folder, change(pl.concat([events, later])).sample(fraction=1, shuffle=True, seed=0))
    pl.read_parquet(data / SPLITS).with_columns(split=splits(pl.col("split"))).write_parquet(folder / SPLITS)
    return folder


@each_method
def test_a_refreshed_export_under_new_splits_is_refused_and_under_the_old_is_not(
    method, data, labels, models, tmp_path
):
    motor_jax.predict(models[method], refreshed(data, tmp_path / "same"), labels)
    with pytest.raises(MotorError, match=r"another split.* learnt from \d+ of the \d+"):
        motor_jax.predict(models[method], refreshed(data, tmp_path / "new", splits=pl.Expr.reverse), labels)


def test_one_training_subject_among_the_held_out_is_found(data, labels, run, models, tmp_path):
    subject = with_split(data, labels).filter(split="train")["subject_id"][0]

    def moved(split):
        return pl.when(subject_id=subject).then(pl.lit("held_out")).otherwise(split)

    other = refreshed(data, tmp_path / "data", splits=moved)
    for call in [
        lambda: motor_jax.fit("probe", other, labels, run=run),
        lambda: motor_jax.predict(models["cox"], other, labels),
        lambda: motor_jax.forecast(run, other, labels, code=motor_jax.load_run(run).tasks[0]),
    ]:
        with pytest.raises(MotorError, match="learnt from 1 of the"):
            call()
    everyone = pl.DataFrame(motor_jax.predict(models["cox"], other, labels, split="all"))
    assert everyone.filter(subject_id=subject)["split"].item() == "train"


def test_subjects_are_known_after_their_codes_were_respelt(data, labels, models, tmp_path):
    def respelt(events):
        return events.with_columns(pl.col("code").replace("VISIT/CLINIC", "VISIT/OFFICE"))

    with pytest.raises(MotorError, match="another split"):
        motor_jax.predict(models["cox"], refreshed(data, tmp_path / "d", respelt, pl.Expr.reverse), labels)


def test_another_sites_equal_ids_are_other_subjects(models, tmp_path):
    motor_jax.simulate(site := tmp_path / "site", subjects=600, seed=9)
    pl.read_parquet(site / SPLITS).with_columns(split=pl.lit("held_out")).write_parquet(site / SPLITS)
    labels = site / "simulation/stroke/labels.parquet"
    assert len(motor_jax.predict(models["probe"], site, labels)) == len(pl.read_parquet(labels))


def test_the_marks_hold_no_id_and_stay_out_of_an_export(run, tmp_path):
    marks = np.load(run / GUARD_FILE)
    assert marks["key"].min() > 2**32
    motor_jax.export(run, tmp_path / "shared")
    assert not list((tmp_path / "shared").rglob(GUARD_FILE))


@pytest.mark.parametrize("name", ["early.parquet", "early.csv"])
def test_a_run_that_saw_past_the_cut_off_is_refused_on_a_refreshed_export(data, run, tmp_path, name):
    other = refreshed(data, tmp_path / "data")
    motor_jax.label(other, tmp_path / name, task="heart_attack", until="2014-12-31")
    with pytest.raises(MotorError, match="pretrained on records after 2014-12-31"):
        motor_jax.fit("probe", other, tmp_path / name, run=run)


@pytest.mark.parametrize("name", ["p.parquet", "p.csv"])
def test_a_report_scores_held_out_rows_unless_asked_otherwise(data, labels, tmp_path, name):
    rows = with_split(data, labels).select("subject_id", "prediction_time", "split", boolean_value="observed")
    answers = rows.drop("split")
    model = motor_jax.fit("trees", data, answers, config="tiny")
    motor_jax.predict(model, data, answers.drop("boolean_value"), tmp_path / name)

    def scored(predictions=tmp_path / name, **options):
        return motor_jax.evaluate(answers, predictions, bootstraps=0, **options)["rows"][0].as_py()

    counts = dict(rows["split"].value_counts().rows())
    assert (scored(), scored(split="train"), scored(split="all")) == (
        counts["held_out"],
        counts["train"],
        len(rows),
    )
    assert (
        scored(motor_jax.predict(model, data, answers, split="tuning"), out=tmp_path / "r")
        == counts["tuning"]
    )
    assert "The subjects scored: the tuning ones" in (tmp_path / "r/report.html").read_text()
    with pytest.raises(MotorError, match="none of the predicted rows is in held_out"):
        scored(motor_jax.predict(model, data, rows.filter(split="train")["subject_id", "prediction_time"]))


@each_method
def test_a_row_after_death_before_birth_or_without_one_gets_a_reason_and_no_risk(method, models, run):
    rows = [(s, at(day), "VISIT/CLINIC") for s in (1, 2, 3, 4) for day in (0, 5)]
    rows += [(s, at(-20_000), "MEDS_BIRTH") for s in (1, 2, 3)] + [(2, at(8), "MEDS_DEATH")]
    asked = pl.DataFrame({"subject_id": [1, 2, 3, 4], "prediction_time": [at(5), at(9), at(-30_000), at(5)]})
    events = events_table(rows)
    code = motor_jax.load_run(run).tasks[0]
    for table in (
        motor_jax.predict(models[method], events, asked, horizons=365),
        motor_jax.forecast(run, events, asked, code=code, horizons=365),
    ):
        assert [risk is None for risk in column(table, "risk_365d")] == [False, True, True, True]
        assert table["hazards_per_day"].null_count == 3
        first, *reasons = table["reason"].to_pylist()
        assert first is None
        assert all(
            word in reason for word, reason in zip(["death", "before", "no birth"], reasons, strict=True)
        )
    with pytest.raises(MotorError, match="after the subject's death"):
        motor_jax.explain(models[method], events, subject=2, time=at(9))
    with pytest.raises(MotorError, match="that the events table does not have"):
        motor_jax.predict(models[method], events, asked.with_columns(pl.col("subject_id") + 9))


def test_labels_after_death_are_not_fitted_and_not_scored(data, labels, models, tmp_path):
    rows = with_split(data, labels)
    late = rows.with_columns(
        prediction_time=pl.when("competing").then(at(5_000)).otherwise("prediction_time")
    )
    with pytest.raises(MotorError, match="rows are at or after the subject's death"):
        motor_jax.fit("cox", data, late, config="tiny")
    scores = motor_jax.evaluate(
        late, motor_jax.predict(models["cox"], data, late), tmp_path / "r", bootstraps=0
    )
    assert scores["rows"][0].as_py() == len(rows.filter(split="held_out", competing=False))
    assert "have no prediction, and are left out" in (tmp_path / "r/report.html").read_text()


def test_a_model_that_learnt_without_ages_predicts_without_them(data, labels):
    ageless = read_meds(data).filter(pl.col("code") != "MEDS_BIRTH")
    model = motor_jax.fit("cox", ageless, labels, config="tiny")
    assert "reason" not in motor_jax.predict(model, ageless, labels).column_names


@each_method
def test_a_model_that_knows_few_codes_is_refused_and_a_report_has_the_share(
    method, data, labels, models, tmp_path
):
    def respelt(pattern):
        return read_meds(data).with_columns(pl.col("code").str.replace(pattern, "LOCAL/"))

    with pytest.raises(MotorError, match=r"knows the codes of \d+% .* against \d+%"):
        motor_jax.predict(models[method], respelt("^(DX|LAB|RX)/"), labels)
    motor_jax.evaluate(
        labels, motor_jax.predict(models[method], respelt("^RX/"), labels), tmp_path / "r", bootstraps=0
    )
    facts = json.loads((tmp_path / "r/settings.json").read_text())["tasks"]["heart_attack"]["methods"][method]
    assert 0.8 < facts["known_share"] < facts["known_share_in_fitting"] - 0.05
    assert f"{method} {facts['known_share']:.0%}" in (tmp_path / "r/report.html").read_text()


def test_a_split_column_of_the_labels_is_honoured_or_refused(data, labels, models):
    stated = with_split(data, labels).with_columns(
        pl.col("split").replace({"held_out": "test", "tuning": "val"})
    )
    predicted = motor_jax.predict(models["cox"], data, stated)
    assert len(predicted) == len(stated.filter(split="test"))
    other = stated.with_columns(pl.col("split").reverse())
    with pytest.raises(MotorError, match=r"its column split puts .* rows in another split"):
        motor_jax.fit("cox", data, other)
    with pytest.raises(MotorError, match=r"its column split puts .* rows in another split"):
        motor_jax.evaluate(other, predicted, bootstraps=0)


def test_an_outside_score_may_cover_more_rows_and_never_fewer(data, labels, models):
    ours = motor_jax.predict(models["cox"], data, labels)
    outside = pl.DataFrame(motor_jax.predict(models["cox"], data, labels, split="all")).drop("split")
    scores = pl.DataFrame(motor_jax.evaluate(labels, {"outside": outside, "ours": ours}, bootstraps=0))
    assert scores.filter(method="outside")["value", "rows"].equals(
        scores.filter(method="ours")["value", "rows"]
    )
    with pytest.raises(MotorError, match="cover different rows"):
        motor_jax.evaluate(labels, {"outside": outside[::2], "ours": ours}, bootstraps=0)
