import pytest

from tests.builders import as_time, at, night, only_shard, write_meds


def history(folder, rows, **records):
    dataset, shard = only_shard(write_meds(folder, [(1, *row) for row in rows]), **records)
    codes = dataset.ontology.codes.gather(shard.history.code)
    return {code: as_time(time) for code, time in zip(codes, shard.history.time, strict=True)}, shard


def test_midnight_moves_to_the_end_of_the_day_but_birth_stays(tmp_path):
    times, shard = history(tmp_path, [(at(0, 0), "MEDS_BIRTH"), (at(5, 0), "A"), (at(5, 0, 1), "B")])
    assert times == {"B": at(5, 0, 1), "A": night(5)}
    assert as_time(shard.birth[0]) == at(0, 0)
    assert shard.counts["moved from midnight to 23:59"] == 1


def test_midnight_can_be_left_alone(tmp_path):
    assert history(tmp_path, [(at(5, 0), "A")], midnight_to_end_of_day=False)[0] == {"A": at(5, 0)}


def test_an_event_before_birth_moves_to_birth(tmp_path):
    assert history(tmp_path, [(at(0), "MEDS_BIRTH//X"), (at(-9), "A")])[0] == {"A": at(0)}


def test_events_just_after_the_first_death_move_to_it_and_later_ones_are_dropped(tmp_path):
    rows = [
        (at(9, 10), "MEDS_DEATH"),
        (at(30), "MEDS_DEATH"),
        (at(9, 0), "A"),
        (at(10, 9), "B"),
        (at(10, 11), "C"),
    ]
    times, shard = history(tmp_path, rows)
    assert times == {"A": at(9, 10), "B": at(9, 10)}
    assert shard.counts["dropped: more than a day after death"] == 1


def test_billing_codes_wait_for_the_discharge_and_other_events_do_not(tmp_path):
    rows = [
        (at(1), "HOSPITAL_ADMISSION//ER"),
        (at(1), "ICD10CM/A"),
        (at(2), "LAB/B"),
        (at(4), "HOSPITAL_DISCHARGE"),
    ]
    times, _ = history(tmp_path, [*rows, (at(0), "ICD10CM/before"), (at(5), "ICD10CM/after")])
    assert [times[code] for code in ("ICD10CM/before", "ICD10CM/A", "LAB/B", "ICD10CM/after")] == [
        at(0),
        at(4),
        at(2),
        at(5),
    ]


def test_a_billing_code_is_held_back_even_while_its_discharge_is_yet_to_come(tmp_path):
    times, _ = history(tmp_path, [(at(1), "HOSPITAL_ADMISSION"), (at(2), "ICD10CM/A")], longest_stay_days=30)
    assert times["ICD10CM/A"] == at(31)


def test_a_billing_code_of_a_fatal_stay_counts_at_the_death(tmp_path):
    rows = [
        (at(1), "HOSPITAL_ADMISSION"),
        (at(1), "ICD10CM/A"),
        (at(3), "MEDS_DEATH"),
        (at(3, 15), "HOSPITAL_DISCHARGE"),
    ]
    times, shard = history(tmp_path, rows)
    assert times["ICD10CM/A"] == as_time(shard.follow_up_end[0]) == at(3)


def test_same_day_stays_do_not_pair_up_across_months(tmp_path):
    rows = [(at(day, 0), code) for day in (1, 90) for code in ("HOSPITAL_ADMISSION", "HOSPITAL_DISCHARGE")]
    assert history(tmp_path, [*rows, (at(40), "ICD10CM/A")])[0]["ICD10CM/A"] == at(40)


@pytest.mark.parametrize(
    ("rows", "records", "end", "case"),
    [
        ([(at(50), "OBSERVATION_END")], {"follow_up_days_after_last_event": 5}, at(50), "at OBSERVATION_END"),
        ([(at(50), "OBSERVATION_END"), (at(20), "MEDS_DEATH")], {}, at(20), "at death"),
        ([], {}, night(10), "where the subject's visits suggest"),
        ([(at(10, 0), "MEDS_DEATH")], {}, night(10), "at death"),
        ([(at(400), "MEDS_DEATH")], {}, at(400), "at death"),
        (
            [(at(400), "MEDS_DEATH")],
            {"follow_up_days_after_last_event": 5},
            night(15),
            "(alive then, with a later",
        ),
        ([], {"follow_up_days_after_last_event": 5}, night(15), "5 days after the last event"),
        ([], {"follow_up_end_date": "2020-01-31"}, night(30), "where the subject's visits suggest"),
        (
            [],
            {"follow_up_end_date": "2020-01-13", "follow_up_days_after_last_event": 5},
            night(12),
            "5 days after",
        ),
    ],
)
def test_where_follow_up_ends(tmp_path, rows, records, end, case):
    times, shard = history(tmp_path, [(at(10), "A"), *rows], **records)
    assert as_time(shard.follow_up_end[0]) == end
    assert any(name.startswith(case) and count == 1 for name, count in shard.follow_up_counts.items())
    assert list(times) == ["A"]


def test_where_midnight_is_a_real_time_deaths_and_billing_codes_still_move(tmp_path):
    rows = [(1, at(0, 0), "PULSE"), (1, at(0, 0), "ICD10CM/I46.9"), (1, at(0, 9), "HOSPITAL_ADMISSION")]
    rows += [(1, at(2, 0), "MEDS_DEATH"), (1, at(2, 19), "CPR"), (1, at(2, 20), "HOSPITAL_DISCHARGE")]
    dataset, shard = only_shard(write_meds(tmp_path, rows), midnight_to_end_of_day=False)
    times = dict(
        zip(dataset.ontology.codes.gather(shard.history.code), map(as_time, shard.history.time), strict=True)
    )
    assert (times["PULSE"], times["CPR"], times["ICD10CM/I46.9"]) == (at(0, 0), at(2, 19), at(2, 20))
