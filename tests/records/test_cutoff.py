import datetime
import json

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.config.schema import Config
from motor_jax.records.dataset import Dataset
from tests.builders import as_time, at, night, read_meds, rewrite_meds, write_meds

UNTIL = datetime.date(2011, 6, 30)
MIDNIGHT = datetime.datetime(2011, 7, 1)
START = "OBSERVATION_START"
END = "OBSERVATION_END"


def on_day_ten(folder, rows, **records):
    config = Config().updated({f"records.{key}": value for key, value in records.items()}).records
    dataset = Dataset(write_meds(folder, [(1, *row) for row in rows]), config).view(until=at(10).date())
    (shard,) = dataset.shards()
    return dataset.ontology.codes.gather(shard.history.code).to_list(), shard


@pytest.mark.parametrize(
    ("rows", "records", "end"),
    [
        ([(at(20), END)], {}, night(10)),
        ([(at(20), "B")], {}, night(2)),
        ([(at(11, 0), "MEDS_DEATH"), (at(11, 0), END)], {}, night(10)),
        ([(at(10, 0), "MEDS_DEATH"), (at(20), END)], {}, night(10)),
        ([(at(0), START), (at(5), END), (at(15), START), (at(20), END)], {}, at(5)),
        ([(at(0), START), (at(5), END), (at(7), START), (at(20), END)], {}, night(10)),
        ([], {"follow_up_days_after_last_event": 365}, night(10)),
        ([], {"follow_up_end_date": "2021-01-01"}, night(10)),
    ],
)
def test_follow_up_ends_where_it_would_have_on_that_day(tmp_path, rows, records, end):
    _, shard = on_day_ten(tmp_path, [(at(2), "A"), *rows], **records)
    assert as_time(shard.follow_up_end[0]) == end
    assert (shard.death[0] <= shard.follow_up_end[0]) == ((at(10, 0), "MEDS_DEATH") in rows)


def test_the_bill_of_a_stay_that_had_not_ended_is_hidden(tmp_path):
    rows = [
        (at(8), "HOSPITAL_ADMISSION"),
        (at(9), "ICD10CM/I21"),
        (at(10, 23, 59, 30), "A"),
        (at(11, 0), "B"),
    ]
    codes, _ = on_day_ten(tmp_path, [*rows, (at(12), "HOSPITAL_DISCHARGE")])
    assert codes == ["HOSPITAL_ADMISSION", "A"]


@pytest.mark.parametrize("rows", [[(at(2), "A"), (at(11), START)], [(at(0), "MEDS_BIRTH"), (at(11), "A")]])
def test_a_subject_who_had_not_yet_come_is_hidden_whole(tmp_path, rows):
    codes, shard = on_day_ten(tmp_path, [(None, "SEX/F"), *rows, (at(20), END)])
    assert codes == []
    assert shard.follow_up_counts["nowhere: the record has no dated event"] == 1


@pytest.fixture(scope="module")
def exported_then(data, tmp_path_factory):
    """The records cut by hand, without the subjects who entered later."""
    time = pl.col("time")
    code = pl.col("code")
    events = read_meds(data).filter(((code == START) & (time < MIDNIGHT)).any().over("subject_id"))
    last = MIDNIGHT - datetime.timedelta(minutes=1)
    events = events.with_columns(time=pl.when(code == END).then(time.clip(None, last)).otherwise(time))
    return rewrite_meds(
        data, tmp_path_factory.mktemp("then"), events.filter(time.is_null() | (time < MIDNIGHT))
    )


def test_the_corpus_and_labels_are_those_of_an_export_on_that_day(data, exported_then, tmp_path):
    motor_jax.prepare(data, tmp_path / "cut", config="tiny", until=UNTIL)
    motor_jax.prepare(exported_then, tmp_path / "then", config="tiny")
    for name in ("vocabulary", "tasks"):
        assert pl.read_parquet(tmp_path / f"cut/{name}.parquet").equals(
            pl.read_parquet(tmp_path / f"then/{name}.parquet")
        )
    cut, then = (json.loads((tmp_path / name / "corpus.json").read_text()) for name in ("cut", "then"))
    assert cut["content_hash"] == then["content_hash"]
    labels = motor_jax.label(data, tmp_path / "cut.parquet", task="stroke", until="2011-06-30")
    assert labels.equals(motor_jax.label(exported_then, tmp_path / "then.parquet", task="stroke"))

    fits = [
        motor_jax.fit("cox", own, tmp_path / f"{name}.parquet", config="tiny")
        for own, name in [(data, "cut"), (exported_then, "then")]
    ]
    assert fits[0].readers[0].vocabulary.table.equals(fits[1].readers[0].vocabulary.table)
    assert fits[0].tried == fits[1].tried


def test_later_labels_begin_the_next_day(data, tmp_path):
    every, later = (
        pl.DataFrame(
            motor_jax.label(
                data,
                tmp_path / f"{name}.parquet",
                task="stroke",
                overrides={"labels.at": "every_visit", "labels.after_date": date},
            )
        )
        for name, date in [("every", None), ("later", UNTIL)]
    )
    assert later.equals(every.filter(pl.col("prediction_time") >= MIDNIGHT))


def test_a_run_that_saw_later_records_is_refused(data, run, tmp_path):
    motor_jax.label(data, tmp_path / "labels.parquet", task="heart_attack", until=UNTIL)
    with pytest.raises(MotorError, match="was pretrained on records after 2011-06-30"):
        motor_jax.fit("probe", data, tmp_path / "labels.parquet", run=run)
    with pytest.raises(MotorError, match="--until 30/06/2013: is not a date"):
        motor_jax.prepare(data, tmp_path / "corpus", until="30/06/2013")
