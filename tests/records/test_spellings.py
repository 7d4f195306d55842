"""Records that say the same in another way, or that say less than they seem to."""

import json
import unicodedata

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.vocabulary import with_composed_accents
from motor_jax.records.splits import SPLITS
from tests.builders import at, events_table, only_shard, write_meds

FROM_THE_START = {"labels.at": "first_visit", "labels.min_history_days": 0}
COMPOSED = "M\u00e9ni\u00e8re"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)


def cases(rows, overrides=None, **outcome):
    visits = [(subject, at(day), "VISIT") for subject in {row[0] for row in rows} for day in (0, 9)]
    settings = FROM_THE_START | (overrides or {})
    labels = pl.DataFrame(motor_jax.label(events_table([*visits, *rows]), overrides=settings, **outcome))
    return labels.filter("observed")["subject_id"].to_list()


@pytest.mark.parametrize("pattern", [COMPOSED, DECOMPOSED])
def test_accents_are_one_code_however_they_are_stored(pattern):
    assert cases([(1, at(5), COMPOSED), (2, at(5), DECOMPOSED)], codes=pattern) == [1, 2]


def test_an_older_vocabulary_is_read_with_composed_accents_but_gets_no_code_twice():
    assert with_composed_accents(pl.DataFrame({"code": [DECOMPOSED, None]}))["code"].to_list() == [
        COMPOSED,
        None,
    ]
    assert with_composed_accents(pl.DataFrame({"code": [DECOMPOSED, COMPOSED]}))["code"].n_unique() == 2


@pytest.mark.parametrize("text", ["180/95", "180 mmHg", "150-160"])
def test_a_rule_is_refused_over_texts_that_it_cannot_judge(text):
    rows = [(n, at(5), "BP", None, text) if n % 2 else (n, at(5), "BP", 120 + n) for n in range(30)]
    with pytest.raises(MotorError, match="cannot be read as such"):
        cases(rows, values="BP >= 140")


@pytest.mark.parametrize("sentinel", [9_999, -999])
def test_a_sentinel_meets_no_rule(sentinel):
    rows = [(n, at(5), "K", sentinel if n % 3 == 1 else 4 + n / 10) for n in range(30)]
    rules = ["K > 6.85", "K < 4.05"]
    with pytest.raises(MotorError, match=rf'K are {sentinel}.*records.missing_values=\["K={sentinel}"\]'):
        cases(rows, values=rules)
    assert cases(rows, {"records.missing_values": [f"K={sentinel}"]}, values=rules) == [0, 29]


def test_a_code_for_death_that_matches_nothing_is_refused():
    with pytest.raises(MotorError, match=r"death_codes: no code .* matches DEID. The nearest codes: DIED"):
        cases([(1, at(5), "DIED")], {"records.death_codes": ["DEID"]}, codes="DIED")


def test_an_index_that_states_other_splits_is_refused():
    index = pl.DataFrame({"subject_id": range(9), "prediction_time": at(1), "split": "held_out"})
    with pytest.raises(MotorError, match="in another split"):
        cases([(n, at(5), "K") for n in range(9)], codes="K", index=index)


def test_icd9_codes_that_lost_their_zeros_are_refused_but_not_one_stray():
    rows = [(1, at(5), "ICD9CM/4104"), (2, at(5), "ICD9CM/42")]
    with pytest.raises(MotorError, match="lost their leading zeros"):
        cases(rows, codes="ICD9CM/410*")
    assert cases([*rows, (3, at(5), "ICD9CM/0389")], codes="ICD9CM/410*") == [1]


def test_early_meds_keeps_its_splits_units_and_parents(tmp_path):
    data = write_meds(tmp_path / "data", [])
    measurements = [
        {"code": "CR", "numeric_value": 1.0, "metadata": {"unit": unit}} for unit in ("mg/dL", "umol/L")
    ]
    nested = [{"patient_id": n, "events": [{"time": at(0), "measurements": measurements}]} for n in range(6)]
    pl.DataFrame(nested).write_parquet(data / "data/0.parquet")
    pl.DataFrame({"patient_id": range(6), "split": "held_out"}).write_parquet(
        data / "metadata/patient_splits.parquet"
    )
    (data / "metadata.json").write_text(json.dumps({"code_metadata": {"CR": {"parent_codes": ["LAB"]}}}))
    dataset, _ = only_shard(data)
    assert set(dataset.split) == {SPLITS.index("held_out")}
    assert len(dataset.units.others) == 1
    assert "CR" in dataset.ontology.codes.filter(dataset.matching(["LAB"]))
