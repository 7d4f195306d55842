import json
import shutil
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from scipy import optimize
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import motor_jax
from motor_jax import MotorError
from motor_jax.notes import fit, predict
from motor_jax.notes.bert.wordpiece import WordPiece
from motor_jax.notes.ensemble import attention, members
from motor_jax.notes.ensemble.spans import Spans, unit
from motor_jax.notes.precision import MACRO, best_thresholds, score_table
from motor_jax.notes.reading.table import read_notes
from motor_jax.records.meds import read_events
from motor_jax.records.splits import SPLITS
from tests.builders import write_meds
from tests.notes.berts import FILLER, SPECIAL, as_read, made_up_notes, write_bert

NOTES = made_up_notes()
SHORT = {"notes.chunk_tokens": 8}


def by_method(method):
    return {"notes_fit.method": method}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("stack") / "tiny", num_hidden_layers=1)


@pytest.fixture(scope="module")
def model(bert):
    motor_jax.notes_fit(NOTES, bert.parent / "model", start=bert, overrides=SHORT)
    return bert.parent / "model"


@pytest.fixture(scope="module")
def words(bert):
    motor_jax.notes_fit(NOTES, bert.parent / "words", overrides=by_method("words"))
    return bert.parent / "words"


def test_the_default_learns_the_labels_and_its_report_has_three_metrics_and_the_base_model(model, tmp_path):
    motor_jax.notes_predict(model, NOTES, tmp_path / "ours.parquet")
    scores = pl.DataFrame(
        motor_jax.notes_evaluate(NOTES, tmp_path / "ours.parquet", tmp_path / "r", bootstraps=0)
    )
    own = dict(scores.filter(pl.col("label").is_null(), method="ours")["metric", "value"].rows())
    assert own == pytest.approx({MACRO: 1, "macro_auroc": 1, "macro_f1": 1}, abs=0.03)
    assert "base model: tiny" in (tmp_path / "r/report.html").read_text()


def test_the_network_alone_reads_the_end_of_a_long_note(bert, tmp_path):
    motor_jax.notes_fit(NOTES, tmp_path / "m", start=bert, overrides=SHORT | by_method("network"))
    filler = "w1 w2 w1. " * 600
    notes = pl.DataFrame({"subject_id": [7_000, 7_001], "text": [filler, filler + "cough w3 w3. w1 w2."]})
    without, with_cough = pl.DataFrame(motor_jax.notes_predict(tmp_path / "m", notes)).filter(label="cough")[
        "probability"
    ]
    assert with_cough > without


@pytest.mark.parametrize("fitted", ["model", "words"])
def test_the_sentence_behind_a_label_is_quoted_only_where_the_label_is_given(fitted, request):
    notes = pl.DataFrame({"subject_id": [7_000, 7_001], "text": ["w1 w2 w2. cough w1 w2. w2 w2 w1.", " "]})
    found = pl.DataFrame(motor_jax.notes_predict(request.getfixturevalue(fitted), notes, sentences=True))
    assert found["predicted", "sentence"].rows() == [
        (True, "cough w1 w2."),
        (False, None),
        *[(None, None)] * 2,
    ]


def test_a_fit_resumes_without_reading_notes_again_and_never_reads_held_out_ones(
    bert, model, tmp_path, monkeypatch
):
    held_out = pl.col("split") == "held_out"
    as_read(NOTES).with_columns(
        labels=pl.when(held_out).then(pl.lit(["rash"])).otherwise("labels"),
        text=pl.when(held_out).then(pl.lit("rash w0")).otherwise("text"),
    )[::-1].write_parquet(labels := tmp_path / "labels.parquet")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(attention, "fit_queries", lambda *_: 1 / 0)
        motor_jax.notes_fit(labels, tmp_path / "m", start=bert, overrides=SHORT)
    monkeypatch.delattr(members, "read_spans")
    motor_jax.notes_fit(labels, tmp_path / "m", start=bert, overrides=SHORT)
    np.testing.assert_equal(*(dict(np.load(own / "stack.npz")) for own in (tmp_path / "m", model)))


def noisy_notes(count):
    """A note has the label with a chance that its number of w0 sets."""
    rng = np.random.default_rng(0)
    drawn = rng.choice(FILLER, (count, 12), p=[0.24, *[0.04] * 19])
    chance = 1 / (1 + np.exp(4 - (drawn == "w0").sum(axis=1)))
    labels = np.where(rng.random(count) < chance, "a", "")
    return pl.DataFrame({"subject_id": range(count), "text": map(" ".join, drawn), "labels": labels}), chance


def test_tfidf_alone_ranks_as_scikit_learns_and_its_probabilities_are_calibrated(tmp_path):
    notes, chance = noisy_notes(4_000)
    motor_jax.notes_fit(notes, tmp_path / "m", overrides=by_method("tfidf"))
    ours = motor_jax.notes_predict(tmp_path / "m", notes, split="all")["probability"].to_numpy()
    train = read_notes(notes, labelled=True).in_split("train")
    vectoriser = TfidfVectorizer(sublinear_tf=True, strip_accents="unicode").fit(train.texts)
    inverse = json.loads((tmp_path / "m/classifier.json").read_text())["members"]["tfidf"]["setting"]
    theirs = LogisticRegression(C=inverse, solver="liblinear").fit(
        vectoriser.transform(train.texts), train.answers[:, 0]
    )
    logits = theirs.decision_function(vectoriser.transform(notes["text"]))
    assert np.corrcoef(np.log(ours / (1 - ours)), logits)[0, 1] == pytest.approx(1, abs=1e-6)
    for part in np.array_split(np.argsort(ours), 4):
        assert ours[part].mean() == pytest.approx(chance[part].mean(), abs=0.06)


def test_attention_is_its_formula_and_its_gradient_is_that_of_its_loss():
    rng = np.random.default_rng(0)
    notes = Spans(unit(rng.normal(size=(9, 4))), np.array([2, 1, 6]))
    queries = unit(rng.normal(size=(2, 4)))
    sharp = attention.SHARPNESS
    plain = [
        np.log(np.exp(sharp * own @ queries.T).sum(axis=0)) / sharp for own in np.split(notes.vectors, [2, 3])
    ]
    np.testing.assert_allclose(attention.attend(notes, queries)[0], plain, atol=1e-6)
    rest = (lambda: [notes, notes], rng.random((6, 2)) < 0.5, queries, np.full(2, -8.0), 0.3)
    flat = rng.normal(size=10)
    numeric = optimize.approx_fprime(flat, lambda own: attention.loss_and_gradient(own, *rest)[0], 1e-3)
    np.testing.assert_allclose(attention.loss_and_gradient(flat, *rest)[1], numeric, atol=0.02)


def test_auroc_f1_and_the_best_thresholds_are_scikit_learns():
    rng = np.random.default_rng(0)
    answers = rng.random((80, 3)) < 0.3
    chances = (rng.random((80, 3)) * 0.7 + 0.3 * answers).round(1)
    said = chances >= best_thresholds(answers, chances)
    best = [
        max(metrics.f1_score(true, own >= level) for level in np.unique(own))
        for true, own in zip(answers.T, chances.T, strict=True)
    ]
    table = score_table(answers, np.arange(80), "xyz", {"a": chances}, "a", 0, {"a": said})
    assert table.filter(metric="f1")["value"].to_list() == pytest.approx(best)
    assert table.filter(metric="macro_auroc")["value"][0] == pytest.approx(
        metrics.roc_auc_score(answers, chances)
    )


def test_predict_resumes_and_gives_the_same_from_shards_in_several_processes(words, tmp_path, monkeypatch):
    whole = pl.DataFrame(motor_jax.notes_predict(words, NOTES, split="all"))
    (tmp_path / "notes").mkdir()
    for number, part in enumerate(NOTES.iter_slices(110)):
        part.write_parquet(tmp_path / f"notes/{number}.parquet")
    monkeypatch.setattr(predict, "_SHARD_BYTES", 4_000)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(predict, "_rows", lambda *_: 1 / 0)
        motor_jax.notes_predict(words, tmp_path / "notes", tmp_path / "p.parquet", split="all")
    assert len(list(tmp_path.rglob("*.found"))) > 2
    monkeypatch.setattr(predict, "_classify", lambda *_: 1 / 0)
    motor_jax.notes_predict(words, tmp_path / "notes", tmp_path / "p.parquet", split="all")
    assert pl.read_parquet(tmp_path / "p.parquet").equals(whole)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "p.parquet"]


def records(folder, splits):
    return write_meds(folder, [(subject, datetime(2000, 1, 1), "VISIT") for subject in splits], splits=splits)


def test_labels_become_events_at_their_notes_times_under_the_datas_splits(words, tmp_path):
    splits = dict(as_read(NOTES).drop_nulls("split")["subject_id", "split"].rows())
    first, second, *_ = splits
    notes = pl.DataFrame(
        [
            (first, "2001-02-03 10:30", "cough w1 w1."),
            (second, "2002-01-01 08:00", "w1 w2 w2."),
            (first, None, "rash w1 w1."),
            (9_999, "2003-01-01 08:00", "rash."),
        ],
        ["subject_id", "time", "text"],
        orient="row",
    )
    motor_jax.notes_predict(words, notes, add_to=records(tmp_path / "d", splits), out=tmp_path / "o")
    added = read_events(tmp_path / "o").filter(pl.col("code") != "VISIT")
    assert set(added.select("subject_id", pl.col("time").dt.strftime("%F %R"), "code").rows()) == {
        (first, "2001-02-03 10:30", "NOTE/cough"),
        (first, "2001-02-03 10:30", "CLINICAL_NOTE"),
        (second, "2002-01-01 08:00", "CLINICAL_NOTE"),
    }
    assert len(read_events(tmp_path / "o")) == len(splits) + 3
    assert dict(pl.read_parquet(tmp_path / "o/metadata/subject_splits.parquet").rows()) == splits
    with pytest.raises(MotorError, match="already has NOTE/cough"):
        motor_jax.notes_predict(words, notes, add_to=tmp_path / "o", out=tmp_path / "again")


def test_a_classifier_that_learnt_from_the_datas_held_out_subjects_is_refused(words, tmp_path):
    options = {
        "add_to": records(tmp_path / "d", {own: SPLITS[own % 3] for own in range(150)}),
        "out": tmp_path / "o",
    }
    same = NOTES.drop("labels").with_columns(time=pl.datetime(2001, 1, 1))
    others = same.with_columns(pl.col("text") + " w0 w1 w2 w3.")
    with pytest.raises(MotorError, match=r"holds out.*fit it again\.$"):
        motor_jax.notes_predict(words, same, other_site=True, **options)
    with pytest.raises(MotorError, match=r"holds out.*--other-site"):
        motor_jax.notes_predict(words, others, **options)
    assert not (tmp_path / "o").exists()
    motor_jax.notes_predict(words, others, other_site=True, **options)
    assert "NOTE/rash" in read_events(tmp_path / "o")["code"]


def test_descriptions_are_where_attention_starts(bert, tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(members, "_on_disk", lambda *_: None)
    monkeypatch.setattr(members, "first_queries", lambda _, texts, __: given.extend(texts) or 1 / 0)
    described = pl.DataFrame({"label": ["rash ", "other"], "description": ["red skin", "x"]})
    with pytest.raises(ZeroDivisionError):
        motor_jax.notes_fit(NOTES, tmp_path / "m", start=bert, descriptions=described)
    assert given == ["cough", "red skin"]
    with pytest.raises(MotorError, match="describes none of the labels"):
        motor_jax.notes_fit(NOTES, tmp_path / "m", start=bert, descriptions=described[1:])


@pytest.mark.parametrize(
    "options",
    [
        {"overrides": by_method("stack") | {"notes_fit.epochs": 2}},
        {"overrides": by_method("tfidf"), "start": "b"},
    ],
)
def test_what_a_method_would_pass_over_is_refused(options, tmp_path):
    with pytest.raises(MotorError, match="no effect on the method"):
        motor_jax.notes_fit(NOTES, tmp_path / "m", **options)


@pytest.mark.parametrize(
    ("config", "overrides", "method"),
    [(None, {}, "stack"), ("paper", {}, "finetune"), (None, by_method("finetune"), "finetune")],
)
def test_the_papers_preset_or_the_setting_asks_for_fine_tuning(
    bert, tmp_path, monkeypatch, config, overrides, method
):
    monkeypatch.setattr(fit, "finetune", lambda *_: {"took": "finetune"})
    monkeypatch.setattr(fit, "_fit_stack", lambda *_: {"took": "stack"})
    motor_jax.notes_fit(NOTES, tmp_path / "m", start=bert, config=config, overrides=SHORT | overrides)
    assert json.loads((tmp_path / "m/classifier.json").read_text())["took"] == method


def test_a_damaged_stack_is_named(words, tmp_path):
    (shutil.copytree(words, tmp_path / "m") / "stack.npz").write_bytes(b"PK")
    with pytest.raises(MotorError, match=r"stack\.npz"):
        motor_jax.notes_predict(tmp_path / "m", NOTES)


@pytest.mark.parametrize(
    ("vocabulary", "options", "expected"),
    [(["ms", "MS"], {}, "MS"), (["ms", "mg"], {}, "ms"), (["ms", "MS"], {"do_lower_case": True}, "ms")],
)
def test_without_settings_the_vocabulary_says_whether_it_is_cased(vocabulary, options, expected):
    wordpiece = WordPiece([*SPECIAL, *vocabulary], options)
    assert wordpiece.words[wordpiece(["MS"]).items[0]] == expected
