import json
import os
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file, save_file

import motor_jax
from motor_jax import MotorError
from motor_jax.messages import Stopped
from motor_jax.notes.exposure import leaving_out, may_have_read
from motor_jax.notes.precision import MACRO
from motor_jax.notes.reading.table import read_notes
from motor_jax.records.splits import SPLITS
from motor_jax.studies import transfer
from tests.builders import logged, run_here, write_meds
from tests.notes.berts import FIT, PRETRAIN, as_read, made_up_notes, write_bert

NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


def stop_at(step):
    return lambda record: record["step"] == step and os.kill(os.getpid(), signal.SIGTERM)


def motor(*arguments):
    with pytest.raises(SystemExit) as done:
        run_here("notes", *arguments)
    assert done.value.code == 0


def as_flags(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def facts(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notes")
    own = SimpleNamespace(notes=folder / "notes.csv", bert=folder / "bert", model=folder / "model")
    own.start = write_bert(folder / "start", num_hidden_layers=1, **NO_DROPOUT)
    own.dropping = write_bert(folder / "dropping", num_hidden_layers=1)
    made_up_notes().write_csv(own.notes)
    motor("pretrain", own.notes, own.bert, "--start", own.start, *as_flags(PRETRAIN))
    motor("fit", own.notes, own.model, "--start", own.dropping, *as_flags(FIT))
    return own


def test_pretraining_learns_the_words_and_its_rate_rises_for_a_tenth_and_then_falls(made):
    assert (
        np.mean(logged(made.bert, "masked_word_loss")[-3:]) < logged(made.bert, "masked_word_loss")[0] - 0.2
    )
    rates = np.array(logged(made.bert, "learning_rate"))
    assert (rates.argmax(), rates.max()) == (len(rates) // 10, pytest.approx(1e-2))
    assert 0 < rates[-1] < 1e-3


def test_pretraining_resumes_exactly_and_never_reads_held_out_notes(made, tmp_path):
    table = as_read(made.notes)
    other = table.with_columns(text=pl.when(split="held_out").then(pl.lit("rash rash")).otherwise("text"))[
        ::-1
    ]
    with pytest.raises(Stopped):
        motor_jax.notes_pretrain(
            other, tmp_path / "b", start=made.start, overrides=PRETRAIN, on_step=stop_at(4)
        )
    with pytest.raises(MotorError, match="has not finished"):
        motor_jax.notes_fit(made.notes, tmp_path / "m", start=tmp_path / "b")
    with pytest.raises(MotorError, match="on other notes"):
        motor_jax.notes_pretrain(other[30:], tmp_path / "b")
    with pytest.raises(MotorError, match=r"with notes_pretrain\.epochs=6"):
        motor_jax.notes_pretrain(other, tmp_path / "b", overrides={"notes_pretrain.epochs": 7})
    motor_jax.notes_pretrain(other, tmp_path / "b")
    np.testing.assert_equal(*(load_file(own / "model.safetensors") for own in (tmp_path / "b", made.bert)))


def test_accumulation_sharding_recomputation_and_float16_take_the_same_steps(made, tmp_path):
    fast = {"train.shard_parameters": True, "train.rematerialise": True, "train.precision": "float16"}
    settings = PRETRAIN | fast | {"notes.chunks_at_once": 3}
    motor_jax.notes_pretrain(made.notes, tmp_path / "b", start=made.start, overrides=settings)
    for name in ("masked_word_loss", "next_sentence_loss", "gradient_norm"):
        assert logged(tmp_path / "b", name)[:5] == pytest.approx(logged(made.bert, name)[:5], rel=0.01)


def test_a_tasks_held_out_subjects_and_texts_are_left_out_and_a_bert_that_was_not_told_is_flagged(made):
    notes = read_notes(made.notes)
    first, *_, last = notes.in_split("train").table.to_dicts()
    task = pl.DataFrame(
        {
            "subject_id": [first["subject_id"], 9_000, 9_001],
            "split": ["held_out", "held_out", "train"],
            "text": ["new", notes.in_split("train").texts[-1].upper(), notes.in_split("train").texts[5]],
        }
    )
    gone = notes.table.join(leaving_out(notes, [task], None)[0].table, "note_id", "anti")
    theirs = notes.table.filter(subject_id=first["subject_id"])["note_id"]
    assert set(gone["note_id"]) == {*theirs, last["note_id"]}
    for start in (made.bert, made.model):
        assert may_have_read(start, read_notes(task))
        assert not may_have_read(start, notes)
    assert len(leaving_out(notes, [made.notes], None)[0].in_split("train")) == len(notes.in_split("train"))
    assert not len(leaving_out(notes, [notes.table.select("subject_id")], None)[0])


def test_the_commands_learn_the_labels_and_keep_the_best_number_of_epochs(made, tmp_path):
    chosen = facts(made.model / "classifier.json")
    assert (chosen["epochs"], list(chosen["tuning_by_epochs"])) == (40, ["1", "40"])
    motor("predict", made.model, made.notes, tmp_path / "bert.csv")
    motor("evaluate", made.notes, tmp_path / "bert.csv", "--out", tmp_path / "r", "--bootstraps", 20)
    assert pl.read_csv(tmp_path / "r/metrics.csv").filter(metric=MACRO, method="bert")["value"][0] > 0.9
    tuning = motor_jax.notes_predict(made.model, made.notes, split="tuning")
    scores = motor_jax.notes_evaluate(made.notes, {"bert": tuning}, split="tuning", bootstraps=0)
    assert scores["value"][0].as_py() == pytest.approx(chosen["tuning_by_epochs"]["40"])


def test_a_fit_resumes_exactly_and_never_reads_held_out_labels(made, tmp_path):
    table = as_read(made.notes)
    table = table.with_columns(labels=pl.when(split="held_out").then(pl.lit(["rash"])).otherwise("labels"))
    table[::-1].write_parquet(labels := tmp_path / "labels.parquet")
    with pytest.raises(Stopped):
        motor_jax.notes_fit(labels, tmp_path / "m", start=made.dropping, overrides=FIT, on_step=stop_at(10))
    steps = []
    motor_jax.notes_fit(labels, tmp_path / "m", start=made.dropping, overrides=FIT, on_step=steps.append)
    assert steps[0]["step"] == 12
    np.testing.assert_equal(*(load_file(own / "model.safetensors") for own in (tmp_path / "m", made.model)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.parquet", "m"]


def test_empty_notes_are_left_blank_and_a_million_characters_are_cut_short(made, tmp_path, caplog):
    caplog.set_level("INFO", "motor_jax")
    texts = ["", "cough. " + "w1 " * 40, None, "cough. " + "w1 " * 333_333, "x" * 1_000_000]
    pl.DataFrame({"subject_id": range(5), "text": texts}).write_csv(tmp_path / "n.csv")
    table = pl.DataFrame(motor_jax.notes_predict(made.model, tmp_path / "n.csv"))
    empty, short, missing, long, word = table.filter(label="cough")["probability"]
    assert (empty, missing, long) == (None, None, pytest.approx(short))
    assert 0 < word < 1
    assert "1 were cut short, after 42 tokens" in caplog.text
    assert "2 notes are empty" in caplog.text


def test_a_model_is_not_scored_on_subjects_that_it_trained_on(made):
    resplit = made_up_notes().with_columns(split=pl.lit("held_out"))
    with pytest.raises(MotorError, match="under another split"):
        motor_jax.notes_predict(made.model, resplit)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.steps": 5}, "has no effect here"),
        ({"notes.chunk_tokens": 64}, "reads 32 tokens at most"),
        (PRETRAIN | {"notes_pretrain.corpus_tokens": 10**6}, "corpus_tokens to at most"),
    ],
)
def test_settings_that_cannot_hold_are_refused(made, tmp_path, settings, message):
    with pytest.raises(MotorError, match=message):
        motor_jax.notes_pretrain(made.notes, tmp_path / "b", start=made.start, overrides=settings)
    assert not list(tmp_path.iterdir())


def test_the_transfer_study_cuts_corpora_alike_and_scores_every_start(made, tmp_path):
    sections = {}
    for name, value in (PRETRAIN | FIT | {"notes_fit.epochs": [1]}).items():
        sections.setdefault(name.split(".")[0], {})[name.split(".")[1]] = value
    (tmp_path / "c.yaml").write_text(json.dumps(sections))
    made_up_notes(400, seed=1).write_csv(tmp_path / "far.csv")
    arguments = [tmp_path / "o", "--start", made.start, "--config", tmp_path / "c.yaml", "--bootstraps", 100]
    arguments += ["--notes", f"near={made.notes}", "--labels", f"near={made.notes}"]
    with pytest.raises(SystemExit, match=r"^0"):
        run_here("study", "transfer", *arguments, "--notes", f"far={tmp_path / 'far.csv'}")
    page = (tmp_path / "o/results/README.md").read_text()
    tokens = [facts(tmp_path / f"o/work/berts/{site}/bert.json")["tokens"] for site in ("near", "far")]
    assert tokens == [facts(made.bert / "bert.json")["tokens"]] * 2
    scores = pl.read_csv(tmp_path / "o/results/transfer.csv")
    assert scores["method", "reference"].rows() == [
        (own, "near") for own in ("general", "near", "far", "tfidf")
    ]
    assert "On near-notes, the local BERT was" in page
    sites = {"near": [made.notes, made.notes], "far": [tmp_path / "far.csv"]}
    options = {"start": made.start, "config": tmp_path / "c.yaml", "bootstraps": 100}
    assert motor_jax.study_transfer(sites, tmp_path / "o", **options) == page


def test_the_studys_answer_follows_the_intervals():
    def scores(task, general, far):
        rows = [("general", *general), ("near", None, None), ("far", *far), ("tfidf", 0.1, 0.2)]
        table = pl.DataFrame(rows, ["method", "difference_low", "difference_high"], orient="row")
        return table.with_columns(task=pl.lit(task), reference=pl.lit("near"))

    assert transfer.conclusion(
        [scores("a", (-0.2, -0.1), (-0.1, 0.1)), scores("b", (-0.1, 0.0), (0.1, 0.2))]
    ) == [
        "On a, the local BERT was significantly better than general; not significantly different from far; "
        "significantly worse than tfidf.",
        "On b, the local BERT was not significantly different from general; significantly worse than far, tfidf.",
        "Local pretraining was significantly better than none on 1 of 2 tasks, and than every other site's on 0.",
    ]


def test_a_file_that_is_one_subject_short_is_still_known_under_another_split(made, tmp_path):
    short = (
        made_up_notes()
        .filter(pl.col("subject_id") != 77)
        .with_columns(split=pl.lit(pl.Series(SPLITS)).gather(pl.col("subject_id") % 3))
    )
    with pytest.raises(MotorError, match="it learnt from"):
        motor_jax.notes_predict(made.model, short)
    with pytest.raises(MotorError, match="it learnt from"):
        motor_jax.notes_evaluate(short, {"m": motor_jax.notes_predict(made.model, short, split="all")})
    with pytest.raises(MotorError, match="it learnt from"):
        motor_jax.notes_fit(short, tmp_path / "m", start=made.bert, overrides=FIT)
    other_site = made_up_notes(seed=1).with_columns(
        subject_id=pl.col("subject_id") - 1_000, split=pl.lit("held_out")
    )
    assert not any(motor_jax.notes_predict(made.model, other_site)["learnt_from"].to_pylist())


def test_notes_with_no_id_are_scored_alike_after_their_file_is_sorted(made, tmp_path):
    notes = made_up_notes().drop("note_id")
    motor_jax.notes_predict(made.model, notes, tmp_path / "m.csv")
    swapped = notes[np.arange(len(notes)) ^ 1]  # each subject's two notes change places
    first, second = (
        motor_jax.notes_evaluate(own, tmp_path / "m.csv", bootstraps=0) for own in (notes, swapped)
    )
    assert first["value"] == second["value"]
    with pytest.raises(MotorError, match="names notes by their row"):
        motor_jax.notes_evaluate(swapped, {"m": pl.read_csv(tmp_path / "m.csv").drop("text_hash")})


def test_a_fit_whose_every_loss_is_nan_saves_nothing_and_such_a_model_predicts_nothing(made, tmp_path):
    tensors = load_file(made.model / "model.safetensors")
    tensors["bert.pooler.dense.bias"] = tensors["bert.pooler.dense.bias"] * np.nan
    save_file(tensors, shutil.copytree(made.model, tmp_path / "nan") / "model.safetensors")
    with pytest.raises(MotorError, match="never finite"):
        motor_jax.notes_fit(
            made.notes, tmp_path / "m", start=tmp_path / "nan", overrides=FIT | {"notes_fit.epochs": 1}
        )
    assert not (tmp_path / "m").exists()
    with pytest.raises(MotorError, match="not finite"):
        motor_jax.notes_predict(tmp_path / "nan", made.notes)


def test_notes_in_a_meds_folder_take_its_splits(tmp_path):
    splits = {subject: SPLITS[subject % 3] for subject in range(150)}
    made_up_notes().write_parquet(write_meds(tmp_path, [], splits=splits) / "notes.parquet")
    found = read_notes(tmp_path / "notes.parquet").table.drop_nulls("split")
    assert dict(found["subject_id", "split"].rows()).items() <= splits.items()
