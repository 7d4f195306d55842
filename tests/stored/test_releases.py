"""What each release stored still opens, and gives the results that it gave then. `write.py` made the files."""

import shutil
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
from motor_jax.notes.table import read_notes
from tests.builders import column, export_with_texts, logged
from tests.stored.write import TIME_METHODS, YES_NO_METHODS

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/labels.parquet"))
MODELS = [("labels", method) for method in TIME_METHODS] + [("yes_no", method) for method in YES_NO_METHODS]


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path_factory):
    return shutil.copytree(request.param, tmp_path_factory.mktemp("stored") / "files")


def assert_same_results(table, path):
    expected = pl.read_parquet(path).to_arrow()
    for name in expected.column_names:
        ours = column(table, name)
        theirs = column(expected, name)
        if theirs.dtype.kind == "f":
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 if name == "embedding" else 0, err_msg=name)
        else:
            assert ours.tolist() == theirs.tolist()
    assert len(np.unique(theirs, axis=0)) > 5, "results that are all alike would hide a change"


@pytest.mark.parametrize(("labels", "method"), MODELS)
def test_a_model_gives_its_predictions(stored, labels, method):
    name = f"{labels}_{method}"
    predicted = motor_jax.predict(stored / "models" / name, stored / "data", stored / f"{labels}.parquet")
    assert_same_results(predicted, stored / f"results/{name}.parquet")


@pytest.mark.parametrize(("folder", "run"), [("run", "run"), ("export", "run"), ("next_code_run",) * 2])
def test_a_run_gives_its_states(stored, folder, run):
    states = motor_jax.embed(stored / folder, stored / "data", stored / "keys.csv")
    assert_same_results(states, stored / f"results/{run}_states.parquet")


@pytest.mark.parametrize("folder", ["run", "export"])
def test_a_run_gives_its_forecast_also_once_it_is_exported_anew(stored, folder, tmp_path):
    export_with_texts(stored / folder, tmp_path / "again")
    for path in (stored / folder, tmp_path / "again"):
        run = motor_jax.load_run(path)
        forecast = motor_jax.forecast(run, stored / "data", stored / "keys.csv", code=run.tasks[0])
        assert_same_results(forecast, stored / "results/forecast.parquet")


def test_a_half_finished_run_resumes_on_its_corpus_to_the_same_end(stored, tmp_path):
    run = shutil.copytree(stored / "half_run", tmp_path / "run")
    steps = []
    motor_jax.pretrain(stored / "corpus", run, on_step=lambda record: steps.append(record["step"]))
    assert steps == list(range(36, 61))
    for name in ("loss", "tuning_loss"):
        assert_allclose(logged(run, name), logged(stored / "run", name), rtol=1e-4)
    whole = motor_jax.load_run(stored / "run")
    for name, weights in motor_jax.load_run(run).parameters.items():
        assert_allclose(weights, whole.parameters[name], atol=1e-3)


@pytest.mark.parametrize(("labels", "methods"), [("labels", TIME_METHODS), ("yes_no", YES_NO_METHODS)])
def test_labels_and_predictions_give_their_scores(stored, labels, methods):
    predictions = [stored / f"results/{labels}_{method}.parquet" for method in methods]
    scores = pl.DataFrame(motor_jax.evaluate(stored / f"{labels}.parquet", predictions, bootstraps=0))
    expected = pl.read_csv(stored / f"results/{labels}_metrics.csv")
    both = expected.join(scores, ["method", "metric"], "left")
    assert_allclose(both["value_right"], both["value"], rtol=1e-9)


def test_labels_and_a_run_fit_the_same_probe(stored):
    probe = motor_jax.fit(
        "probe",
        stored / "data",
        stored / "labels.parquet",
        run=stored / "run",
        overrides={"probe.prior": "plain", "probe.penalties": 16},
    )
    assert probe.chosen == pytest.approx(motor_jax.load_model(stored / "models/labels_probe").chosen, 1e-4)


def test_a_classifier_gives_its_probabilities(stored):
    predicted = motor_jax.notes_predict(stored / "classifier", stored / "notes.csv")
    assert_same_results(predicted, stored / "results/classifier.parquet")


def test_a_bert_gives_every_weight_to_what_starts_from_it(stored):
    bert = StoredBert.open(stored / "bert")
    tensors = load_file(stored / "bert/model.safetensors")
    weights = bert.weights_for(lambda: Pretrainer(bert.shape, nnx.Rngs(0)))
    np.testing.assert_equal({their_name(name): own for name, own in weights.items()}, tensors)
    assert not may_have_read(stored / "bert", read_notes(stored / "notes.csv"))
