"""What is too large is refused before it costs anything."""

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.config.loading import load_config


def test_a_billion_bootstraps():
    with pytest.raises(MotorError, match="the limit is 100,000"):
        motor_jax.evaluate("labels.parquet", "cox.parquet", bootstraps=10**9)
    with pytest.raises(MotorError, match="the limit is 100,000"):
        motor_jax.notes_evaluate("labels.parquet", "bert.parquet", bootstraps=10**9)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.width": 2**20, "model.heads": 1}, "GB on each device"),
        ({"model.layers": 10**6}, "model.layers"),
    ],
)
def test_a_model_that_cannot_fit(corpus, tmp_path, overrides, message):
    with pytest.raises(MotorError, match=message):
        motor_jax.pretrain(corpus, tmp_path / "run", overrides=overrides)
    assert not list(tmp_path.iterdir())


def test_aliases_that_multiply(tmp_path):
    lines = ["a0: &a0 [x, x]", *(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12))]
    (tmp_path / "settings.yaml").write_text("\n".join(lines))
    with pytest.raises(MotorError, match="over 1,000,000 values"):
        load_config(tmp_path / "settings.yaml")


@pytest.mark.parametrize("text", ["train: {steps: 5, steps: 6}", "train: {steps: 5}\ntrain.steps: 6"])
def test_a_setting_that_is_given_twice(tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(MotorError, match="steps is given twice"):
        load_config(tmp_path / "settings.yaml")


def test_a_list_where_one_value_is_wanted():
    for call in [
        lambda: motor_jax.fit(["cox", "probe"], "data", "labels"),
        lambda: motor_jax.label("data", "labels", task=["stroke", "lupus"]),
        lambda: motor_jax.forecast(["a", "b"], "data", "labels", code="A"),
        lambda: motor_jax.prepare("data", ["a", "b"]),
    ]:
        with pytest.raises(MotorError, match="takes one value, not a list"):
            call()


@pytest.mark.parametrize("name", ["horizons", "thresholds"])
def test_thousands_of_horizons_or_thresholds(name):
    with pytest.raises(MotorError, match="the limit is 1,000"):
        motor_jax.evaluate("labels.parquet", "cox.parquet", **{name: [n / 2_000 for n in range(1, 2_000)]})


def test_too_many_outcomes():
    with pytest.raises(MotorError, match="the limit is 20,000"):
        motor_jax.compare("DATA", ["labels.parquet"] * 20_001, "report")


def test_too_many_rows_of_one_subject():
    labels = pl.select(
        subject_id=1, prediction_time=pl.int_range(100_001).cast(pl.Datetime), boolean_value=True
    )
    with pytest.raises(MotorError, match="over 100,000 rows"):
        motor_jax.fit("logistic", "DATA", labels)
