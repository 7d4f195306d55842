import datetime

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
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


def test_labels_that_all_lie_before_the_records_are_refused(stays):
    events, labels = stays
    with pytest.raises(MotorError, match="before its subject's first event"):
        motor_jax.fit("trees", events, labels.with_columns(pl.col("prediction_time") - datetime.timedelta(9)))
