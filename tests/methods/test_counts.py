from itertools import product

import numpy as np
import polars as pl

from motor_jax.config.loading import load_config
from motor_jax.config.schema import Config
from motor_jax.labels.file import Labels, read_labels
from motor_jax.methods.features.columns import SUMMARIES, Columns
from motor_jax.methods.features.counts import count_vocabulary
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fit import make_problem
from motor_jax.records.dataset import Dataset
from tests.builders import at, only_shard, write_meds


def test_counts_hold_codes_ancestors_bins_and_age_up_to_each_prediction_time(tmp_path):
    rows = [
        (1, at(-9_131), "MEDS_BIRTH"),
        (1, None, "F"),
        (1, at(0), "D.1"),
        (1, at(0), "D.1"),
        (1, at(5), "D.2"),
    ]
    rows += [(1, at(0), "LAB", 1.0), (1, at(6), "LAB", 9.0), (2, at(1), "D.2")]
    parents = {"D.1": ["D"], "D.2": ["D"], "D": ["ROOT"], "F": ["ROOT"]}
    dataset, _ = only_shard(write_meds(tmp_path, rows, parents))
    asked = [(1, at(5)), (2, at(0)), (1, at(5, 11)), (1, at(9)), (2, at(1))]
    labels = Labels(tmp_path, pl.DataFrame(asked, ["subject_id", "prediction_time"], orient="row"), {})
    vocabulary = count_vocabulary(dataset, labels, load_config("tiny").corpus, 1)
    features = Columns(vocabulary).read(Features(dataset), labels).values.toarray()
    names = [
        f"{code}{'' if low is None else f'>={low}'}"
        for code, low in vocabulary.table.select("code", "at_least").rows()
    ]
    early = {"F": 1, "D.1": 2, "D": 2, "ROOT": 3, "LAB": 1, "LAB>=-inf": 1}
    later = early | {"D.2": 1, "D": 3, "ROOT": 4}
    assert [{names[i]: row[i] for i in np.flatnonzero(row)} for row in features[:, : len(vocabulary)]] == [
        later,
        {},
        early,
        later | {"LAB": 2, "LAB>=9.0": 1},
        {"D.2": 1, "D": 1, "ROOT": 1},
    ]
    np.testing.assert_allclose(
        features[:2, len(vocabulary) :], [[2.5, 1.5, 0.5, *[0] * 7], [*[0] * 9, 1]], atol=0.01
    )


def test_windows_summaries_and_recency_are_those_of_a_loop_over_each_rows_past(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (int(rng.integers(6)), at(int(rng.integers(60))), code, float(rng.normal()) if code != "DX" else None)
        for code in rng.choice(["DX", "LAB/A", "LAB/B"], 300).tolist()
    ]
    dataset, _ = only_shard(write_meds(tmp_path, rows))
    asked = [(subject, at(day)) for day in (30, -1, 59, 7) for subject in range(6)]
    labels = Labels(tmp_path, pl.DataFrame(asked, ["subject_id", "prediction_time"], orient="row"), {})
    vocabulary = count_vocabulary(dataset, labels, load_config("tiny").corpus, 1)
    columns = Columns(vocabulary, (), windows_days=(10,), summaries=SUMMARIES, value_windows_days=(5,))
    matrix = columns.read(Features(dataset), labels)
    codes = vocabulary.table["code"].filter(vocabulary.is_code).to_list()

    def plain(subject, now):
        past = sorted(
            (row for row in rows if row[0] == subject and row[1] <= now), key=lambda r: (r[1], r[3] or 0)
        )
        whole, recent, last = ([row for row in past if (now - row[1]).days < days] for days in (999, 10, 5))
        found = [sum(row[2] == code for row in recent) for code in codes] + [len(whole), len(recent)]
        found += [len({row[part] for row in events}) for part in (2, 1) for events in (whole, recent)] + [1]
        for events, code in product((whole, last), [code for code in codes if code != "DX"]):
            v = [row[3] for row in events if row[2] == code]
            found += [v[0], v[-1], min(v), max(v), np.mean(v), np.std(v)] if v else [0] * 6
        ago = [min(((now - row[1]).days for row in past if row[2] == code), default=np.inf) for code in codes]
        return found + [1 / (1 + days / 10) for days in ago]

    np.testing.assert_allclose(
        matrix.values.toarray()[:, len(vocabulary) :], [plain(*row) for row in asked], atol=1e-6
    )
    assert matrix.counts == len(vocabulary) + 3 + 6


def test_every_column_has_its_own_name(data, labels):
    features = Features(Dataset(data, Config().records))
    problem = make_problem(features, read_labels(labels), load_config("tiny"), None)
    columns = Columns.for_baseline(features, problem)
    values = columns.read(features, problem.labels).values.toarray()
    named = dict(zip((name for _, name in columns.names()), values.T, strict=True))
    code = columns.vocabulary.table.drop_nulls("at_least")["code"][0]
    has = named[f"{code}, count"] > 0
    assert has.any()
    assert ((named[f"{code}, how lately"] > 0) == has).all()
    assert (named[f"{code}, lowest value"] <= named[f"{code}, mean value"] + 1e-9).all()
    assert (named["Number of events"] >= named["Number of moments"] - 1).all()
    assert 2 < named["Age"].mean() < 9
