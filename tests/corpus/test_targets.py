"""From MEDS rows to the δ and U that the device builds, against loops that share no code with it."""

import datetime
from collections import Counter

import jax
import numpy as np
import pytest

import motor_jax
from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.packs import Packs
from motor_jax.kernels.targets import dense_targets
from tests.builders import at, write_meds

PARENTS = {"A.1": ["A"], "A.2": ["A"], "A.secret": ["A"], "A.secret.1": ["A.secret"], "B.1": ["B", "A"]}
CODES = ["A", "A.1", "A.2", "A.secret", "A.secret.1", "B.1", "C"]
WITHHELD = {"A.secret", "A.secret.1"}
BIRTH = at(-20_000, 0)
MINUTE = datetime.timedelta(minutes=1)
TRAIN = range(12)
GAP = at(12), at(17)  # in the observation of every fourth subject


def lineage(code):
    return {code}.union(*map(lineage, PARENTS.get(code, [])))


def record(subject):
    """Events on a coarse grid, so that times tie and delays fall on piece edges; some are seconds apart."""
    rng = np.random.default_rng(subject)
    events = [
        (at(int(rng.integers(30)), 12, 0, int(rng.choice([0, 0, 0, 20]))), str(rng.choice(CODES)))
        for _ in range(150 if subject == 0 else rng.integers(2, 25))
    ]
    entry = at(5 if subject % 3 == 0 else -1)
    end = at(25 if subject % 2 else 40)
    return [*events, (end, "C"), (at(2), f"rare{subject}")], entry, end


def prepared(folder, **overrides):
    rows = []
    for subject in range(14):
        events, entry, end = record(subject)
        frame = [
            (BIRTH, "MEDS_BIRTH"),
            (entry, "OBSERVATION_START"),
            (end, "OBSERVATION_END"),
            (None, f"S{subject % 2}"),
        ]
        frame += [(GAP[0], "OBSERVATION_END"), (GAP[1], "OBSERVATION_START")] if subject % 4 == 0 else []
        rows += [(subject, *event) for event in events + frame]
    data = write_meds(
        folder / "data", rows, PARENTS, {s: "train" if s in TRAIN else "tuning" for s in range(14)}
    )
    overrides = {
        "corpus.wait_share": 0,
        "corpus.drop_repeats": False,
        "records.follow_up_bridged_days": 0,
    } | overrides
    motor_jax.prepare(data, folder / "corpus", config="tiny", overrides=overrides, withhold=["A.secret"])
    return Corpus.open(folder / "corpus")


def expected_row(subject, now, tasks, starts):
    events, _, end = record(subject)
    end = GAP[0] if subject % 4 == 0 and now < GAP[0] else end
    event, exposure = np.zeros((2, len(starts), len(tasks)), int)
    for k, task in enumerate(tasks):
        later = [t for t, code in events if now < t <= end and code not in WITHHELD and task in lineage(code)]
        delay = max((min(later, default=end) - BIRTH) // MINUTE - (now - BIRTH) // MINUTE, 1)
        for p, (start, stop) in enumerate(zip(starts, [*starts[1:], np.inf], strict=True)):
            event[p, k] = bool(later) and start <= delay < stop
            exposure[p, k] = max(min(delay, stop) - start, 0)
    return (now - BIRTH) // MINUTE, event, exposure


def token_times(subject):
    events, entry, end = record(subject)
    events = [(time, code) for time, code in events if subject % 4 or not GAP[0] <= time < GAP[1]]
    return sorted({time for time, code in events if entry <= time < end and not code.startswith("rare")})


def device_rows(corpus, pack_tokens):
    catalogue = corpus.catalogue
    packs = Packs(corpus.train, pack_tokens, len(catalogue.tasks), seed=0)
    dense = jax.jit(dense_targets, static_argnums=2)
    for index in range(len(packs)):
        targets = packs[index].targets
        event, exposure = map(
            np.asarray, dense(targets, catalogue.piece_starts_minutes, len(catalogue.tasks))
        )
        assert not event[targets.follow_up_minutes == 0].any()
        assert not exposure[targets.follow_up_minutes == 0].any()
        for row in np.flatnonzero(targets.follow_up_minutes):
            yield targets.minute[row], event[row].astype(int), np.round(exposure[row] * 1_440).astype(int)


def as_multiset(rows):
    return Counter((int(minute), event.tobytes(), exposure.tobytes()) for minute, event, exposure in rows)


@pytest.mark.parametrize("pack_tokens", [16, 50, 1_024])
def test_targets_equal_a_brute_force_loops_whether_or_not_records_are_cut(tmp_path, pack_tokens):
    corpus = prepared(tmp_path)
    tasks = corpus.catalogue.tasks["code"].to_list()
    starts = corpus.catalogue.piece_starts_minutes.tolist()
    assert set(tasks) == {"A", "A.1", "A.2", "B", "C"}  # B.1 is the same task as B
    expected = [expected_row(s, now, tasks, starts) for s in TRAIN for now in token_times(s)]
    assert any((event & (exposure == 0)).any() for _, event, exposure in expected), (
        "no event is on a piece's edge"
    )
    assert as_multiset(device_rows(corpus, pack_tokens)) == as_multiset(expected)


def test_wait_rows_are_quiet_moments_with_the_same_targets(tmp_path):
    corpus = prepared(tmp_path, **{"corpus.wait_share": 1})
    tasks = corpus.catalogue.tasks["code"].to_list()
    starts = corpus.catalogue.piece_starts_minutes.tolist()
    expected = []
    for subject in TRAIN:
        rows = corpus.train.rows[subject]
        tokens = corpus.train.tokens[subject]["time"]
        times = rows["time"].astype("datetime64[us]").tolist()
        _, entry, end = record(subject)
        assert {entry, *token_times(subject)} <= set(times)
        assert entry == min(times) <= max(times) < end
        assert rows["token"].tolist() == [np.sum(tokens <= time) - 1 for time in rows["time"]]
        expected += [expected_row(subject, now, tasks, starts) for now in times]
    assert len(expected) > 1.1 * sum(len(token_times(subject)) + 1 for subject in TRAIN)
    assert as_multiset(device_rows(corpus, 32)) == as_multiset(expected)


def test_biases_start_at_each_tasks_event_rate_in_each_piece(tmp_path):
    corpus = prepared(tmp_path)
    _, event, exposure = map(np.array, zip(*device_rows(corpus, 1_024), strict=True))
    events = event.sum(axis=0)
    days = exposure.sum(axis=0) / 1_440
    overall = (events.sum(axis=0) + 0.5) / days.sum(axis=0)
    np.testing.assert_allclose(
        np.exp(corpus.catalogue.log_rates), (events + 0.5) / (days + 0.5 / overall), rtol=1e-3
    )


@pytest.mark.parametrize("pack_tokens", [512, 16])
def test_a_first_occurrence_has_targets_until_it_happens_and_none_after(tmp_path, pack_tokens):
    corpus = prepared(tmp_path, **{"corpus.first_occurrences": True})
    tasks = corpus.catalogue.tasks["code"].to_list()
    codes = [task.removeprefix("first ") for task in tasks]
    starts = corpus.catalogue.piece_starts_minutes.astype(int)
    assert "first A" in tasks

    def expected(subject, now):
        minute, event, exposure = expected_row(subject, now, codes, starts)
        for k in np.flatnonzero(np.array(tasks) != codes):
            times = [
                t for t, code in record(subject)[0] if code not in WITHHELD and codes[k] in lineage(code)
            ]
            delay = (min(times, default=at(999)) - BIRTH) // MINUTE - 1 - minute  # it is dated a minute early
            if delay < 0:
                event[:, k] = exposure[:, k] = 0
            elif event[:, k].any():
                exposure[:, k] = np.clip(max(delay, 1) - starts, 0, np.diff(starts, append=10**9))
                event[:, k] = np.arange(len(starts)) == np.searchsorted(starts, max(delay, 1), "right") - 1
        return minute, event, exposure

    rows = list(device_rows(corpus, pack_tokens))
    assert as_multiset(rows) == as_multiset(expected(s, now) for s in TRAIN for now in token_times(s))
    events, minutes = (sum(row[part] for row in rows) for part in (1, 2))
    enough = events > 20
    rates = np.exp(corpus.catalogue.log_rates)[enough]
    np.testing.assert_allclose(rates, 1_440 * events[enough] / minutes[enough], rtol=0.1)
