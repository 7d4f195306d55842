"""What each release stored still opens, and gives the results that it gave then. `write.py` made the files."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from flax import nnx
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import motor_jax
from motor_jax.notes.bert.folder import StoredBert, their_name
from motor_jax.notes.bert.network import Pretrainer
from motor_jax.notes.exposure import may_have_read
from motor_jax.notes.reading.table import read_notes
from tests.builders import column, export_with_texts, logged

HERE = Path(__file__).parent


def having(pattern):
    """Runs a test for each match in each release, with a copy of that release's files and the match's name."""
    found = [(path.relative_to(HERE).parts[0], path.name) for path in sorted(HERE.glob(f"0.*/{pattern}"))]
    assert found
    return pytest.mark.parametrize(("stored", "name"), found, indirect=["stored"])


@pytest.fixture
def stored(request, made_once):
    return made_once(f"stored-{request.param}", partial(shutil.copytree, HERE / request.param))


def assert_same_results(table, path):
    expected = pl.read_parquet(path).to_arrow()
    for name in expected.column_names:
        ours = column(table, name)
        theirs = column(expected, name)
        if theirs.dtype.kind == "f":
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 if name == "embedding" else 0, err_msg=name)
        else:
            assert ours.tolist() == theirs.tolist()
    numbers = [
        values for values in map(partial(column, expected), expected.column_names) if values.dtype.kind == "f"
    ]
    variety = len(np.unique(numbers[-1], axis=0))
    assert variety > 5, "results that are all alike would hide a change"


@having("models/*")
def test_a_model_gives_its_predictions(stored, name):
    labels = "yes_no" if name.startswith("yes_no") else "labels"
    predicted = motor_jax.predict(stored / "models" / name, stored / "data", stored / f"{labels}.parquet")
    assert_same_results(predicted, stored / f"results/{name}.parquet")


@having("site_model")
def test_a_mapped_and_recalibrated_model_gives_its_predictions(stored, name):
    predicted = motor_jax.predict(stored / name, stored / "site", stored / "site_labels.parquet")
    assert_same_results(predicted, stored / f"results/{name}.parquet")


@having("results/*_states.parquet")
def test_a_run_gives_its_states(stored, name):
    run = name.removesuffix("_states.parquet")
    states = motor_jax.embed(stored / run, stored / "data", stored / "keys.csv")
    assert_same_results(states, stored / "results" / name)


@having("export")
def test_an_export_gives_the_states_and_the_forecast_of_its_run(stored, name, tmp_path):
    states = motor_jax.embed(stored / name, stored / "data", stored / "keys.csv")
    assert_same_results(states, stored / "results/run_states.parquet")
    run = motor_jax.load_run(export_with_texts(stored / name, tmp_path / "again"))
    forecast = motor_jax.forecast(run, stored / "data", stored / "keys.csv", code=run.tasks[0])
    assert_same_results(forecast, stored / "results/forecast.parquet")


@having("run")
def test_a_run_gives_its_forecast_also_once_it_is_exported_anew(stored, name, tmp_path):
    export_with_texts(stored / name, tmp_path / "again")
    for path in (stored / name, tmp_path / "again"):
        run = motor_jax.load_run(path)
        forecast = motor_jax.forecast(run, stored / "data", stored / "keys.csv", code=run.tasks[0])
        assert_same_results(forecast, stored / "results/forecast.parquet")


@having("half_run")
def test_a_half_finished_run_resumes_on_its_corpus_to_the_same_end(stored, name, tmp_path):
    run = shutil.copytree(stored / name, tmp_path / "run")
    steps = []
    motor_jax.pretrain(stored / "corpus", run, on_step=lambda record: steps.append(record["step"]))
    assert steps == list(range(36, 61))
    for loss in ("loss", "tuning_loss"):
        assert_allclose(logged(run, loss), logged(stored / "run", loss), rtol=1e-4)
    whole = motor_jax.load_run(stored / "run")
    for key, weights in motor_jax.load_run(run).parameters.items():
        assert_allclose(weights, whole.parameters[key], atol=1e-3)


@having("results/*_metrics.csv")
def test_labels_and_predictions_give_their_scores(stored, name):
    labels = name.removesuffix("_metrics.csv")
    expected = pl.read_csv(stored / "results" / name)
    predictions = [stored / f"results/{method}.parquet" for method in expected["method"].unique()]
    scores = pl.DataFrame(motor_jax.evaluate(stored / f"{labels}.parquet", predictions, bootstraps=0))
    if "threshold" in expected:
        expected = expected.cast({"threshold": pl.Float64})
    keys = expected.drop("value").columns
    both = expected.join(scores, keys, "left", nulls_equal=True)
    assert_allclose(both["value_right"], both["value"], rtol=1e-9)


@having("models/labels_probe")
def test_labels_and_a_run_fit_the_same_probe(stored, name):
    model = motor_jax.load_model(stored / "models" / name)
    settings = {"probe.prior": model.config.probe.prior, "probe.penalties": model.config.probe.penalties}
    probe = motor_jax.fit(
        "probe", stored / "data", stored / "labels.parquet", run=stored / "run", overrides=settings
    )
    assert probe.chosen == pytest.approx(model.chosen, 1e-4)


@having("classifier")
def test_a_classifier_gives_its_probabilities(stored, name):
    predicted = motor_jax.notes_predict(stored / name, stored / "notes.csv")
    assert_same_results(predicted, stored / "results/classifier.parquet")


@having("bert")
def test_a_bert_gives_every_weight_to_what_starts_from_it(stored, name):
    bert = StoredBert.open(stored / name)
    tensors = load_file(stored / "bert/model.safetensors")
    weights = bert.weights_for(lambda: Pretrainer(bert.shape, nnx.Rngs(0)))
    np.testing.assert_equal({their_name(key): tensor for key, tensor in weights.items()}, tensors)
    assert not may_have_read(stored / "bert", read_notes(stored / "notes.csv"))
