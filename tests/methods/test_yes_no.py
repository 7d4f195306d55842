import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from meds_evaluation.evaluate import evaluate_binary_classification
from meds_evaluation.schema import PredictionSchema

import motor_jax
from motor_jax import MotorError
from motor_jax.config.loading import load_config
from motor_jax.labels.file import read_labels
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.reader import Features
from motor_jax.methods.problem import Problem
from tests.builders import SHARED, at, needs_shared, only_shard, write_meds


@pytest.fixture(scope="module")
def answers(data, labels):
    """Whether the subject is a woman, with one answer in ten wrong."""
    women = pl.read_parquet(data / "data/*.parquet").filter(code="SEX/F")["subject_id"].implode()
    answer = pl.col("subject_id").is_in(women) ^ (pl.col("subject_id") % 10 == 0)
    return pl.read_parquet(labels).select("subject_id", "prediction_time", boolean_value=answer)


@pytest.mark.parametrize("method", ["probe", "finetune", "scratch", "trees"])
def test_predictions_are_scored_alike_here_and_by_meds_evaluation(method, data, answers, run, tmp_path):
    motor_jax.fit(method, data, answers, tmp_path / "model", run=run, overrides={"finetune.epochs": 3})
    motor_jax.predict(tmp_path / "model", data, answers, tmp_path / "p.parquet")
    PredictionSchema.align(pq.read_table(tmp_path / "p.parquet"))  # as its scorer does
    theirs = evaluate_binary_classification(pl.read_parquet(tmp_path / "p.parquet"))[
        "samples_equally_weighted"
    ]
    ours = dict(
        pl.DataFrame(motor_jax.evaluate(answers, tmp_path / "p.parquet", bootstraps=0))[
            "metric", "value"
        ].rows()
    )
    assert ours["auroc"] == pytest.approx(theirs["roc_auc_score"])
    assert ours["auprc"] == pytest.approx(theirs["average_precision_score"])
    assert ours["auroc"] > 0.75


def test_a_method_for_the_other_kind_of_label_is_refused(data, labels, answers):
    with pytest.raises(
        MotorError, match=r"has yes/no labels, which cox cannot fit\. Use probe, auto, finetune"
    ):
        motor_jax.fit("cox", data, answers)
    with pytest.raises(MotorError, match="has time-to-event labels, which logistic cannot fit"):
        motor_jax.fit("logistic", data, labels)


def test_summaries_see_only_values_by_the_prediction_time(tmp_path):
    rows = [(1, at(day), "LAB", value) for day, value in enumerate([4.0, 0.0, 8.0, 99.0])] + [
        (2, at(9), "LAB", 1.0)
    ]
    features = Features(only_shard(write_meds(tmp_path, rows))[0])
    asked = pl.DataFrame({"subject_id": [1, 2, 1], "prediction_time": [at(2), at(2), at(1)]})
    labels = read_labels(asked, need_outcomes=False)
    config = load_config("tiny", {"counts.min_subjects": 1})
    vocabulary = Columns.for_baseline(features, Problem(labels, np.ones(3, bool), config)).vocabulary
    columns = Columns(vocabulary, summaries=("first", "last", "min", "max", "mean"))
    summaries = columns.read(features, labels).values.toarray()[:, -5:]
    np.testing.assert_allclose(summaries, [[4, 8, 0, 8, 4], [0] * 5, [4, 0, 0, 4, 2]], atol=1e-9)
    assert (summaries != 0).all(axis=1).tolist() == [True, False, True]  # a value of 0 is not a missing one


@needs_shared
def test_the_mimic_demos_icu_labels_fit_as_they_are_and_have_no_auroc(run, caplog):
    data = SHARED / "data/mimic_demo_meds"
    labels = data / "tasks/ICU Mortality first 24h.parquet"
    predictions = [
        motor_jax.predict(motor_jax.fit(m, data, labels, run=run), data, labels) for m in ("probe", "trees")
    ]
    scores = pl.DataFrame(motor_jax.evaluate(labels, predictions, bootstraps=10))
    assert scores.filter(metric="auroc")["value", "note"].rows() == [(None, "undefined")] * 2
    assert "AUROC is undefined" in caplog.text
