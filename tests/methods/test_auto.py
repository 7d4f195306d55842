from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import expit

import motor_jax
from motor_jax.methods.adaptation import probe
from motor_jax.methods.auto import posterior_weights
from motor_jax.predictions.curves import BinaryPredictions, Curves
from tests.builders import labels_of


@pytest.mark.parametrize("is_binary", [True, False])
def test_the_weights_go_to_the_method_that_is_right_and_with_few_events_to_the_probe(is_binary):
    rng = np.random.default_rng(0)
    noise, truth, other = rng.normal(size=(3, 4_000))
    if is_binary:
        tuning = labels_of(boolean_value=rng.random(4_000) < expit(truth))
        predictions = [BinaryPredictions(expit(score)) for score in (noise, truth, other)]
    else:
        tuning = labels_of(days=rng.exponential(np.exp(-truth)), observed=True)
        predictions = [Curves(np.zeros(1), np.exp(score)[:, None]) for score in (noise, truth, other)]
    predictions = dict(zip(["probe", "trees", "cox"], predictions, strict=True))
    assert posterior_weights(predictions, tuning, 2_000)[1] > 0.7
    few = np.arange(4)
    assert (
        posterior_weights({name: predicted[few] for name, predicted in predictions.items()}, tuning[few], 10)[
            0
        ]
        > 0.8
    )


def test_auto_says_what_it_chose_and_explains_like_any_other(causal, tmp_path):
    model = motor_jax.fit("auto", causal.data, causal.labels, tmp_path / "auto", run=causal.run)
    assert sum(model.chosen[f"weight of {name}"] for name in ("probe", "trees", "cox")) == pytest.approx(1)
    time = causal.labels.filter(subject_id=0)["prediction_time"].item()
    effects = motor_jax.explain(tmp_path / "auto", causal.data, subject=0, time=time).to_pylist()
    assert next(row["effect"] for row in effects if row["code"] == "CAUSE") > 0.2


def test_the_ensemble_is_auto_without_its_network_and_needs_no_run(causal, tmp_path):
    model = motor_jax.fit("ensemble", causal.data, causal.labels, tmp_path / "ensemble")
    assert [member.method for member in model.outcome] == ["trees", "cox"]
    assert model.run is None
    members = [motor_jax.fit(name, causal.data, causal.labels) for name in ("trees", "cox")]
    found, *each = (
        np.log(motor_jax.predict(fitted, causal.data, causal.labels)["hazards_per_day"].to_pylist())[:, 0]
        for fitted in (tmp_path / "ensemble", *members)
    )
    weights = [model.chosen[f"weight of {name}"] for name in ("trees", "cox")]
    assert np.corrcoef(found, np.average(each, axis=0, weights=weights))[0, 1] > 0.99


def test_auto_goes_on_without_a_member_that_fails_and_says_so(causal, tmp_path, monkeypatch, caplog):
    def crash(*_, **__):
        raise RuntimeError("Check failed: a split with no rows")

    monkeypatch.setattr("lightgbm.train", crash)
    motor_jax.fit("auto", causal.data, causal.labels, tmp_path / "auto", run=causal.run)
    assert "left out: trees (Check failed" in caplog.text
    chosen = motor_jax.load_model(tmp_path / "auto").chosen
    assert chosen["weight of probe"] + chosen["weight of cox"] == pytest.approx(1)
    predictions = motor_jax.predict(tmp_path / "auto", causal.data, causal.labels)
    with caplog.at_level("INFO", "motor_jax"):
        motor_jax.evaluate(causal.labels, predictions, bootstraps=0)
    assert "A member of auto failed, and it was fitted without it: trees" in caplog.text


def test_auto_fine_tunes_if_it_has_the_cases_and_the_time(data, labels, run, tmp_path, monkeypatch):
    def members(model):
        return [member.method for member in (*model.outcome, *model.competing)]

    assert members(motor_jax.fit("auto", data, labels, run=run)) == ["probe", "trees", "cox"]
    monkeypatch.setattr("motor_jax.methods.adaptation.finetune._LEAST_CASES", 10)
    hurried = motor_jax.fit("auto", data, labels, run=run, overrides={"finetune.auto_minutes": 1e-4})
    assert members(hurried) == ["probe", "trees", "cox"]
    model = motor_jax.fit("auto", data, labels, tmp_path / "auto", run=run, overrides={"fit.competing": True})
    assert members(model) == ["finetune", "trees", "cox"] * 2
    assert len(model.readers) == 2  # the hazard of death reads the outcome's encoder
    assert motor_jax.predict(tmp_path / "auto", data, labels).equals(motor_jax.predict(model, data, labels))
    monkeypatch.setattr(
        "motor_jax.methods.adaptation.finetune._search", Mock(side_effect=RuntimeError("no memory"))
    )
    assert members(motor_jax.fit("auto", data, labels, run=run)) == ["probe", "trees", "cox"]


def test_a_comparison_fits_the_probe_once_for_itself_and_auto(data, labels, run, tmp_path, monkeypatch):
    counted = Mock(wraps=probe.fit_linear)
    monkeypatch.setattr(probe, "fit_linear", counted)
    motor_jax.compare(data, labels, run=run, fits=tmp_path, methods=["auto", "probe"], bootstraps=0)
    assert counted.call_count == 1


def test_the_untrained_control_ignores_the_pretrained_weights(data, labels, run):
    loaded = motor_jax.load_run(run)
    other = loaded.adapted({name: 2 * weights for name, weights in loaded.parameters.items()})
    first, second = (motor_jax.fit("untrained", data, labels, run=start).tried for start in (loaded, other))
    assert first == second != motor_jax.fit("probe", data, labels, run=loaded).tried
