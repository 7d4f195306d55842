import datetime

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.methods.baselines import trees
from tests.builders import at

STAYS = 1_000


@pytest.fixture(scope="module")
def stays():
    """Three in four have had no earlier admission, which is the lowest value and the commonest."""
    rng = np.random.default_rng(0)
    earlier = (rng.random(STAYS) < 0.25) * rng.integers(1, 7, STAYS)
    table = pl.DataFrame(
        {"subject_id": range(STAYS), "time": at(0), "code": "EARLIER", "numeric_value": earlier * 1.0}
    )
    outcome = pl.Series(rng.random(STAYS) < 0.1 + 0.1 * earlier)
    return table, table.select("subject_id", prediction_time=at(1), boolean_value=outcome)


def test_trees_learn_from_a_value_that_is_mostly_at_its_lowest(stays, tmp_path):
    events, labels = stays
    motor_jax.fit("trees", events, labels, tmp_path / "model")
    risks = pl.DataFrame(motor_jax.predict(tmp_path / "model", events, labels, split="all")).join(
        events, "subject_id"
    )
    means = risks.group_by(pl.col("numeric_value") > 0).agg(pl.mean("predicted_boolean_probability"))
    assert dict(means.rows()) == pytest.approx({False: 0.1, True: 0.45}, abs=0.08)


def test_each_fit_has_one_thread_and_the_result_is_the_same_on_any_number_of_cores(stays, monkeypatch):
    import lightgbm

    threads, train = [], lightgbm.train

    def spy(settings, *others, **named):
        threads.append(settings["num_threads"])
        return train(settings, *others, **named)

    monkeypatch.setattr(lightgbm, "train", spy)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    texts = []
    for cores in (1, 128):
        monkeypatch.setattr("loky.cpu_count", lambda cores=cores: cores)
        texts.append(motor_jax.fit("trees", *stays).outcome[0].head.model_text.tobytes())
    assert set(threads) == {1}
    assert texts[0] == texts[1]


@pytest.mark.parametrize(("idle", "threads"), [(128, 20), (16, 4), (0, 1)])
def test_a_large_fit_takes_more_threads_only_from_idle_cores(monkeypatch, idle, threads):
    monkeypatch.setattr(trees, "usable_cores", lambda: 128)
    monkeypatch.setattr(trees, "idle_cores", lambda: idle)
    assert trees._threads_each(fits=4, values=20_000_000) == threads


def test_labels_that_all_lie_before_the_records_are_refused(stays):
    events, labels = stays
    with pytest.raises(MotorError, match="before its subject's first event"):
        motor_jax.fit("trees", events, labels.with_columns(pl.col("prediction_time") - datetime.timedelta(9)))


def test_a_row_at_the_death_is_left_out_and_one_long_after_it_is_refused(stays):
    events, labels = stays
    deaths = events.head(30).with_columns(code=pl.lit("MEDS_DEATH"), numeric_value=None)
    as_if_absent = motor_jax.fit("logistic", events, labels[30:]).chosen
    at_death = pl.concat([events, deaths.with_columns(time=at(1))], how="vertical_relaxed")
    assert motor_jax.fit("logistic", at_death, labels).chosen == as_if_absent
    with pytest.raises(MotorError, match="after the subject's death"):
        motor_jax.fit("logistic", at_death, labels.with_columns(prediction_time=at(3)))
