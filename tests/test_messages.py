import pytest

from motor_jax.messages import spell_days


@pytest.mark.parametrize(
    ("days", "spelt"),
    [(365, "365"), (107.66, "107.7"), (999.96, "1000"), (36_525, "36525"), (1 / 86_400, "0.00001157")],
)
def test_days_are_spelt_with_no_exponent(days, spelt):
    assert spell_days(days) == spelt
