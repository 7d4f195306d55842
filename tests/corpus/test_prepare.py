import json
import logging

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.config.schema import ModelConfig
from motor_jax.corpus.folder import Corpus
from motor_jax.records import index
from tests.builders import at, column, read_meds, rewrite_meds, write_meds


def prepare(folder, rows, parents=None, **settings):
    """Subject 0 is for tuning, and all others train."""
    rows = [*rows, *((s, *row) for s in {0, 1, 2} for row in [(at(-9), "V"), (at(-8), "V")])]
    data = write_meds(folder / "data", rows, parents, {s: "train" if s else "tuning" for s, *_ in rows})
    motor_jax.prepare(
        data, folder / "corpus", config="tiny", overrides={f"corpus.{k}": v for k, v in settings.items()}
    )
    return Corpus.open(folder / "corpus")


def spelt(corpus, subject):
    """The tokens of a train subject, after the start token and the two that every record above has."""
    table = corpus.catalogue.vocabulary.table[corpus.train.tokens[subject]["token"][3:]]
    return [tuple(part for part in row if part is not None) for row in table.drop("subjects").rows()]


def test_changing_tuning_and_held_out_subjects_changes_no_vocabulary_task_or_piece(data, corpus, tmp_path):
    train = pl.read_parquet(data / "metadata/subject_splits.parquet").filter(split="train")["subject_id"]
    events = read_meds(data)
    is_train = pl.col("subject_id").is_in(train.implode())
    others = events.filter(~is_train).with_columns(
        pl.col("numeric_value") * 50, text_value=pl.lit("odd", pl.String)
    )
    others = pl.concat(
        [others, others.with_columns(code=pl.lit("NEW"), time=pl.col("time") + pl.duration(days=1))]
    )
    changed = rewrite_meds(data, tmp_path / "data", pl.concat([events.filter(is_train), others]))
    motor_jax.prepare(changed, tmp_path / "corpus", config="tiny", withhold=["ICD10CM/I21*"])
    for name in ["vocabulary", "ontology", "tasks", "pieces"]:
        assert pl.read_parquet(tmp_path / f"corpus/{name}.parquet").equals(
            pl.read_parquet(corpus / f"{name}.parquet")
        )
    before = Corpus.open(corpus)
    after = Corpus.open(tmp_path / "corpus")
    assert before.train.tokens.items.tobytes() == after.train.tokens.items.tobytes()
    assert before.tuning.tokens.items.tobytes() != after.tuning.tokens.items.tobytes()


def test_a_shuffled_resharded_and_retyped_copy_gives_the_same_corpus_and_embeddings(
    data, corpus, run, labels, tmp_path, monkeypatch, caplog
):
    before = motor_jax.embed(run, data, labels, tmp_path / "before.parquet")
    monkeypatch.setattr(index, "SHARD_EVENTS", 15_000)
    types = {
        "subject_id": pl.Int32,
        "time": pl.Datetime("ns"),
        "code": pl.Categorical,
        "numeric_value": pl.Float64,
    }
    events = read_meds(data).sample(fraction=1, shuffle=True, seed=0).cast(types)
    shuffled = rewrite_meds(data, tmp_path / "data", events, shards=7)
    with caplog.at_level(logging.INFO, "motor_jax"):
        motor_jax.prepare(shuffled, tmp_path / "corpus", config="tiny", withhold=["ICD10CM/I21*"])
    assert "a copy is sorted first" in caplog.text
    assert Corpus.open(tmp_path / "corpus").manifest == Corpus.open(corpus).manifest
    after = motor_jax.embed(run, shuffled, labels, tmp_path / "after.parquet")
    np.testing.assert_allclose(column(after, "embedding"), column(before, "embedding"), atol=1e-5)


def test_nothing_that_one_subject_alone_has_reaches_a_shared_file(tmp_path):
    rows = [(1, at(day), code, None, "secret text") for day in range(50) for code in ("NOTE", "secret code")]
    corpus = prepare(tmp_path, [*rows, (2, at(1), "NOTE")], {"secret code": ["secret parent"]})
    assert "NOTE" in corpus.catalogue.vocabulary.table["code"]
    for path in (tmp_path / "corpus").glob("*.*"):
        assert "secret" not in (
            str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else path.read_text("latin-1")
        )


def test_every_event_is_accounted_for_and_the_account_is_printed(data, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "motor_jax"):
        motor_jax.prepare(data, tmp_path / "corpus", config="tiny", overrides={"corpus.vocabulary_size": 20})
    counts = json.loads((tmp_path / "corpus/corpus.json").read_text())["counts"]["Events of train and tuning"]
    fates = {
        reason: count
        for reason, count in counts.items()
        if reason.startswith(("dropped", "used", "kept as tok"))
    }
    assert sum(fates.values()) == counts["read"]
    assert sum(count > 0 for count in fates.values()) >= 4
    assert all(f"{count:,}  {reason}" in caplog.text for reason, count in fates.items() if count)


def test_numbers_become_deciles_and_a_rare_value_of_a_flag_keeps_its_own_bin(tmp_path):
    rows = [(1 + n, at(1), "LAB", n // 2 - 50) for n in range(200)]
    rows += [(1 + n, at(1), "FLAG", float(n > 3)) for n in range(200)]
    table = prepare(tmp_path, rows).catalogue.vocabulary.table.drop_nulls("at_least")
    assert table.filter(code="LAB")["at_least"].to_list() == [-np.inf, *range(-40, 50, 10)]
    assert table.filter(code="FLAG").select("at_least", "below").rows() == [(-np.inf, 1), (1, np.inf)]


def test_a_rare_codes_bins_are_each_of_enough_subjects_and_no_edge_is_one_persons_value(tmp_path):
    values = np.float32(np.linspace(3, 9, 34) ** 2 + 0.013)
    rows = [(1 + n, at(day), "LAB", value) for n, value in enumerate(values) for day in range(3)]
    rows += [(0, at(day), "LAB") for day in range(3)]
    bins = prepare(tmp_path, rows, min_subjects=10).catalogue.vocabulary.table.drop_nulls("at_least")
    edges = bins["at_least"][1:].to_numpy()
    assert len(edges) >= 1
    assert np.bincount(np.searchsorted(edges, values)).min() >= 10
    assert np.abs(edges[:, None] - values).min() > 0.1


def test_rare_codes_and_texts_fall_back_and_never_enter_the_vocabulary(tmp_path):
    rows = [(s, at(1), "URINE", None, "cloudy") for s in (1, 2)] + [(2, at(2), "D.2")]
    rows += [(1, at(2), "URINE", None, "Mr Smith's own"), (1, at(3), "D.1", 5.0), (1, at(4), "ORPHAN")]
    corpus = prepare(tmp_path, rows, {"D.1": ["D"], "D.2": ["D"], "D": ["ROOT"]})
    assert spelt(corpus, 0) == [("URINE", "cloudy"), ("URINE",), ("D",)]
    assert set(corpus.catalogue.vocabulary.table["text"].drop_nulls()) == {"cloudy"}


def test_ancestors_of_the_very_same_codes_count_once_and_crowd_no_code_out(tmp_path):
    rows = [(s, at(1), "DRUG") for s in (1, 2, 3)] + [(s, at(2), "RARER") for s in (1, 2)]
    brands = [f"BRAND{number}" for number in range(50)]
    parents = {"DRUG": ["CLASS"], "CLASS": brands, "RARER": ["ROOT"], "BRAND0": ["ROOT"]}
    rows += [(0, at(1), "BRAND7")]  # only tuning has it
    table = prepare(tmp_path, rows, parents, vocabulary_size=16).catalogue.vocabulary.table
    assert set(table["code"].drop_nulls()) == {"DRUG", "CLASS", "RARER", "ROOT", "V"}


def test_a_repeat_within_a_day_is_dropped_but_a_change_and_a_return_are_kept(tmp_path):
    values = [(at(1, 8), 0), (at(1, 9), 0), (at(1, 10), 1), (at(1, 11), 0), (at(2, 8), 0)]
    rows = [(s, time, "FLAG", value) for s in (1, 2) for time, value in values]
    rows += [(s, at(1), "FLAG", s % 2) for s in range(3, 9)]
    low = ("FLAG", -np.inf, 1)
    high = ("FLAG", 1, np.inf)
    assert spelt(prepare(tmp_path / "a", rows), 0) == [low, high, low, low]
    assert spelt(prepare(tmp_path / "b", rows, drop_repeats=False), 0) == [low, low, high, low, low]


def test_tasks_are_ranked_by_entropy_given_their_parents(tmp_path):
    has = {"P.most": range(1, 40), "P.half": range(21, 41), "Q": range(1, 11)}  # so 40 of 100 have P
    rows = [(s, at(1), code) for code, subjects in has.items() for s in subjects] + [
        (s, at(0), "V") for s in range(1, 101)
    ]
    rows.append((0, at(1), "Q"))
    tasks = prepare(tmp_path, rows, {"P.most": ["P"], "P.half": ["P"]}, tasks=4).catalogue.tasks

    def entropy(p):
        return -p * np.log(p) - (1 - p) * np.log(1 - p)

    assert tasks["code"].to_list() == ["P", "Q", "P.half", "P.most"]
    np.testing.assert_allclose(
        tasks["entropy"], [entropy(0.4), entropy(0.1), 0.4 * entropy(0.5), 0.4 * entropy(39 / 40)]
    )


def test_a_dense_task_does_not_take_over_the_pieces(tmp_path):
    rows = [(s, at(day), "DAILY") for s in (1, 2) for day in range(1_000)] + [
        (s, at(1_000), "LATE") for s in (1, 2)
    ]
    starts = prepare(tmp_path, rows, pieces=6, wait_share=0).catalogue.piece_starts_days
    assert starts[:2].tolist() == [0, 1]
    assert len(set(starts)) == len(starts) < 6
    assert starts[-1] > 100


def test_a_withheld_code_stays_in_the_history(corpus):
    catalogue = Corpus.open(corpus).catalogue
    assert "ICD10CM/I21.4" in catalogue.vocabulary.table["code"]
    assert not catalogue.tasks["code"].str.starts_with("ICD10CM/I21").any()


def test_a_withheld_pattern_must_match(data, tmp_path):
    with pytest.raises(MotorError, match="no code matches ICD10/I21"):
        motor_jax.prepare(data, tmp_path / "corpus", withhold=["ICD10CM/I63*", "ICD10/I21*"])


def test_an_embedding_blends_a_token_with_its_code_its_ancestors_and_its_place_among_the_bins(tmp_path):
    rows = [(1 + n, at(1), "LAB", n // 2) for n in range(8)]
    parents = {"LAB": ["PANEL"], "PANEL": ["ROOT"], "V": ["ROOT"]}
    vocabulary = prepare(tmp_path, rows, parents).catalogue.vocabulary
    names = [code if low is None else low for code, low in vocabulary.table.select("code", "at_least").rows()]

    def blend(name, ancestors, value_slopes):
        composition = vocabulary.composition(ModelConfig(ancestors=ancestors, value_slopes=value_slopes))
        rows, weights = (part[names.index(name)] for part in composition[:2])
        return {names[row]: round(weight, 2) for row, weight in zip(rows, weights, strict=True) if weight}

    assert blend(1, 0, False) == {1: 1}
    assert blend(1, 2, False) == {1: 1, "LAB": 1, "PANEL": 1}
    assert blend("LAB", 5, True) == {"LAB": 1, "PANEL": 1, "ROOT": 1}
    assert [blend(low, 0, True) for low in (1, 2)] == [{1: 0.3, 3: -0.43}, {2: 0.3, 3: 0.43}]


def test_a_task_is_withheld_in_whichever_spelling_the_data_has(data, corpus, tmp_path):
    motor_jax.prepare(data, tmp_path / "corpus", config="tiny", withhold_tasks="heart_attack")
    by_task, by_pattern = (Corpus.open(path).manifest for path in (tmp_path / "corpus", corpus))
    assert by_task["content_hash"] == by_pattern["content_hash"]
    assert len(by_task["withhold"]) > 1
    (tmp_path / "absent.yaml").write_text("codes: [ICD10CM/Z99*]\nvalues: ['LAB/none > 1']")
    with pytest.raises(MotorError, match=r"absent\.yaml: no code of .* matches ICD10CM/Z99\*"):
        motor_jax.prepare(data, tmp_path / "other", config="tiny", withhold_tasks=[tmp_path / "absent.yaml"])
