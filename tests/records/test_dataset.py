import hashlib
import struct

import numpy as np
import polars as pl
import pytest

from motor_jax import MotorError
from motor_jax.records import dataset as dataset_module
from motor_jax.records.ontology import Ontology
from motor_jax.records.splits import SPLITS, hash_split
from tests.builders import at, events_table, only_shard, write_meds

ROWS = [(subject, at(day), f"C{day}", day) for subject in (-5, 3, 2**60 + 1) for day in range(4)]


def test_the_hash_split_is_the_papers():
    for subject in [*range(300), 2**32 - 1, 2**32, -1]:
        message = struct.pack(">II", 97, subject) if 0 <= subject < 2**32 else struct.pack(">Iq", 97, subject)
        percentile = int(hashlib.sha256(message).hexdigest(), 16) % 100
        assert SPLITS[hash_split(subject)] == (
            "train" if percentile < 70 else "tuning" if percentile < 85 else "held_out"
        )


def test_each_subject_comes_once_and_whole_however_the_files_cut_them(tmp_path, monkeypatch):
    dataset, _ = only_shard(write_meds(tmp_path, ROWS[::-1], shards=5))
    monkeypatch.setattr(dataset_module, "SHARD_EVENTS", 4)
    shards = list(dataset.shards())
    assert sorted(shard.subject_ids.item() for shard in shards) == [-5, 3, 2**60 + 1]
    assert all(shard.history.number.tolist() == [0, 1, 2, 3] for shard in shards)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.cast(
            {"time": pl.Datetime("ns"), "code": pl.Categorical, "numeric_value": pl.Float64}
        ),
        lambda table: table.with_columns(
            pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
        ),
        lambda table: table.rename({"subject_id": "patient_id"}).drop("text_value").with_columns(unit=1),
        lambda table: table.with_columns(text_value=pl.col("numeric_value").cast(pl.String)).drop(
            "numeric_value"
        ),
    ],
)
def test_other_types_and_columns_read_the_same(tmp_path, change):
    _, clean = only_shard(write_meds(tmp_path / "clean", ROWS))
    _, other = only_shard(write_meds(tmp_path / "other", change(events_table(ROWS))))
    np.testing.assert_equal(other.history, clean.history)


def test_a_number_that_is_not_finite_is_no_number(tmp_path):
    _, shard = only_shard(
        write_meds(tmp_path, [(1, at(0), "A", value) for value in (np.inf, np.nan, -np.inf)])
    )
    assert np.isnan(shard.history.number).all()


@pytest.mark.parametrize(
    ("events", "splits", "message"),
    [
        (events_table(ROWS).drop("time"), None, r"0.parquet: has no column time"),
        (events_table(ROWS).with_columns(time=5), None, "time has type Int32"),
        (events_table([(1, at(0), None)]), None, "1 events have no code"),
        (events_table([]), None, "hold no events"),
        (ROWS, {3: "validation"}, "has the split 'validation'"),
    ],
)
def test_unusable_data_is_refused(tmp_path, events, splits, message):
    with pytest.raises(MotorError, match=message):
        only_shard(write_meds(tmp_path, events, splits=splits))


def test_a_subject_in_two_splits_is_refused(tmp_path):
    write_meds(tmp_path, ROWS)
    pl.DataFrame({"subject_id": [3, 3], "split": ["train", "held_out"]}).write_parquet(
        tmp_path / "metadata/subject_splits.parquet"
    )
    with pytest.raises(MotorError, match=r"two splits \(first: 3\)"):
        only_shard(tmp_path)


def test_a_truncated_shard_is_named(tmp_path):
    path = write_meds(tmp_path, ROWS, shards=2) / "data/1.parquet"
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(MotorError, match=r"1\.parquet: cannot be read"):
        only_shard(tmp_path)


def marked(ontology, mask):
    return set(ontology.codes.filter(mask))


def test_a_pattern_covers_descendants_even_through_a_cycle():
    links = pl.DataFrame({"code": ["a", "b", "c", "c", "x [1]"], "parent": ["b", "c", "b", "c", "d"]})
    ontology = Ontology(pl.Series(["a", "x [1]"]), links)
    assert marked(ontology, ontology.matching(["c"])) == {"a", "b", "c"}
    assert marked(ontology, ontology.matching(["x [1]"])) == {"x [1]"}
    assert marked(ontology, ontology.matching(["d*"])) == {"d", "x [1]"}


def test_equivalents_are_mappings_and_not_broader_codes():
    links = {
        "DX//I214": "ICD10CM/I21.4",
        "ICD10CM/I21.4": "SNOMED/1",
        "ICD9CM/410": "SNOMED/1",
        "SNOMED/1": "SNOMED/0",
    }
    ontology = Ontology(
        pl.Series(list(links)), pl.DataFrame({"code": list(links), "parent": list(links.values())})
    )
    assert marked(ontology, ontology.with_equivalents(ontology.matching(["DX//*"]))) == set(links)
