"""Records as a hospital has them: dense days, many more lab results than diagnoses, and long histories."""

import numpy as np
import polars as pl
import pytest
from flax import nnx
from sklearn.metrics import roc_auc_score

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.packs import Packs
from motor_jax.inference.embed import encode
from tests.builders import SHARED, at, needs_shared, write_meds


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """Everyone has 12 lab tests every hour of three days. Each of 20 diagnoses is in a fifth of the subjects."""
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(60):
        hours = [(day, hour) for day in (0, 1, 400) for hour in range(1, 21)]
        rows += [(subject, at(*hour), f"LAB/{n}", rng.normal()) for hour in hours for n in range(12)]
        rows += [
            (subject, at(int(rng.integers(2, 400))), f"DX/{n}") for n in range(20) if (subject + n) % 5 == 0
        ]
    return write_meds(tmp_path_factory.mktemp("hospital") / "data", rows)


def prepared(data, folder, **settings):
    overrides = {f"corpus.{key}": value for key, value in ({"vocabulary_size": 40} | settings).items()}
    motor_jax.prepare(data, folder / "corpus", overrides=overrides, overwrite=True)
    return Corpus.open(folder / "corpus")


def diagnoses(table):
    return table["code"].str.starts_with("DX/").sum()


def test_kinds_of_code_share_the_vocabulary_and_the_tasks(hospital, tmp_path):
    shared = prepared(hospital, tmp_path, tasks=8, value_codes=0).catalogue
    assert diagnoses(shared.vocabulary.table) >= 15
    assert diagnoses(shared.tasks) == 4
    assert diagnoses(prepared(hospital, tmp_path, share_among_kinds=False).catalogue.vocabulary.table) < 9


def test_required_codes_are_tokens_and_tasks_or_are_refused(hospital, tmp_path):
    required = {
        "required_tokens": ["LAB/9", "DX/1?"],
        "required_tasks": ["LAB/7"],
        "share_among_kinds": False,
    }
    catalogue = prepared(hospital, tmp_path, tasks=2, **required).catalogue
    assert {"LAB/9", *(f"DX/{n}" for n in range(10, 20))} <= set(catalogue.vocabulary.table["code"])
    assert "LAB/7" in catalogue.tasks["code"]
    with pytest.raises(MotorError, match=r"corpus\.required_tasks: DX/99 matches no code"):
        prepared(hospital, tmp_path, required_tasks=["DX/99"])
    with pytest.raises(MotorError, match=r"Raise corpus\.vocabulary_size"):
        prepared(hospital, tmp_path, required_tokens=["LAB/*"])


def test_a_dense_day_has_few_targets_and_prepare_says_what_the_vocabulary_has(hospital, tmp_path, caplog):
    caplog.set_level("INFO", "motor_jax")
    thin, whole = (
        len(
            prepared(
                hospital, tmp_path, vocabulary_size=999, wait_share=0, thin_dense_days=thin
            ).train.rows.items
        )
        for thin in (True, False)
    )
    assert thin / whole == pytest.approx((3 * np.sum(1 / np.arange(1, 21)) + 4) / 64, rel=0.15)
    assert "The vocabulary has the codes of 100% of the events." in caplog.text


def test_a_cut_in_pretraining_keeps_the_summary_of_the_record(corpus, run):
    """Without blocks and counts, a state is its own token's and the summary's, so no cut may change it."""
    loaded = motor_jax.load_run(run)
    windowed = [name for name in loaded.parameters if name.endswith("outward") or ".counts." in name]
    quiet = loaded.adapted({name: 0 * loaded.parameters[name] for name in windowed})
    store = Corpus.open(corpus).train
    store = store.take(np.argsort(store.tokens.lengths)[-1:])
    packs = Packs(store, 16, len(loaded.tasks), 0, loaded.catalogue.carry_forward(loaded.config.model))
    assert len(packs) > 5
    states = nnx.jit(lambda encoder, pack: encoder(pack.tokens, pack.rows))
    found = [
        np.asarray(states(quiet.network.encoder, pack))[pack.targets.follow_up_minutes > 0]
        for pack in map(packs.__getitem__, range(len(packs)))
    ]
    times = store.rows.items["time"]
    whole = encode(quiet, store, np.zeros(len(times), int), times)
    np.testing.assert_allclose(np.sort(np.concatenate(found), axis=0), np.sort(whole, axis=0), atol=1e-4)


@pytest.mark.usefixtures("_optimised")
def test_a_probe_recovers_a_diagnosis_from_5000_tokens_ago_and_no_later_event_counts(tmp_path):
    rng = np.random.default_rng(0)
    subjects, length = 240, 5_050
    subject = np.repeat(np.arange(subjects), length)
    step = np.tile(np.arange(length), subjects)
    noise = pl.DataFrame({"subject_id": subject, "step": step, "n": rng.integers(40, size=len(step))}).select(
        "subject_id",
        time=at(1) + pl.duration(days="step"),
        code=pl.format("NOISE/{}", "n"),
        numeric_value=pl.when(pl.col("n") < 10).then(pl.Series(rng.normal(size=len(step)))).cast(pl.Float32),
    )
    early = pl.DataFrame({"subject_id": np.arange(0, subjects, 2), "time": at(0), "code": "DX/EARLY"})
    events = pl.concat([noise, early], how="diagonal")
    data = write_meds(tmp_path / "data", events)
    motor_jax.prepare(data, tmp_path / "corpus")
    motor_jax.pretrain(
        tmp_path / "corpus", tmp_path / "run", overrides={"train.steps": 8, "train.tuning_packs": 2}
    )
    labels = pl.DataFrame({"subject_id": range(subjects), "prediction_time": at(5_001)})
    labels = labels.with_columns(boolean_value=pl.col("subject_id") % 2 == 0)
    probe = motor_jax.fit("probe", data, labels, run=tmp_path / "run")
    predicted = pl.DataFrame(motor_jax.predict(probe, data, labels))
    assert roc_auc_score(predicted["boolean_value"], predicted["predicted_boolean_probability"]) > 0.9
    states = [
        motor_jax.embed(tmp_path / "run", own, labels.head(5))["embedding"].to_pylist()
        for own in (data, events.filter(pl.col("time") <= at(5_001)))
    ]
    np.testing.assert_allclose(*states, atol=1e-6)


@needs_shared
def test_the_mimic_demos_default_corpus_has_diagnoses_and_long_pieces(tmp_path):
    motor_jax.prepare(SHARED / "data/mimic_demo_meds", tmp_path / "corpus")
    catalogue = Corpus.open(tmp_path / "corpus").catalogue
    assert catalogue.vocabulary.table["code"].unique().str.starts_with("DIAGNOSIS//").sum() >= 30
    assert catalogue.tasks["code"].str.starts_with("LAB//").mean() < 0.5
    assert np.count_nonzero(catalogue.piece_starts_days[1:] < 5) <= 3
