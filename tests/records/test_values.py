"""Results as laboratories report them: bounds, several units, and digits that are not plain."""

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from tests.builders import at, column, events_table, only_shard, rewrite_meds, write_meds

AT_FIRST_VISIT = {"labels.at": "first_visit", "labels.min_history_days": 0}


def results(folder, values, units=None):
    """Subject n has a visit, then the nth value of LAB as a text, then another visit."""
    visits = events_table([(n, at(day), "VISIT") for n in range(len(values)) for day in (0, 9)])
    tests = events_table([(n, at(3), "LAB", None, value) for n, value in enumerate(values)])
    if units:
        tests = tests.with_columns(unit=pl.Series(units, dtype=pl.String))
    events = pl.concat([visits, tests], how="diagonal")
    return write_meds(folder / "data", events, splits=dict.fromkeys(range(len(values)), "train"))


def cases(data, *rules):
    table = motor_jax.label(data, data / "l.parquet", values=rules, overrides=AT_FIRST_VISIT, overwrite=True)
    return pl.DataFrame(table).filter("observed")["subject_id"].to_list()


def test_a_bound_is_a_value_on_its_own_side(tmp_path, caplog):
    data = results(tmp_path, ["<0.04", "> 50", "0.04", "≤0.04", "0.02", "≥ 50"])
    assert cases(data, "LAB > 0.04") == [1, 5]
    assert cases(data, "LAB < 50") == [0, 2, 3, 4]
    assert "undecided" not in caplog.text
    assert cases(data, "LAB >= 0.01") == [1, 2, 4, 5]
    assert "2 values are bounds, such as <0.04, that leave a rule undecided" in caplog.text
    assert cases(data, "LAB >= 0.04") == [1, 2, 5]


def test_a_bound_gets_the_token_of_the_values_past_it(tmp_path):
    values = ["0.01", "0.04", "50", "70"] * 10 + ["<0.04", ">50"]
    data = results(tmp_path, values)
    pl.DataFrame({"subject_id": range(42), "split": ["train"] * 40 + ["tuning"] * 2}).write_parquet(
        data / "metadata/subject_splits.parquet"
    )
    motor_jax.prepare(data, tmp_path / "corpus", config="tiny")
    corpus = Corpus.open(tmp_path / "corpus")
    edges = corpus.catalogue.vocabulary.table["at_least", "below"]
    below, above = (edges[int(corpus.tuning.measurements[n]["token"][0])] for n in (0, 1))
    assert below["below"].item() == pytest.approx(0.04, rel=1e-3)
    assert above["at_least"].item() >= 50


def test_a_unicode_minus_and_full_width_digits_are_read(tmp_path):
    _, shard = only_shard(results(tmp_path, ["\u22122.5", "\uff11\uff12.\uff15"]))
    assert shard.history.number[[1, 4]].tolist() == [-2.5, 12.5]


def convert(tmp_path, values):
    rows = "".join(f"{n},2020-01-01,LAB,{value}\n" for n, value in enumerate(values))
    (tmp_path / "events.csv").write_text("subject_id,time,code,value\n" + rows)
    motor_jax.convert_table(tmp_path / "events.csv", tmp_path / "converted", overwrite=True)
    return pl.read_parquet(tmp_path / "converted/data/0.parquet")


def test_texts_that_only_look_like_numbers_are_counted_and_refused_past_one_percent(tmp_path, caplog):
    convert(tmp_path, ["2.5-", "(2.5)", *range(300)])
    assert "2 values look like numbers but cannot be read as such ('(2.5)' of LAB)" in caplog.text
    with pytest.raises(MotorError, match=r"2 values look like numbers.*beside 100 that can"):
        convert(tmp_path, ["2.5-", "(2.5)", *range(100)])
    with pytest.raises(MotorError, match="1 values look like numbers"):
        cases(results(tmp_path, ["2.5-", "1", "3"]), "LAB > 2")


def test_the_text_none_is_a_result(tmp_path):
    assert convert(tmp_path, ["None", "Trace", ""])["text_value"].to_list() == ["None", "Trace", None]


def test_a_rule_on_a_code_in_two_units_must_name_one(tmp_path):
    data = results(
        tmp_path, ["80", "2.4", "0.9", "250", "1.1"], ["µmol/L", "mg/dL", "MG/DL", "umol/l", "mg/dL"]
    )
    with pytest.raises(MotorError, match="LAB//UNIT/mg/dl and LAB//UNIT/umol/l"):
        cases(data, "LAB >= 2")
    assert cases(data, "LAB//UNIT/mg/dL >= 2") == [1]
    assert cases(data, "LAB//UNIT/mg/dL >= 2", "LAB//UNIT/µmol/L >= 177") == [1, 3]


def test_a_run_keeps_the_unit_that_it_learnt_where_another_is_commoner(tmp_path):
    def site(name, others):
        units = ["mg/dL"] * 40 + ["umol/L"] * others
        data = results(tmp_path / name, [str(n % 4) for n in range(len(units))], units)
        (data / "metadata/subject_splits.parquet").unlink()
        return data

    first = site("first", 1)
    second = site("second", 90)
    motor_jax.prepare(first, tmp_path / "corpus", config="tiny")
    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run", overrides={"train.steps": 30})

    def token(data, subject):
        return motor_jax.inspect(data, run=tmp_path / "run", subject=subject)["timeline"][1]["token"]

    assert token(second, 3) == token(first, 3) != token(first, 0)
    assert token(second, 43) == token(second, 40) == "LAB"


def test_a_vocabulary_stored_without_units_matches_each_codes_commonest(data, run, labels, tmp_path):
    events = pl.read_parquet(data / "data/*.parquet")
    unit = pl.when(pl.col("numeric_value").is_not_null()).then(pl.lit("mg/dL"))
    stray = events.drop_nulls("numeric_value").unique("code").with_columns(subject_id=pl.lit(-1, pl.Int64))
    both = pl.concat([events.with_columns(unit=unit), stray.with_columns(unit=pl.lit("mmol/L"))])
    with_units = rewrite_meds(data, tmp_path / "data", both)
    keys = pl.read_parquet(labels).head(50)
    states = [column(motor_jax.embed(run, own, keys), "embedding") for own in (data, with_units)]
    assert states[0] == pytest.approx(states[1], abs=1e-5)
