import numpy as np
import polars as pl
import pytest
from scipy.stats import false_discovery_control

from eval.cohorts import cohort
from motor_jax.evaluation.over_tasks import all_scores, is_clear
from motor_jax.evaluation.pairing import pair
from motor_jax.evaluation.score_table import Resampling
from motor_jax.evaluation.scoring import score_task
from motor_jax.io.pages.grids import as_latex
from motor_jax.io.tables import source_of
from motor_jax.labels.file import read_labels
from motor_jax.metrics import survival
from motor_jax.report.overview import leading, overview_grids, tally_grid


def scored(name, seed, subjects=200, noises=(0.5, 0.5), pieces=1):
    labels, predictions = cohort(np.random.default_rng(seed), subjects, 1, noises, pieces)
    rows = read_labels(labels)
    rows.facts["task"] = name
    sources = {method: source_of(table, method) for method, table in predictions.items()}
    how = Resampling(60, group_ids=np.arange(200))
    return score_task(pair(rows, sources, None), "method 0", how)


def test_the_mean_leaves_out_a_task_with_few_events_and_allows_for_shared_subjects():
    scores = all_scores([scored("a", 0), scored("same", 0), scored("rare", 1, 15)]).filter(
        metric="time_dependent_c"
    )
    assert scores.filter(task="rare")["events"][0] < 10
    columns = ["value", "low", "high", "difference_low"]
    assert scores.filter(task="mean").select(columns).equals(scores.filter(task="a").select(columns))
    ((heading, *rows),) = overview_grids(scores)
    assert heading[-1].text == "mean of the 2 with 10 events or more"
    assert not any(row[-2].bold for row in rows)


def test_among_many_tasks_chance_gets_no_star_and_each_has_a_row(monkeypatch):
    monkeypatch.setattr("motor_jax.evaluation.score_table.overall_metrics", lambda _: ["time_dependent_c"])
    tasks = [scored(f"task {seed}", seed) for seed in range(40)] + [scored("real", 0, noises=(9, 0))]
    (scores,) = leading(all_scores(tasks))
    others = scores.filter(pl.col("task") != "mean", method="method 1")
    unadjusted = [task.scores.filter(metric="time_dependent_c")["p"][1] for task in tasks]
    assert others["adjusted_p"].to_list() == pytest.approx(false_discovery_control(unadjusted))
    assert sum(is_clear(row, False) for row in others.to_dicts()) > 1
    assert [row["task"] for row in others.to_dicts() if is_clear(row, True)] == ["real"]
    ahead = (others["difference"] > 0).sum()
    assert [cell.text for cell in tally_grid(scores)[2][3:]] == [str(ahead), "1", str(41 - ahead), "0"]
    values, differences = overview_grids(scores)
    assert [row[0].text for row in values[1:3]] == ["mean", "task 0"]
    assert len(differences) == 43
    assert "longtable" in as_latex(values)


def test_listing_the_pairs_gives_what_ranking_them_does(monkeypatch):
    listed = scored("a", 0, pieces=4).scores
    monkeypatch.setattr(survival, "_MOST_PAIRS", 0)
    ranked = scored("a", 0, pieces=4).scores
    assert listed["low"].to_list() == pytest.approx(ranked["low"].to_list())
