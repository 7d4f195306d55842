import logging
import re
from dataclasses import replace
from unittest.mock import Mock

import polars as pl
import pytest
from numpy.testing import assert_allclose

import motor_jax
from motor_jax import MotorError
from motor_jax.config.loading import load_config
from motor_jax.io.tables import source_of
from motor_jax.labels.file import read_labels
from motor_jax.methods.baselines import cox, forest
from motor_jax.methods.features import columns, states
from motor_jax.predictions.file import read_predictions
from motor_jax.studies.compare import _checked_methods
from motor_jax.training.step import with_parameters
from tests.builders import column, read_meds, rewrite_meds, squeezed, with_split

QUICK = {"bootstraps": 20, "config": "tiny"}


@pytest.fixture
def _no_figures(monkeypatch):
    """For tests that read only a report's text."""
    monkeypatch.setattr("motor_jax.io.pages.figures.published", lambda *_: "")


def test_the_papers_further_baselines_are_fitted_only_under_its_preset(labels):
    tasks = [read_labels(labels)]
    small, paper = (
        _checked_methods(None, tasks, "run", load_config(name).fit.paper_baselines)
        for name in ("small", "paper")
    )
    assert set(paper) - set(small) == {"rsf", "deepsurv", "deephit", "dsm"}


def test_all_methods_reach_one_report_and_reload(data, labels, run, tmp_path):
    options = QUICK | {"overrides": {"fit.competing": True, "fit.paper_baselines": True}, "by": ["sex"]}
    scores = pl.DataFrame(motor_jax.compare(data, labels, tmp_path / "report", run=run, **options))
    methods = [
        "probe",
        "auto",
        "finetune",
        "scratch",
        "untrained",
        "cox",
        "rsf",
        "deepsurv",
        "deephit",
        "dsm",
        "trees",
        "ensemble",
        "age_sex",
    ]
    assert (
        scores.filter(subgroup="all", metric="harrell_c").drop_nulls("value")["method"].to_list() == methods
    )
    for method in methods:
        folder = tmp_path / "report-fits/heart_attack" / method
        kept = pl.read_parquet(folder / "predictions-held_out.parquet").to_arrow()
        again = motor_jax.predict(folder, data, labels)
        for name in ("hazards_per_day", "competing_hazards_per_day"):
            assert_allclose(column(again, name), column(kept, name), rtol=1e-4)
        # The head that was stored is the one that was chosen.
        tuning = read_labels(with_split(data, labels).filter(split="tuning").drop("split"))
        _, curves = read_predictions(
            source_of(motor_jax.predict(folder, data, tuning.table, split="tuning"), "it")
        )
        assert tuning.loss(curves) == pytest.approx(
            motor_jax.load_model(folder).chosen["tuning_loss"], rel=1e-4
        )
    page = (tmp_path / "report/report.html").read_text()
    assert "Cumulative incidence, with a death competing" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert (tmp_path / "report/figures/1-heart_attack-differences.svg").exists()


@pytest.mark.usefixtures("_no_figures")
def test_a_failure_costs_only_its_own_method_and_the_rest_are_not_fitted_again(
    data, labels, tmp_path, monkeypatch, caplog
):
    def fail(*_):
        raise ValueError("subject 4410")

    caplog.set_level(logging.INFO, "motor_jax")
    options = QUICK | {"methods": ["rsf", "cox"]}
    with monkeypatch.context() as patch:
        patch.setattr(forest, "RSF", forest.RSF._replace(fit=fail))
        assert set(column(motor_jax.compare(data, labels, tmp_path / "report", **options), "method")) == {
            "cox"
        }
    page = (tmp_path / "report/report.html").read_text()
    assert "rsf failed on heart_attack" in page
    assert "subject 4410" not in page
    assert "subject 4410" in caplog.text

    monkeypatch.setattr(cox, "COX", cox.COX._replace(fit=fail))
    scores = motor_jax.compare(data, labels, tmp_path / "report", overwrite=True, **options)
    assert set(column(scores, "method")) == {"rsf", "cox"}
    tuned = motor_jax.compare(
        data, labels, tmp_path / "t", fits=tmp_path / "report-fits", split="tuning", **options
    )
    assert set(column(tuned, "method")) == {"rsf", "cox"}
    assert tuned["rows"] != scores["rows"]
    assert "scored: the tuning ones" in (tmp_path / "t/metrics.md").read_text()
    with pytest.raises(MotorError, match="was fitted with other data, labels or settings"):
        motor_jax.compare(
            data, labels, tmp_path / "b", fits=tmp_path / "report-fits", overrides={"rsf.trees": 3}, **options
        )


@pytest.mark.usefixtures("_no_figures")
def test_tasks_share_embeddings_and_methods_share_counts(data, run, tmp_path, monkeypatch):
    spies = {"states_at": Mock(wraps=states.states_at), "count_features": Mock(wraps=columns.TokenCounter)}
    monkeypatch.setattr(states, "states_at", spies["states_at"])
    monkeypatch.setattr(columns, "TokenCounter", spies["count_features"])
    tasks = [data / f"simulation/{task}/labels.parquet" for task in ("stroke", "nafld")]
    motor_jax.compare(data, tasks, tmp_path / "report", run=run, methods=["probe", "cox", "rsf"], **QUICK)
    assert not pl.concat(call.args[2].keys for call in spies["states_at"].mock_calls).is_duplicated().any()
    assert spies["count_features"].call_count == 4  # to fit and to predict, for each task
    tables = squeezed((tmp_path / "report/metrics.md").read_text())
    assert "| Time-dependent C | stroke † | nafld | mean |" in tables
    assert "† A code of this outcome was a pretraining task" in tables


def test_a_fit_is_not_used_again_after_the_weights_or_the_code_have_changed(
    data, labels, run, tmp_path, monkeypatch
):
    options = QUICK | {"methods": "probe", "fits": tmp_path, "bootstraps": 0}
    loaded = motor_jax.load_run(run)
    first = motor_jax.compare(data, labels, run=loaded, **options)
    weights = loaded.parameters | {"encoder.embedding.table": -loaded.parameters["encoder.embedding.table"]}
    other = replace(loaded, network=with_parameters(loaded.network, weights))
    with pytest.raises(MotorError, match="or another run or version"):
        motor_jax.compare(data, labels, run=other, **options)
    assert motor_jax.compare(data, labels, run=other, overwrite=True, **options)["value"] != first["value"]
    monkeypatch.setattr("motor_jax.studies.fits.source_checksum", lambda: "other code")
    with pytest.raises(MotorError, match="or another run or version"):
        motor_jax.compare(data, labels, run=other, **options)


def test_a_baseline_is_the_same_in_compare_as_in_fit_at_a_site_with_no_ontology(data, labels, run, tmp_path):
    (rewrite_meds(data, site := tmp_path / "site", read_meds(data)) / "metadata/codes.parquet").unlink()
    motor_jax.compare(site, labels, run=run, methods="cox", fits=tmp_path / "fits", bootstraps=0)
    compared = motor_jax.load_model(tmp_path / "fits/heart_attack/cox")
    assert compared.tried == motor_jax.fit("cox", site, labels, config="tiny").tried
