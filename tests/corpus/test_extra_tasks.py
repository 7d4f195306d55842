import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from motor_jax.records.values import ValueRule
from tests.builders import at, read_meds, rewrite_meds, write_meds

EXTRA = {
    "corpus.min_subjects": 1,
    "corpus.death_task": True,
    "corpus.value_codes": 1,
    "corpus.value_rules": ["LAB > 3"],
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Subject n has LAB/A at n + 0.1 on day 2. Even subjects die on day 4, and odd ones long after leaving."""
    rows = []
    for n in range(12):
        rows += [(n, at(0), "VISIT"), (n, at(2), "LAB/A", 1_000 if n > 9 else n + 0.1), (n, at(3), "VISIT")]
        rows += [(n, at(4), "OBSERVATION_END"), (n, at(90 if n % 2 else 4), "MEDS_DEATH")]
    splits = {n: "train" if n < 10 else "tuning" for n in range(12)}
    return write_meds(tmp_path_factory.mktemp("values") / "data", rows, {"LAB/A": ["LAB"]}, splits)


def prepared(records, folder, **options):
    motor_jax.prepare(records, folder / "corpus", config="tiny", overrides=EXTRA, **options)
    return Corpus.open(folder / "corpus")


def test_deaths_and_values_are_occurrences_with_cuts_from_train_alone(records, tmp_path):
    corpus = prepared(records, tmp_path)
    tasks = corpus.catalogue.tasks.with_row_index().filter(pl.col("kind") != "code")
    listed = corpus.train.occurrences
    found = {}
    for task, name, subjects in tasks["index", "code", "subjects"].rows():
        own = listed.items["task"] == task
        found[name] = (listed.owners[own].tolist(), set(listed.items["minute"][own] / 1_440))
        assert subjects == own.sum()
    assert found == {
        "LAB > 3": ([3, 4, 5, 6, 7, 8, 9], {2}),
        "LAB/A < 1.1": ([0], {2}),
        "LAB/A >= 9.1": ([9], {2}),
        "MEDS_DEATH": ([0, 2, 4, 6, 8], {4}),
    }


def test_a_withheld_death_is_no_task_and_a_withheld_rule_is_refused(records, tmp_path):
    assert "MEDS_DEATH" not in prepared(records, tmp_path, withhold=["MEDS_DEATH"]).catalogue.tasks["code"]
    with pytest.raises(MotorError, match="LAB > 3, but that code is withheld"):
        prepared(records, tmp_path, withhold=["LAB"], overwrite=True)


@pytest.mark.parametrize(
    ("rule", "cases"),
    [
        ("LAB >= 8.1", [8, 9, 10, 11]),
        ("LAB>8.1", [9, 10, 11]),
        ("LAB/A <= 1.1", [0, 1]),
        ("LAB < p20", [0, 1]),
    ],
)
def test_a_task_file_labels_the_first_value_that_meets_a_rule(rule, cases, records, tmp_path):
    (tmp_path / "task.yaml").write_text(f"values: {rule}\nlabels: {{at: first_visit, min_history_days: 0}}")
    table = pl.DataFrame(motor_jax.label(records, tmp_path / "l.parquet", task=tmp_path / "task.yaml"))
    assert table.filter("observed")["subject_id"].to_list() == cases
    np.testing.assert_allclose(table.filter("observed")["days"], 1.5, atol=0.001)


@pytest.mark.parametrize("text", ["LAB", "LAB >= 6.5%", "LAB = 2", "LAB >= p100", ">= 2", "LAB >= 1,5"])
def test_a_rule_that_could_be_misread_is_refused(text):
    with pytest.raises(MotorError, match="is not a rule on values"):
        ValueRule.parse(text)


def test_a_rule_on_a_code_with_no_numbers_is_refused(records, tmp_path):
    with pytest.raises(MotorError, match="have no number for that code"):
        motor_jax.label(records, tmp_path / "l.parquet", values=["VISIT > 1"])


def test_a_code_that_ends_in_a_space_keeps_its_value_tasks(records, tmp_path):
    events = read_meds(records).with_columns(pl.col("code").replace("LAB/A", "LAB//1// "))
    overrides = {"corpus.value_codes": 1, "corpus.min_subjects": 1}
    motor_jax.prepare(
        rewrite_meds(records, tmp_path / "data", events),
        tmp_path / "corpus",
        config="tiny",
        overrides=overrides,
    )
    assert Corpus.open(tmp_path / "corpus").catalogue.tasks.filter(kind="value")["subjects"].to_list() == [
        1,
        1,
    ]


def test_a_percentile_that_would_be_one_persons_value_is_no_task(records, tmp_path):
    motor_jax.prepare(records, tmp_path / "corpus", config="tiny", overrides={"corpus.value_codes": 1})
    assert "value" not in Corpus.open(tmp_path / "corpus").catalogue.tasks["kind"]
