import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

import motor_jax
from motor_jax import MotorError
from motor_jax.metrics.bootstrap import times_drawn
from motor_jax.notes.precision import EACH, MACRO, score_table
from motor_jax.notes.reading.table import read_notes
from tests.notes.berts import as_read, made_up_notes

NOTES = made_up_notes()


def guesses(labels=("cough", "rash"), notes=NOTES):
    rows = notes.select("note_id", "subject_id").join(pl.DataFrame({"label": labels}), how="cross")
    return rows.with_columns(probability=np.random.default_rng(0).random(len(rows)))


def test_values_intervals_and_paired_differences_are_scikit_learns_on_resampled_subjects():
    rng = np.random.default_rng(0)
    answers = rng.random((60, 3)) < [0.5, 0.2, 0.04]
    subjects = np.arange(60) // 2
    predicted = {name: (rng.random((60, 3)) + 0.3 * answers).round(1) for name in "ab"}  # with ties

    def plain(name, number):
        rows = np.repeat(np.arange(60), times_drawn(subjects, number))
        each = zip(answers[rows].T, predicted[name][rows].T, strict=True)
        return np.mean([average_precision_score(true, own) for true, own in each if true.any()])

    a, b = (np.array([plain(name, number) for number in range(41)]) for name in "ab")
    row = score_table(answers, subjects, "xyz", predicted, "a", 40).filter(metric=MACRO, method="b")
    assert row["value", "low", "high"].row(0) == pytest.approx(
        (b[0], *2 * b[0] - np.quantile(b[1:], [0.975, 0.025]))
    )
    assert row["difference", "difference_low", "difference_high"].row(0) == pytest.approx(
        (b[0] - a[0], *np.quantile((b - a)[1:], [0.025, 0.975]))
    )


def test_the_report_has_tfidf_and_leaves_a_label_with_no_positive_out_of_the_mean(tmp_path):
    in_train = pl.col("note_id") == read_notes(NOTES).in_split("train").table["note_id"][0]
    notes = NOTES.with_columns(
        labels=pl.col("labels") + pl.when(in_train).then(pl.lit(";=<b>")).otherwise(pl.lit(""))
    )
    motor_jax.notes_evaluate(
        notes, {"chance": guesses(["=<b>", "cough", "rash"])}, tmp_path / "r", bootstraps=50
    )
    scores = pl.read_csv(tmp_path / "r/metrics.csv")
    assert (
        scores.filter(label="'=<b>", metric=EACH)["value", "note"].rows() == [(None, "no positive note")] * 2
    )
    chance, tfidf = scores.filter(metric=MACRO).to_dicts()
    assert chance["value"] == pytest.approx(scores.filter(metric=EACH, method="chance")["value"].mean())
    assert (tfidf["method"], tfidf["value"]) == ("tfidf", 1)
    assert tfidf["difference_low"] > 0
    page = (tmp_path / "r/report.html").read_text()
    assert "no held_out note has them: =&lt;b&gt;" in page
    assert "<b>" not in page


def test_tfidf_learns_nothing_from_held_out_notes():
    table = as_read(NOTES).drop_nulls("split")
    is_held_out = pl.col("split") == "held_out"
    swapped = table.with_columns(
        text=pl.when(is_held_out)
        .then(pl.col("text").str.replace_many(["cough", "rash"], ["xx", "yy"]))
        .otherwise("text")
    )
    scores = pl.DataFrame(motor_jax.notes_evaluate(swapped, {"chance": guesses()}, bootstraps=0))
    assert scores.filter(metric=MACRO, method="tfidf")["value"][0] < 0.6


@pytest.mark.parametrize(
    ("notes", "predictions", "message"),
    [
        (NOTES, guesses(["cough"]), "lacks probabilities.*label rash"),
        (NOTES, guesses().with_columns(pl.col("subject_id") + 1), "lacks probabilities"),
        (NOTES, pl.concat([guesses()] * 2), "twice"),
        (NOTES, guesses().with_columns(pl.col("probability") * 9), "has the probability"),
        (NOTES.with_columns(split=pl.lit("train")), guesses(), "left in the held_out split"),
    ],
)
def test_predictions_that_do_not_fit_the_notes_are_refused(notes, predictions, message, tmp_path):
    with pytest.raises(MotorError, match=message):
        motor_jax.notes_evaluate(notes, {"own": predictions}, tmp_path / "r")
    assert not list(tmp_path.iterdir())
