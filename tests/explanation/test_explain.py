import datetime
from dataclasses import replace

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from tests.builders import at, events_table, read_meds

ASKED = {"subject": 0, "time": at(20)}


@pytest.mark.parametrize("method", ["forecast", "probe", "cox", "trees"])
def test_the_simulated_cause_is_found_and_its_effect_is_that_of_deleting_it(method, causal, tmp_path):
    moment = pl.DataFrame({"subject_id": [0], "prediction_time": [at(20)]})
    events = read_meds(causal.data).filter(subject_id=0)
    labels = (
        causal.labels.select("subject_id", "prediction_time", boolean_value="observed")
        if method == "trees"
        else causal.labels
    )
    model = causal.run if method == "forecast" else motor_jax.fit(method, causal.data, labels, run=causal.run)
    code = {"code": "OUTCOME"} if method == "forecast" else {}
    table = pl.DataFrame(motor_jax.explain(model, causal.data, tmp_path / "why.html", **ASKED, **code))
    assert table["time"].max() <= at(20)
    # Every training label ends in CHECK, so the probe has never seen a record without it.
    strongest = table.filter(pl.col("code") != "CHECK").sort(pl.col("effect").abs()).row(-1, named=True)
    assert (strongest["code"], strongest["description"]) == ("CAUSE", "<b>The cause</b>")

    predict = motor_jax.forecast if code else motor_jax.predict
    with_it, without = (
        pl.DataFrame(predict(model, own, moment, horizons=[] if method == "trees" else [365], **code)).row(0)[
            -1
        ]
        for own in (events, events.filter(pl.col("code") != "CAUSE"))
    )
    assert strongest["effect"] == pytest.approx(with_it - without, abs=1e-5)
    assert strongest["effect"] > 0.2
    page = (tmp_path / "why.html").read_text()
    assert "&lt;b&gt;The cause" in page
    assert f"is {with_it:.1%}" in page


def test_a_time_before_any_event_has_a_page_too(causal, tmp_path):
    run = motor_jax.load_run(causal.run)
    for_any_day = replace(run, config=run.config.updated({"corpus.wait_share": 1}))
    table = motor_jax.explain(
        for_any_day, causal.data, tmp_path / "why.html", subject=0, time="2010-01-01", code="OUTCOME"
    )
    assert table["time"].to_pylist() == [None]
    page = (tmp_path / "why.html").read_text()
    assert "The risk of the next The outcome itself (OUTCOME)" in page
    (task,) = motor_jax.list_tasks(causal.run, "OUTCOME").to_pylist()
    assert f"A C-index of {task['tuning_c']:.2f}" in page
    assert "The usual risk" in page


def test_a_run_needs_a_code_and_a_subject_must_exist(causal):
    with pytest.raises(MotorError, match="a run with the --code"):
        motor_jax.explain(causal.run, causal.data, **ASKED)
    with pytest.raises(MotorError, match="has no subject -5"):
        motor_jax.explain(causal.run, causal.data, subject=-5, time=at(0), code="OUTCOME")


def test_the_page_of_a_long_record_stays_small(causal, tmp_path):
    start = at(0)
    noise = [(0, start + datetime.timedelta(seconds=30 * n), f"NOISE/{n % 4}") for n in range(50_000)]
    events = pl.concat([read_meds(causal.data).filter(subject_id=0), events_table(noise)])
    table = pl.DataFrame(
        motor_jax.explain(causal.run, events, tmp_path / "why.html", **ASKED, code="OUTCOME")
    )
    tried = table.filter(pl.col("effect").is_not_null())
    assert tried["time"].to_list() == [None, *table["time"][-500:]]
    assert not table["code_effect"].has_nulls()
    assert (tmp_path / "why.html").stat().st_size < 1_500_000
