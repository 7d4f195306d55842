import hashlib
import struct

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from motor_jax import MotorError, limits
from motor_jax.records import index
from motor_jax.records.blocks import blocks_of, read_block
from motor_jax.records.ontology import Ontology
from motor_jax.records.splits import SPLITS, UNASSIGNED, hash_split
from tests.builders import as_time, at, events_table, only_shard, write_meds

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
    monkeypatch.setattr(index, "SHARD_EVENTS", 4)
    shards = list(dataset.shards())
    assert sorted(shard.subject_ids.item() for shard in shards) == [-5, 3, 2**60 + 1]
    assert all(shard.history.number.tolist() == [0, 1, 2, 3] for shard in shards)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.cast(
            {"time": pl.Datetime("ns"), "code": pl.Categorical, "numeric_value": pl.Float64}
        ),
        lambda table: table.with_columns(pl.col("time").dt.replace_time_zone("Asia/Tokyo")),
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


def nested(table, version):
    if version == "0.1":
        table = table.group_by("subject_id", "time").agg(measurements=pl.struct("code", "numeric_value"))
    return (
        table.group_by(patient_id="subject_id")
        .agg(events=pl.struct(pl.exclude("subject_id")))
        .select("patient_id", "events")
    )


@pytest.mark.parametrize("version", ["0.1", "0.2"])
def test_nested_events_read_the_same(tmp_path, version):
    _, clean = only_shard(write_meds(tmp_path / "clean", ROWS))
    _, other = only_shard(write_meds(tmp_path / "other", nested(events_table(ROWS), version)))
    np.testing.assert_equal(other.history, clean.history)


def test_subfolders_an_empty_shard_and_no_metadata_are_read(tmp_path):
    table = events_table([(7, at(0), "A"), (7, None, "SEX/F")]).drop("numeric_value")
    for name, rows in {
        "train/0": table.cast({"subject_id": pl.Int32, "time": pl.Datetime("ms")}),
        "x/1": table[:0],
    }.items():
        rows.write_parquet(tmp_path / f"data/{name}.parquet", mkdir=True)
    dataset, shard = only_shard(tmp_path)
    assert dataset.ontology.codes.gather(shard.history.code).to_list() == ["SEX/F", "A"]
    assert dataset.split.tolist() == [hash_split(7)]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MOST_EVENTS_PER_SUBJECT", 4, "subject 3 has 5 events, and the limit is 4"),
        ("MOST_CODES", 4, "over 4 distinct codes"),
        ("MOST_CODE_BYTES", 3, "a code has 4 bytes"),
        ("MOST_VALUE_BYTES", 5, "a text_value has 6 bytes"),
    ],
)
def test_data_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value, message):
    write_meds(tmp_path, [*ROWS, (3, at(9), "LONG", None, "sixsix")])
    monkeypatch.setattr(limits, limit, value + 1)
    only_shard(tmp_path)
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(MotorError, match=message):
        only_shard(tmp_path)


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


def test_subjects_of_a_further_split_are_in_none_and_are_counted(tmp_path, caplog):
    dataset, _ = only_shard(write_meds(tmp_path, ROWS, splits={-5: "train", 3: "external"}))
    assert dataset.split.tolist() == [0, UNASSIGNED, UNASSIGNED]
    assert "1 subjects are in external" in caplog.text


def test_no_shard_is_skipped_for_its_extension(tmp_path):
    write_meds(tmp_path, ROWS, shards=3)
    (tmp_path / "data/1.parquet").rename(tmp_path / "data/1.PQ")
    (tmp_path / "data/_SUCCESS").touch()
    assert only_shard(tmp_path)[0].event_counts.sum() == len(ROWS)
    (tmp_path / "data/2.parquet").rename(tmp_path / "data/2.feather")
    with pytest.raises(MotorError, match=r"2\.feather"):
        only_shard(tmp_path)


@pytest.mark.parametrize(
    ("birth", "death", "settings"),
    [
        ("SNOMED/184099003", "SNOMED/419620001", {}),
        ("SNOMED/3950001", "Condition Type/OMOP4822053", {}),
        ("BORN", "DIED//WARD", {"birth_codes": ["BORN"], "death_codes": ["DIED*"]}),
    ],
)
def test_birth_and_death_under_other_codes(tmp_path, birth, death, settings):
    _, shard = only_shard(
        write_meds(tmp_path, [(1, at(0), birth), (1, at(5), "A"), (1, at(9), death)]), **settings
    )
    assert [as_time(own.item()) for own in (shard.birth, shard.death)] == [at(0), at(9)]


def test_a_long_text_in_a_small_last_row_group_is_read_with_the_rest(tmp_path):
    rows = events_table(
        [(n // 10, at(0), "A") for n in range(20_000)] + [(2_000, at(0), "A", None, "x" * 5_000_000)]
    )
    path = write_meds(tmp_path, rows) / "data/0.parquet"
    pq.write_table(rows.to_arrow(), path, row_group_size=10_000)
    batches = [batch for block in blocks_of(path) for batch in read_block(block)]
    assert len(batches) <= 3
    assert sum(len(batch.table()) for batch in batches) == len(rows)


def test_an_ontology_past_the_limit_of_depth_is_refused():
    def chain(depth):
        codes = [str(n) for n in range(depth + 1)]
        return Ontology(pl.Series(codes[:1]), pl.DataFrame({"code": codes[:-1], "parent": codes[1:]}))

    assert chain(150).matching(["150"]).all()
    with pytest.raises(MotorError, match="200"):
        chain(20_000).matching(["0"])


def test_a_data_set_under_other_splits_has_their_subjects_and_their_fingerprint(tmp_path):
    dataset, _ = only_shard(write_meds(tmp_path, ROWS, splits={-5: "train", 3: "held_out"}))
    before = dataset.fingerprint
    other = dataset.view(split=np.array([2, 0, 0]))
    assert (other.subjects_in("train").tolist(), dataset.subjects_in("train").tolist()) == ([1, 2], [0])
    assert other.fingerprint["held_out"] != before["held_out"]
