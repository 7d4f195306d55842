import numpy as np
import polars as pl

from motor_jax.config.loading import load_config
from motor_jax.labels.file import Labels
from motor_jax.methods.features.cache import Features
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import count_vocabulary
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
