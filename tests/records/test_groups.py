"""Subjects of one group share a split, a fold and a resample."""

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.config.schema import RecordsConfig
from motor_jax.corpus.withholding import resplit
from motor_jax.labels.file import read_labels
from motor_jax.records.dataset import Dataset
from motor_jax.records.splits import SPLITS, SPLITS_FILE
from motor_jax.studies.folds import fold_splits
from tests.builders import at, run_here

SITES = 60
EACH = 20


@pytest.fixture(scope="module")
def stays():
    """Nothing but the site tells the outcome, so at a new site the true AUROC is 0.5."""
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(SITES), EACH)
    return pl.DataFrame(
        {
            "subject_id": np.arange(len(site)),
            "time": at(0),
            "site": [f"SITE/{number}" for number in site],
            "boolean_value": rng.random(len(site)) < rng.beta(0.5, 0.5, SITES)[site],
        }
    )


@pytest.fixture(scope="module")
def data(stays, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    stays.with_columns(code=pl.format("WARD/{}", pl.col("subject_id") % 3)).write_csv(folder / "stays.csv")
    columns = ["--code", "site", "--code", "code", "--group", "site"]
    with pytest.raises(SystemExit, match=r"^0"):
        run_here("convert", "table", folder / "stays.csv", folder / "data", *columns)
    return folder / "data"


@pytest.fixture(scope="module")
def labels(stays):
    return stays.select("subject_id", "boolean_value", prediction_time=at(1))


def test_a_group_shares_its_split_its_folds_and_being_left_out(data, labels):
    dataset = Dataset(data, RecordsConfig())
    left_out = resplit(dataset, None, labels.gather_every(EACH).head(30)).split
    assert (left_out[: 30 * EACH] == SPLITS.index("held_out")).all()
    for split in [dataset.split, *fold_splits(dataset, [read_labels(labels)], 3, 0)]:
        assert not np.ptp(split.reshape(SITES, EACH), axis=1).any()
        assert set(split) == {0, 1, 2}


def test_folds_of_groups_do_not_learn_the_site(data, labels, tmp_path):
    options = {"methods": "logistic", "folds": 3, "bootstraps": 200, "config": "tiny"}
    (row,) = (
        pl.DataFrame(motor_jax.compare(data, labels, fits=tmp_path, **options))
        .filter(metric="auroc", subgroup="all")
        .to_dicts()
    )
    assert row["low"] < 0.5 < row["high"]
    assert row["high"] - row["low"] > 0.12  # by subject it would be about 0.06


def test_folds_refuse_splits_that_keep_sites_apart_with_no_groups(stays, labels, tmp_path):
    sites = stays.with_columns(site=pl.format("SITE/{}", pl.col("subject_id") // 200))
    motor_jax.convert_table(sites, tmp_path / "data", code="site", group="site")
    (tmp_path / "data/metadata/subject_groups.parquet").unlink()
    split = (pl.col("subject_id") // 400).replace_strict(dict(enumerate(SPLITS)))
    sites.select("subject_id", split=split).write_parquet(tmp_path / "data" / SPLITS_FILE)
    with pytest.raises(MotorError, match=r"keep subjects apart.*SITE/.*--group"):
        motor_jax.compare(tmp_path / "data", labels, fits=tmp_path / "fits", methods="logistic", folds=3)


def test_labels_and_predictions_carry_their_groups(stays, data, labels, tmp_path):
    later = stays.filter("boolean_value").with_columns(time=at(5), code=pl.lit("X")).drop("site")
    motor_jax.convert_table([stays, later], tmp_path / "data", code=["site", "code"], group="site")
    model = motor_jax.fit("logistic", data, labels, config="tiny")
    made = motor_jax.label(tmp_path / "data", codes="X", index=labels)
    for table in (made, motor_jax.predict(model, data, labels, split="all")):
        assert len(table["subject_group"].unique()) == SITES


def test_a_subject_in_two_groups_or_a_group_in_two_splits_is_refused(stays, data, tmp_path):
    twice = pl.concat([stays, stays.head(1).with_columns(site=pl.lit("SITE/other"))])
    with pytest.raises(MotorError, match="1 subjects are in two groups"):
        motor_jax.convert_table(twice, tmp_path / "twice", code="site", group="site")
    with pytest.raises(MotorError, match="have subjects in several splits"):
        Dataset(data, RecordsConfig()).view(split=np.arange(len(stays)) % 3)
