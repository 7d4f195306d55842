import datetime

import polars as pl
import pytest

import motor_jax
from motor_jax.corpus.folder import Corpus
from tests.builders import at, read_meds, rewrite_meds, write_meds

SOUND = [
    row
    for s in range(60)
    for row in [
        (s, at(-9_000), "MEDS_BIRTH"),
        (s, at(0), "A"),
        (s, at(9), "OBSERVATION_END" if s else "MEDS_DEATH"),
    ]
] + [(0, at(9), "OBSERVATION_END")]


def without(code):
    return [row for row in SOUND if row[2] != code]


@pytest.mark.parametrize(
    ("rows", "options", "warning"),
    [
        (SOUND, {}, None),
        (without("OBSERVATION_END")[:-2], {}, "No end of follow-up is stated for 58"),
        ([*SOUND, (1, at(400), "MEDS_DEATH")], {}, "1 of the 2 deaths come after follow-up"),
        (without("MEDS_DEATH"), {}, "No subject has a MEDS_DEATH"),
        ([*SOUND, (0, at(50), "A")], {}, "1 events come more than a day after a death"),
        (without("MEDS_BIRTH"), {}, "60 of the 60 subjects have no MEDS_BIRTH"),
        (SOUND + [(1, at(1), "A")] * 240, {}, "One subject has 80%"),
        ([*SOUND, (1, datetime.datetime(2200, 1, 1), "A")], {}, "1 events are dated in the future"),
        (
            SOUND + [(s % 60, at(day), "A") for s in range(1_000) for day in (-70, 1)],
            {},
            "stop in November 2019",
        ),
        (SOUND, {"parents": None}, "No code has a parent"),
        (SOUND, {"splits": {0: "train", 1: "tuning", 2: "held_out"}}, "57 subjects are in no split"),
        (SOUND, {"splits": dict.fromkeys(range(60), "train")}, "The tuning split has no subjects"),
    ],
)
def test_each_bias_has_its_warning_and_sound_data_has_none(tmp_path, rows, options, warning):
    warnings = motor_jax.inspect(write_meds(tmp_path, rows, **{"parents": {"A": ["B"]}} | options))[
        "warnings"
    ]
    assert any(warning in text for text in warnings) if warning else not warnings


def test_the_page_escapes_codes_and_names_no_rare_one(tmp_path):
    rows = SOUND + [(s, at(1), "<script>") for s in range(9)] + [(1, at(1), "secret")] * 99
    summary = motor_jax.inspect(write_meds(tmp_path / "data", rows), out=tmp_path / "page.html")
    assert (summary["subjects"], summary["events"]) == (60, len(rows))
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "secret" not in page


def test_a_runs_coverage_counts_the_events_that_it_can_see(data, run, tmp_path):
    events = read_meds(data)
    foreign = events.with_columns(code="ELSEWHERE/" + pl.col("code"))
    own = motor_jax.inspect(data, run=run)
    mixed = motor_jax.inspect(rewrite_meds(data, tmp_path / "data", pl.concat([events, foreign])), run=run)
    assert mixed["known_events"] == own["known_events"] > 0.8 * own["events"]
    assert [any("The run knows" in text for text in found["warnings"]) for found in (own, mixed)] == [
        False,
        True,
    ]


def test_a_timeline_has_the_very_tokens_of_the_corpus(data, corpus, run, tmp_path):
    first = pl.read_parquet(data / "metadata/subject_splits.parquet").filter(split="train")["subject_id"][0]
    timeline = motor_jax.inspect(data, run=run, subject=first, out=tmp_path / "page.html")["timeline"]
    stored = Corpus.open(corpus)
    tokens = stored.catalogue.vocabulary.names.gather(stored.train.tokens[0]["token"][1:]).to_list()
    tokens = list(filter(None, tokens))  # the chart's have no name
    assert (
        sum("in the chart" in event["token"] for event in timeline) == len(stored.train.measurements[0]) > 0
    )
    assert [event["token"] for event in timeline if event["time"] and event["token"][0] != "("] == tokens
    assert tokens[0] in (tmp_path / "page.html").read_text()
    with pytest.raises(motor_jax.MotorError, match="has no subject P-1"):
        motor_jax.inspect(data, subject="P-1")


def measured(code, change=lambda value: value):
    return [(s, at(day), code, change(60 + (7 * s + day) % 40)) for s in range(60) for day in (1, 2, 3)]


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        (measured("B", lambda value: value + 1), None),
        ([(1, at(4), "A", 13_682), (2, at(4), "A", 0)], "2 values of 1 codes look impossible"),
        (measured("A")[:3], "3 rows are duplicates"),
        (measured("B"), "copy each other, with the same values at the same times: A and B"),
    ],
)
def test_each_fault_of_an_export_is_pointed_out(tmp_path, rows, warning):
    warnings = motor_jax.inspect(write_meds(tmp_path, SOUND + measured("A") + rows, {"A": ["C"]}))["warnings"]
    assert [warning in text for text in warnings] == ([True] if warning else [])
