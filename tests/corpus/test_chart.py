"""The chart and its targets, against a plain reading of each subject's events."""

import jax
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import motor_jax
from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.packs import Packs
from motor_jax.model.chart import chart_of
from motor_jax.model.tokens import CHART_FEATURES, CHART_TOKEN
from motor_jax.records.clock import DAY
from tests.builders import as_time, at, column, events_table, logged, write_meds

END = at(3)


@pytest.fixture(scope="module")
def events():
    """Three variables at random hours, some of them twice at once, among codes. Measurements outlast follow-up."""
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(120):
        rows += [(subject, at(0, 1), "OBSERVATION_START"), (subject, END, "OBSERVATION_END")]
        for code, count, centre in [("TEMP", 30, 37), ("K", 4, 4), ("SECRET", 3, 0)]:
            rows += [
                (subject, at(0, int(hour), 30), code, rng.normal(centre))
                for hour in rng.integers(1, 96, count)
            ]
        rows += [(subject, at(0, int(hour), 30), f"DX/{hour % 3}") for hour in rng.integers(1, 80, 6)]
        rows += [(subject, at(1), "FLAG", subject % 2), (subject, at(1), "K")]
    return events_table(rows)


@pytest.fixture(scope="module")
def charted(events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chart")
    settings = {"corpus.value_bins": 16, "corpus.min_subjects": 1}
    motor_jax.prepare(
        write_meds(folder / "data", events),
        folder / "corpus",
        config="tiny",
        withhold="SECRET",
        overrides=settings,
    )
    return folder / "corpus"


def scores_of(vocabulary, code, values):
    bins = vocabulary.table.with_row_index("token").filter(code=code).drop_nulls("at_least")
    token = bins["token"].to_numpy()[np.searchsorted(bins["at_least"], values, "right") - 1]
    return vocabulary.chart.normal_scores(token, np.array(values))


def test_a_score_is_near_the_normal_one_and_keeps_the_tails_apart(charted):
    vocabulary = Corpus.open(charted).catalogue.vocabulary
    assert dict(vocabulary.variables.rows()) == {"K": True, "SECRET": False, "TEMP": True}
    usual = 37 + norm.ppf([0.05, 0.2, 0.5, 0.8, 0.95])
    assert_allclose(scores_of(vocabulary, "TEMP", usual), usual - 37, atol=0.12)
    high = scores_of(vocabulary, "TEMP", [39, 40, 41, 42, 4_000, 3e38])
    assert np.diff(high[:5]).min() > 0.2
    assert high[-2] == high[-1] == 5


def plain_features(score, time, now):
    past = score[time <= now]
    if not len(past):
        return np.zeros(len(CHART_FEATURES))
    hours = (now - time[time <= now][-1]) / DAY * 24
    change = past[-1] - past[-2:][0]
    counted = [np.log1p(len(past)) / 2, np.log1p(hours) / 4, hours == 0]
    return [past[-1], change, past[-4:].mean(), past.mean(), past.min(), past.max(), *counted]


def plain_targets(score, time, now, end):
    later = [np.flatnonzero(time > now)[:most] for most in (1, 6)]
    return [score[some].mean() if len(some) and time[some].max() <= end else np.nan for some in later]


@pytest.mark.parametrize("tokens", [16, 256])
def test_each_position_has_its_past_and_each_row_its_future_wherever_records_are_cut(charted, tokens):
    corpus = Corpus.open(charted)
    vocabulary = corpus.catalogue.vocabulary
    store = corpus.train.take(np.arange(6))
    packs = Packs(
        store,
        tokens,
        len(corpus.catalogue.tasks),
        0,
        corpus.catalogue.carry_forward(corpus.config.model),
        True,
    )
    made = list(map(packs.__getitem__, range(len(packs))))
    charts = [np.asarray(jax.jit(chart_of)(pack.tokens)) for pack in made]
    for subject in range(len(store)):
        measured = store.measurements[subject]
        codes = vocabulary.table["code"].gather(measured["token"]).to_numpy()
        times = store.tokens[subject]["time"]
        is_chart = store.tokens[subject]["token"][1:] == CHART_TOKEN
        assert times[1:][is_chart].tolist() == sorted(set(measured["time"]))
        where = np.transpose(packs.locate(np.full(len(times), subject), np.arange(len(times))))
        for variable, (code, is_target) in enumerate(vocabulary.variables.rows()):
            of_code = measured[codes == code]
            scored = pl.DataFrame(
                {"score": scores_of(vocabulary, code, of_code["value"]), "time": of_code["time"].copy()}
            )
            by_time = scored.unique().group_by("time").mean().sort("time")
            series = by_time["score"].to_numpy(), by_time["time"].to_numpy()
            found = [charts[pack][position, variable] for pack, position in where]
            assert_allclose(found, [plain_features(*series, now) for now in times], atol=1e-5)
            for token, now in store.rows[subject]:
                pack, position = made[where[token, 0]], where[token, 1]
                row = np.flatnonzero(pack.has_row & (pack.rows.position == position))[0]
                wanted = plain_targets(*series, now, store.subjects["follow_up_end"][subject])
                assert_allclose(pack.next_values[row, variable], wanted if is_target else np.nan, atol=1e-5)
    assert as_time(store.subjects["follow_up_end"][0]) == END
    assert all(np.isnan(pack.next_values[~pack.has_row]).all() for pack in made)


def test_the_head_of_next_values_learns_a_subjects_own_level(tmp_path):
    rng = np.random.default_rng(0)
    levels = rng.normal(size=200)
    rows = [(n, at(day), "K", levels[n] + 0.3 * rng.normal()) for n in range(200) for day in range(12)]
    rows += [(n, at(12), "OBSERVATION_END") for n in range(200)]
    settings = {"train.more_objectives": "next_value", "model.variable_dropout": 0}
    motor_jax.prepare(events_table(rows), tmp_path / "corpus", config="tiny", overrides=settings)
    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run")
    losses = logged(tmp_path / "run", "next_value_loss")
    assert 0.05 < np.mean(losses[-5:]) / losses[0] < 0.3  # the noise alone leaves about a tenth


def test_a_state_reads_the_value_within_a_bin_and_nothing_from_later(charted, events, tmp_path):
    motor_jax.pretrain(charted, tmp_path / "run", overrides={"train.steps": 4})
    keys = pl.DataFrame({"subject_id": range(20), "prediction_time": at(1, 12, 30)})
    value = pl.col("numeric_value")

    def states(table):
        return column(motor_jax.embed(tmp_path / "run", table, keys), "embedding")

    def with_fever(degrees):
        return pl.concat([events, events_table([(n, at(1, 12, 30), "TEMP", degrees) for n in range(20)])])

    is_later = pl.col("time") > at(1, 12, 30)
    assert_allclose(
        states(events.with_columns(pl.when(is_later).then(-value).otherwise(value).alias("numeric_value"))),
        states(events),
        atol=1e-6,
    )
    assert_allclose(
        states(events.filter(~is_later).sample(fraction=1, shuffle=True, seed=0)), states(events), atol=1e-5
    )
    assert_allclose(states(pl.concat([events, events.filter(code="TEMP")[::3]])), states(events), atol=1e-5)
    assert np.abs(states(with_fever(41)) - states(with_fever(42))).max(axis=1).min() > 1e-3
