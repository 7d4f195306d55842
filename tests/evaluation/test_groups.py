from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

import motor_jax
from eval.cohorts import cohort
from motor_jax import MotorError
from motor_jax.labels.file import read_labels
from motor_jax.metrics.outcomes import Outcomes
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.file import predictions_table
from tests.builders import at, labels_of, write_meds


def scores(labels, predictions, **options):
    return pl.DataFrame(motor_jax.evaluate(labels, predictions, bootstraps=0, **options))


def at_the_days_of(labels):
    whole = Outcomes(*read_labels(labels).outcomes)
    init = Outcomes.__init__
    return patch.object(Outcomes, "__init__", lambda self, *given: init(self, *given[:3], whole))


@pytest.fixture(scope="module")
def drawn():
    labels, predictions = cohort(np.random.default_rng(0), 400, 1, [0.5])
    return labels.with_columns(prediction_time=at(0)), predictions["method 0"].with_columns(
        prediction_time=at(0)
    )


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Odd subjects are women. The first hundred are 30 and have three visits so far, and the rest are 70 with one."""
    rows = []
    for subject in range(400):
        rows += [(subject, None, "GENDER//" + "MF"[subject % 2]), (subject, at(5), "VISIT")]
        rows += [(subject, at(-11_000 if subject < 100 else -25_600), "MEDS_BIRTH")]
        rows += [(subject, at(-day), "VISIT") for day in range(1, 4 if subject < 100 else 2)]
    return write_meds(tmp_path_factory.mktemp("groups") / "data", rows)


@pytest.mark.parametrize(
    ("by", "name", "members"),
    [
        ("sex", "sex=GENDER//F", pl.col("subject_id") % 2 == 1),
        ("GENDER//M", "GENDER//M=unknown", pl.col("subject_id") % 2 == 1),
        ("age", "age=18 to 39", pl.col("subject_id") < 100),
        ("site", "site=b", pl.col("subject_id") >= 250),
    ],
)
def test_a_subgroup_scores_as_its_rows_alone_at_the_days_of_the_whole(by, name, members, drawn, records):
    labels = drawn[0].with_columns(
        site=pl.when(pl.col("subject_id") < 250).then(pl.lit("a")).otherwise(pl.lit("b"))
    )
    grouped = scores(labels, drawn[1], by=[by], data=records).filter(subgroup=name)
    with at_the_days_of(labels):
        assert grouped["value", "rows"].equals(scores(labels, drawn[1].filter(members))["value", "rows"])


def test_a_subgroups_concordance_runs_to_the_day_that_the_page_states():
    """The first group's events are all early but its last twelve, which are ranked wrongly."""
    days = np.concatenate([np.arange(1, 121), np.arange(500, 512), np.arange(600, 1_000)])
    hazards = np.concatenate([1 / days[:120], 1e-6 * days[120:132], 1 / days[132:]])
    labels = labels_of(days=days, observed=True, group=np.where(np.arange(len(days)) < 132, "a", "b")).table
    labels = labels.with_columns(group=np.where(np.arange(len(days)) < 132, "a", "b"))
    predictions = predictions_table(
        labels["subject_id", "prediction_time"], Curves(np.zeros(1), hazards[:, None])
    )
    found = scores(labels, predictions, by=["group"]).filter(subgroup="group=a", metric="time_dependent_c")
    # Each event weighs the number of rows that outlive it.
    assert found["value"].item() == pytest.approx(1 - sum(range(12)) / sum(range(132)))


def test_visits_by_the_prediction_time_weigh_a_row(drawn, records):
    weighted = drawn[0].with_columns(weight=pl.when(pl.col("subject_id") < 100).then(3).otherwise(1))
    by_visits = scores(*drawn, by=["visits"], data=records).filter(subgroup="weighted by visits")
    with at_the_days_of(drawn[0]):
        np.testing.assert_allclose(by_visits["value"], scores(weighted, drawn[1])["value"])


def test_a_cell_with_too_few_events_says_so(drawn, tmp_path):
    labels = drawn[0].with_columns(rare=pl.col("subject_id") < 12).head(200)
    table = scores(labels, drawn[1].head(200), by=["rare"], out=tmp_path / "report").filter(
        subgroup="rare=true"
    )
    assert table["value", "note"].unique().rows() == [(None, "too few events")]
    assert set(pl.read_csv(tmp_path / "report/horizons.csv")["note"]) == {"too few events"}
    assert "too few events" in (tmp_path / "report/report.html").read_text()


def test_a_group_from_the_records_needs_them(drawn):
    with pytest.raises(MotorError, match="add --data"):
        scores(*drawn, by=["sex"])


def test_a_report_has_no_cell_of_fewer_than_five_subjects_and_none_that_gives_one_away(drawn, tmp_path):
    first_case = drawn[0].filter("observed")["subject_id"][0]
    subject = pl.col("subject_id")
    site = (
        pl.when(subject == first_case)
        .then(pl.lit("X"))
        .when(subject < 150)
        .then(pl.lit("a"))
        .otherwise(pl.lit("b"))
    )
    table = scores(drawn[0].with_columns(site=site), drawn[1], by=["site"], out=tmp_path / "report")
    shown = {name: rows for name, rows in table["subgroup", "rows"].rows() if rows is not None}
    assert shown == {"all": 400, "site=b": 250}
    assert pl.read_csv(tmp_path / "report/metrics.csv").filter(subgroup="site=X")["events"].count() == 0
    for name in ("report.html", "metrics.md", "metrics.tex"):
        assert "1 of 1)" not in (tmp_path / "report" / name).read_text()


def test_no_decile_of_the_event_times_is_anyones_own_time(tmp_path):
    rng = np.random.default_rng(0)
    labels = labels_of(days=rng.uniform(1, 2_000, 501), observed=np.ones(501, bool)).table
    curves = labels.select("subject_id", "prediction_time").with_columns(
        piece_starts_days=[0.0], hazards_per_day=pl.concat_list(pl.Series(rng.random(501) / 1_000))
    )
    scores(labels, curves, out=tmp_path / "report")
    edges = pl.read_csv(tmp_path / "report/horizons.csv")["through_day"].to_numpy()
    assert np.abs(edges - np.quantile(labels["days"], np.arange(1, 11) / 10)).max() < 100
    assert (edges % 10 == 0).all()


def test_a_report_counts_subjects_and_scores_no_subgroup_from_one_of_them(tmp_path):
    hour = np.tile(np.arange(40), 200)
    subject = np.repeat(np.arange(200), 40)
    labels = pl.DataFrame(
        {"subject_id": subject, "days": (41 - hour) / 24, "observed": subject < 11}
    ).with_columns(
        prediction_time=at(0) + pl.duration(hours=pl.Series(hour)), ward=(subject % 50 == 0).astype(int)
    )
    risks = labels.select("subject_id", "prediction_time", score=np.random.default_rng(0).random(len(labels)))
    table = scores(labels, risks, out=tmp_path / "report", by="ward", horizons=0.5)
    assert table.filter(subgroup="all").select("rows", "subjects", "events").unique().rows() == [
        (8_000, 200, 11)
    ]
    assert set(table.filter(subgroup="ward=rare values")["note"]) == {"too few events"}
    page = (tmp_path / "report/report.html").read_text()
    assert "8,000 rows of 200 subjects, 11 with the outcome. With so few events" in page


def test_a_report_on_one_weighted_visit_says_that_it_is_for_all_visits(labels, tmp_path):
    scores(labels, pl.read_parquet(labels).select("subject_id", score="weight"), out=tmp_path / "report")
    page = (tmp_path / "report/report.html").read_text()
    assert "the figures are for all eligible visits" in page
    assert "one visit of each subject" not in page
