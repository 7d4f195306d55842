import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from motor_jax import MotorError
from motor_jax.predictions.curves import Curves, weighted_quantile
from motor_jax.predictions.file import predictions_table, read_predictions
from tests.builders import at

CURVES = Curves(np.array([0.0, 10]), np.array([[0.1, 0.01], [0.0, 0.5]]))
KEYS = pl.DataFrame({"subject_id": [1, 2], "prediction_time": [at(0), at(1)]})


def test_risk_integrates_each_piece_and_the_last_never_ends():
    assert_allclose(CURVES.risk(5), [1 - np.exp(-0.5), 0])
    assert_allclose(CURVES.survival(110), np.exp([-2, -50]))


def test_a_weighted_quantile_is_that_of_repeated_values():
    rng = np.random.default_rng(0)
    values = rng.normal(size=40)
    weights = rng.integers(1, 5, 40)
    shares = np.linspace(0, 1, 23)
    assert_allclose(
        weighted_quantile(values, weights, shares), np.quantile(np.repeat(values, weights), shares)
    )


def test_predictions_read_back(tmp_path):
    predictions_table(KEYS, CURVES, [30]).write_parquet(tmp_path / "p.parquet")
    keys, curves = read_predictions(tmp_path / "p.parquet")
    assert keys.equals(KEYS)
    assert_allclose(curves.risk(30), pl.read_parquet(tmp_path / "p.parquet")["risk_30d"], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"piece_starts_days": [[0.0, 10], [0.0, 11]]}, "same in every row"),
        ({"piece_starts_days": [[1.0, 10], [1.0, 10]]}, "rise from 0"),
        ({"hazards_per_day": [[0.1], [0.1, 0.2]]}, "one value for each of the 2 pieces"),
        ({"hazards_per_day": [[0.1, 0.1], [np.nan, 0.2]]}, r"1 rows .* not finite \(first: subject 2\)"),
        ({"hazards_per_day": [[0.1, -0.1], [0.1, 0.2]]}, "negative"),
        ({"subject_id": [1, 1], "prediction_time": [at(0), at(0)]}, "share a subject_id"),
    ],
)
def test_malformed_predictions_are_refused(tmp_path, change, message):
    predictions_table(KEYS, CURVES).with_columns(pl.DataFrame(change)).write_parquet(tmp_path / "p.parquet")
    with pytest.raises(MotorError, match=message):
        read_predictions(tmp_path / "p.parquet")
