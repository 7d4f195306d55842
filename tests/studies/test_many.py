import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax.methods.features import states


def test_a_scan_over_two_runs_embeds_once_and_fits_what_fit_would(data, corpus, run, tmp_path, monkeypatch):
    monkeypatch.setattr("motor_jax.studies.comparison._LEAST_TASKS_TO_SHARE_ROWS", 3)
    monkeypatch.setattr("motor_jax.report.tasks._MOST_SECTIONS", 2)
    monkeypatch.setattr("motor_jax.report.overview.MOST_COLUMNS", 2)
    motor_jax.pretrain(corpus, tmp_path / "other", overrides={"train.seed": 1})
    listed = pl.DataFrame(motor_jax.label(data, tmp_path / "each", each="ICD10CM/???", min_events=30))
    assert len(listed) > 2
    embedded = []
    plain = states.states_at
    monkeypatch.setattr(states, "states_at", lambda *given: embedded.append(len(given[-1])) or plain(*given))
    options = {"run": [run, tmp_path / "other"], "methods": ["age_sex", "probe"], "bootstraps": 20}
    scores = pl.DataFrame(motor_jax.compare(data, tmp_path / "each", tmp_path / "report", **options))
    assert len(embedded) == 2
    assert scores["method"].unique(maintain_order=True).to_list() == [
        "age_sex",
        "probe (run)",
        "probe (other)",
    ]
    assert set(scores["task"]) == {*listed["code"], "mean"}
    # The page has no section for each task, and every metric has its interval all the same.
    of_tasks = scores.filter(pl.col("task") != "mean", pl.col("events") >= 10)
    assert of_tasks["metric"].n_unique() == 4
    assert of_tasks["low"].count() == len(of_tasks)

    page = (tmp_path / "report/report.html").read_text()
    assert '<th scope="row">train.seed' in page
    marked = {code for code in listed["code"] if f"{code} †" in page}
    tasks = motor_jax.load_run(run).tasks
    assert marked == {code for code in listed["code"] if any(task.startswith(code) for task in tasks)}

    file = tmp_path / "each" / listed["file"][1]
    alone = motor_jax.predict(motor_jax.fit("probe", data, file, run=run), data, file)
    together = pl.read_parquet(tmp_path / "report-fits" / file.stem / "probe-run.parquet")
    assert np.array(together["hazards_per_day"].to_list()) == pytest.approx(
        np.array(alone["hazards_per_day"].to_pylist()), rel=1e-3
    )
