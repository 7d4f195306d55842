import pickle

import pytest

from motor_jax import MotorError
from motor_jax.config.durations import column_suffix, spell_duration, spell_horizon
from motor_jax.config.schema import Config, flatten
from motor_jax.predictions.file import checked_horizons
from motor_jax.records.clock import DAY, HOUR


def test_a_horizon_keeps_the_name_that_it_was_given_by():
    horizons = pickle.loads(
        pickle.dumps(checked_horizons(None, ["90min", "6h", "24 hours", 0.5, "30", "5y"]))
    )
    assert horizons == [1 / 16, 0.25, 1, 0.5, 30, 1_826.25]
    assert list(map(column_suffix, horizons)) == ["90min", "6h", "24h", "0.5d", "30d", "5y"]


def test_a_horizon_in_hours_equals_a_label_of_as_many():
    assert checked_horizons(None, [f"{hours}h" for hours in range(1, 500)]) == [
        hours * HOUR / DAY for hours in range(1, 500)
    ]


@pytest.mark.parametrize("given", ["6m", "0h", "-1", "h", "nan", True])
def test_what_is_no_duration_is_refused(given):
    with pytest.raises(MotorError, match="with a unit, as in 90min"):
        checked_horizons(None, [given])


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("labels.min_history_days", "6h", 0.25),
        ("labels.gap_days", "90min", 0.0625),
        ("records.transfer_hours", "90min", 1.5),
        ("records.follow_up_days_after_last_event", "1y", 365),
        ("train.checkpoint_minutes", "2h", 120),
        ("model.count_windows_days", ["12h", 30], [0.5, 30]),
    ],
)
def test_a_setting_takes_a_unit_and_keeps_its_own(name, given, value):
    assert flatten(Config().updated({name: given}).as_json())[name] == value


def test_durations_are_spelt_in_the_unit_that_suits_them():
    days = [1 / 48, 1 / 24, 1 / 12, 1, 1.5, 3, 365, 1_826]
    spelt = ["30 minutes", "1 hour", "2 hours", "1 day", "36 hours", "3 days", "365 days", "1,826 days"]
    assert list(map(spell_duration, days)) == spelt
    assert [spell_horizon(0.5), spell_horizon(365)] == ["within 12 hours", "by day 365"]
