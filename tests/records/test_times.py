"""Nothing is seen before it was known, and nothing is hidden that was: zones, midnights, dates alone and stays."""

import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.config.loading import load_config
from motor_jax.config.schema import RecordsConfig
from motor_jax.corpus.folder import Corpus
from motor_jax.io.tables.clocks import wall_clock
from motor_jax.labels.file import read_labels
from motor_jax.labels.screening import screen
from motor_jax.records.dataset import Dataset
from tests.builders import (
    SHARED,
    as_time,
    at,
    events_table,
    needs_shared,
    night,
    only_shard,
    read_meds,
    write_meds,
)

NEW_YORK = ZoneInfo("America/New_York")
DAY = [(1, at(4, 0), "DRUG"), (1, at(4, 7), "PULSE"), (1, at(4, 22), "LATE")]


def seen(data, time, config=None, learnt=None, **columns):
    """The codes that a model would see of subject 1 at that time."""
    dataset = Dataset(data, config or RecordsConfig(), learnt)
    labels = read_labels(pl.DataFrame({"subject_id": [1], "prediction_time": [time], **columns}), False)
    return set(dataset.ontology.codes.filter(screen(dataset, labels).events > 0))


def zoned(rows, zone="America/New_York"):
    return events_table(rows).with_columns(
        pl.col("time").dt.replace_time_zone("America/New_York").dt.convert_time_zone(zone)
    )


MORNINGS = [
    at(4, 9),
    at(4, 9).replace(tzinfo=NEW_YORK),
    at(4, 14).replace(tzinfo=datetime.UTC),
    "2020-01-05T09:00-05:00",
]


@pytest.mark.parametrize("morning", MORNINGS, ids=str)
def test_a_date_alone_in_new_york_is_not_seen_that_morning(tmp_path, morning):
    assert seen(write_meds(tmp_path / "local", zoned(DAY)), morning) == {"PULSE"}
    in_utc = write_meds(tmp_path / "utc", zoned(DAY, "UTC"))
    assert seen(in_utc, morning, RecordsConfig(time_zone="America/New_York")) == {"PULSE"}


def test_the_converters_keep_the_days_of_the_datas_zone(tmp_path):
    zoned(DAY).write_parquet(tmp_path / "events.parquet")
    zoned(DAY).write_csv(tmp_path / "events.csv")
    drugs = zoned(DAY).select(
        person_id="subject_id",
        drug_concept_id=0,
        drug_source_value="code",
        drug_exposure_start_date=pl.col("time").dt.date(),
        drug_exposure_start_datetime="time",
    )
    for kind in ("parquet", "csv"):
        motor_jax.convert_table(tmp_path / f"events.{kind}", tmp_path / f"table-{kind}")
        (omop := tmp_path / kind).mkdir()
        (omop / "person.csv").write_text("person_id,year_of_birth\n1,1950\n")
        getattr(drugs, f"write_{kind}")(omop / f"drug_exposure.{kind}")
        motor_jax.convert_omop(omop, tmp_path / f"omop-{kind}")
    for data in tmp_path.glob("*-*"):
        if data.name.endswith("csv"):
            with pytest.raises(MotorError, match=r"records\.time_zone"):
                seen(data, MORNINGS[2])
        for morning in MORNINGS if data.name.endswith("parquet") else MORNINGS[:2]:
            assert [code[-5:] for code in seen(data, morning)] == ["PULSE"], data.name


def test_the_hour_that_comes_twice_keeps_its_order():
    utc = pl.datetime_range(at(305, 3), at(305, 9), "10m", time_zone="UTC", eager=True)
    local = wall_clock(utc.dt.convert_time_zone("America/New_York"))
    assert (local.diff().drop_nulls() > datetime.timedelta(0)).all()
    assert (local[0], local[-1]) == (at(304, 23), at(305, 4))


def test_labels_that_an_earlier_version_made_from_zoned_events_are_in_utc(tmp_path):
    facts = '{"config": {"records": {"admission_codes": [], "discharge_codes": []}}}'
    table = pl.DataFrame({"subject_id": [1], "prediction_time": [at(4, 14)]})
    table.write_parquet(tmp_path / "l.parquet", metadata={"motor_jax": facts})
    dataset = Dataset(write_meds(tmp_path / "data", zoned(DAY)), RecordsConfig())
    labels = read_labels(tmp_path / "l.parquet", False).on_clock_of(dataset)
    assert labels.times.astype("datetime64[us]").item() == at(4, 9)


HOURLY = [(2, at(day, hour), "PULSE") for day in range(9) for hour in range(24)]
HOURLY += [(2, at(day, 0), "DRUG") for day in range(9)]
MIDNIGHT = [(1, at(4, 0), "PULSE"), (1, at(4, 0), "DRUG")]


@pytest.mark.parametrize("preset", ["small", "icu"])
def test_midnight_is_decided_for_each_code(tmp_path, preset):
    assert seen(write_meds(tmp_path, HOURLY + MIDNIGHT), at(4, 9), load_config(preset).records) == {"PULSE"}


def test_the_decision_is_stored_and_holds_for_one_subject_but_not_against_another_sites_evidence(tmp_path):
    rows = [(subject, *row[1:]) for subject in range(30) for row in HOURLY]
    motor_jax.prepare(write_meds(tmp_path / "data", rows), tmp_path / "corpus", config="tiny")
    learnt = Corpus.open(tmp_path / "corpus").catalogue.vocabulary.learnt
    alone = write_meds(tmp_path / "alone", MIDNIGHT)
    assert (seen(alone, at(4, 9)), seen(alone, at(4, 9), learnt=learnt)) == (set(), {"PULSE"})
    dates_only = write_meds(tmp_path / "site", MIDNIGHT + [(2, at(day, 0), "PULSE") for day in range(9)])
    assert seen(dates_only, at(4, 9), learnt=learnt) == set()


@needs_shared
def test_the_mimic_demos_real_midnights_stay():
    _, shard = only_shard(SHARED / "data/mimic_demo_meds")
    assert 3_000 < shard.counts["moved from midnight to 23:59"] < 8_000


@pytest.mark.parametrize("date", ["2020-01-05", datetime.date(2020, 1, 5)], ids=str)
def test_a_date_alone_as_the_prediction_time_is_the_end_of_that_day(tmp_path, date):
    data = write_meds(tmp_path, [*DAY, (1, at(5, 0, 1), "NEXT")])
    day = {"DRUG", "PULSE", "LATE"}
    assert seen(data, date) == seen(data, date, days=[1], observed=[True]) == day
    for outcome in [{"boolean_value": [False]}, {"days": [0.5], "observed": [True]}]:
        with pytest.raises(MotorError, match=r"records\.date_alone=start_of_day"):
            seen(data, date, **outcome)
        assert seen(data, date, RecordsConfig(date_alone="start_of_day"), **outcome) == set()
        assert seen(data, date, RecordsConfig(date_alone="end_of_day"), **outcome) == day
    assert seen(data, "2020-01-09", boolean_value=[True]) == day | {"NEXT"}


@pytest.mark.parametrize("midnight", ["2020-01-05 00:00:00", at(4, 0)], ids=str)
def test_a_lone_midnight_is_a_moment_where_times_are_real_and_a_date_where_they_are_not(tmp_path, midnight):
    timed = write_meds(tmp_path / "timed", [(1, at(3), "BEFORE"), *DAY])
    assert seen(timed, midnight) == seen(timed, midnight, boolean_value=[True]) == {"BEFORE"}
    assert seen(timed, midnight, RecordsConfig(date_alone="end_of_day")) == {
        "BEFORE",
        "DRUG",
        "PULSE",
        "LATE",
    }
    assert seen(write_meds(tmp_path / "dated", [DAY[0], (1, at(5, 0), "NEXT")]), midnight) == {"DRUG"}


def icu_stay(subject, start, hours, opens, closes):
    times = [start + datetime.timedelta(hours=hour) for hour in range(hours + 1)]
    return [
        (subject, start, opens),
        *((subject, time, "PULSE") for time in times),
        (subject, times[-1], closes),
    ]


@pytest.mark.parametrize("codes", [("OBSERVATION_START", "OBSERVATION_END"), ("ADMISSION", "DISCHARGE")])
@pytest.mark.parametrize("others", [0, 30])
def test_a_stay_that_starts_or_ends_at_a_real_midnight_does_not_move(tmp_path, codes, others):
    rows = icu_stay(0, at(0, 0), 48, *codes)
    rows += [row for n in range(1, 1 + others) for row in icu_stay(n, at(0, n % 24), 7 + n, *codes)]
    _, shard = only_shard(write_meds(tmp_path, rows))
    start, end = (
        (shard.entry, shard.follow_up_end)
        if "START" in codes[0]
        else (shard.stays["start"], shard.stays["end"])
    )
    assert (as_time(start[0]), as_time(end[0])) == (at(0, 0), at(2, 0))


def test_a_stay_with_dates_alone_among_timed_events_still_moves(tmp_path):
    rows = [(n, at(day, hour), "PULSE") for n in range(9) for day, hour in [(0, 2 * n + 1), (1, 23), (2, 9)]]
    rows += [(n, at(day, 0), code) for n in range(9) for day, code in [(0, "ADMISSION"), (2, "DISCHARGE")]]
    _, shard = only_shard(write_meds(tmp_path, rows))
    assert {(as_time(start), as_time(end)) for _, start, end, _ in shard.stays} == {(night(0), night(2))}


def test_an_offset_of_zero_is_no_date_alone(tmp_path):
    labs = [(n, 0.0, "ICU", None) for n in (1, 2, 3)] + [
        (1, 0.25, "lactate", 4.1),
        (2, -0.25, "lactate", 4.5),
    ]
    tables = [
        pl.DataFrame(labs, ["subject_id", "day", "code", "value"], orient="row"),
        pl.DataFrame({"subject_id": [1, 2, 3], "stay": [3.5, 2, 1], "died": [1, 0, 1]}),
    ]
    motor_jax.convert_table(tables, tmp_path / "data", days="day", follow_up="stay", status="died")
    at_icu = {"labels.at": "code", "labels.at_codes": "ICU", "labels.min_history_days": 0}
    labels = pl.DataFrame(motor_jax.label(tmp_path / "data", values="lactate >= 4", overrides=at_icu))
    assert labels.drop("prediction_time").rows() == [(1, 0.25, True, False), (3, 1.0, False, True)]


@pytest.mark.parametrize("files", [1, 2])
def test_offsets_in_the_repeated_hour_keep_their_order_and_their_distance(tmp_path, files):
    first, second = "2019-11-03T01:40:00-04:00", "2019-11-03T01:10:00-05:00"
    rows = [(1, first, "INDEX"), (2, first, "ARREST"), (1, second, "ARREST"), (2, second, "INDEX")]
    rows += [(n, "2020-01-01T00:00:00-05:00", "OBSERVATION_END") for n in (1, 2)]
    table = pl.DataFrame(rows, ["subject_id", "time", "code"], orient="row")
    motor_jax.convert_table([table] if files == 1 else [table[:2], table[2:]], tmp_path / "data")
    at_index = {"labels.at": "code", "labels.at_codes": "INDEX", "labels.min_history_days": 0}
    index = table.filter(code="INDEX").select("subject_id", prediction_time="time")
    for how in ({"overrides": at_index}, {"index": index}):
        labels = motor_jax.label(tmp_path / "data", codes="ARREST", **how)
        assert labels.select(["subject_id", "days"]).to_pylist() == [{"subject_id": 1, "days": 30 / 1_440}]


def test_omop_reads_the_repeated_hour_as_tables_do(tmp_path):
    utc = pl.datetime_range(at(305, 3), at(305, 10), "20m", time_zone="UTC", eager=True)
    zoned = utc.dt.convert_time_zone("America/New_York")
    (omop := tmp_path / "omop").mkdir()
    (omop / "person.csv").write_text("person_id,year_of_birth\n1,1950\n")
    pl.DataFrame({"drug_exposure_start_datetime": zoned}).with_columns(
        person_id=1, drug_concept_id=7, drug_exposure_start_date=zoned.dt.date()
    ).write_parquet(omop / "drug_exposure.parquet")
    motor_jax.convert_omop(omop, tmp_path / "data")
    assert read_meds(tmp_path / "data").filter(code="OMOP/7")["time"].to_list() == wall_clock(zoned).to_list()


def stay(admission, discharge):
    return [(1, at(0), admission), (1, at(0), "ICD10CM/I63.9"), (1, at(3), discharge)]


@pytest.mark.parametrize(
    "codes", [("ADMISSION//MEDICAL", "DISCHARGE//HOME"), ("INPATIENT_ADMISSION", "INPATIENT_DISCHARGE")]
)
def test_billing_codes_wait_for_a_stay_of_any_published_spelling(tmp_path, codes):
    data = write_meds(tmp_path, stay(*codes))
    assert (seen(data, at(1)), seen(data, at(3))) == ({codes[0]}, {*codes, "ICD10CM/I63.9"})


@pytest.mark.parametrize("codes", [("ENCOUNTER//Admit", "ENCOUNTER//End"), ("Visit/IP", "Visit/OP")])
def test_billing_codes_beside_stays_of_another_spelling_are_refused(tmp_path, codes):
    data = write_meds(tmp_path, stay(*codes))
    with pytest.raises(MotorError, match=f"look like stays .{codes[0]}"):
        seen(data, at(1))
    assert seen(data, at(1), RecordsConfig(admission_codes=codes[:1], discharge_codes=codes[1:])) == {
        codes[0]
    }
