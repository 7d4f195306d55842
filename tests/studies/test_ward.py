"""The commands of docs/ward.md, on made-up files of the same form."""

import datetime
import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from tests import wards
from tests.builders import read_meds, rewrite_meds, run_here
from tests.metrics.test_alerts import plain_alerts

PAGE = Path(__file__).parents[2] / "docs/ward.md"
START = datetime.datetime(2000, 1, 1)
HOUR = datetime.timedelta(hours=1)
RISK = "absolute_risk_12h"
SMALLER = [
    "model.width=16",
    "model.mlp_width=16",
    "model.layers=1",
    "model.piece_width=8",
    "train.pack_tokens=512",
]
QUICK_FITS = ["trees.leaves=6", "trees.random_splits=false", "trees.learning_rate=0.15", "cox.penalties=3"]
QUICKER = {
    "prepare": [*SMALLER, "train.steps=60", "train.tune_every=60"],
    "fit": [*QUICK_FITS, "cox.l1_ratios=0", "probe.penalties=3", "counts.quantiles=8", "fit.most_rows=6000"],
}


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    truths = {}
    for site, first_id in [("A", 1), ("B", 100_001)]:
        rows, truths[site] = wards.stays(700, first_id, first_id)
        wards.write_archive(folder / f"training_set{site}.tar.gz", rows)
    page = PAGE.read_text()
    (folder / "sepsis.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", " ")
    script = re.sub(
        "--subject p1\\d+", f"--subject {truths['B'].filter(pl.col('onset') > 20)['id'][0]}", script
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in re.sub(r"2000-01-0\d \d\d:00", "2000-01-01 20:00", script).splitlines():
            words = shlex.split(line)[1:]
            words += [f"--set={setting}" for setting in QUICKER.get(words[0], [])]
            with pytest.raises(SystemExit) as ended:
                run_here(*words, *["--bootstraps=50"] * (words[0] == "evaluate"))
            assert not ended.value.code or (words[0], ended.value.code) == ("score", 3)
    ids = pl.read_parquet(folder / "B/metadata/subject_ids.parquet").rename({"source_id": "id"})
    return SimpleNamespace(
        folder=folder, truth=truths["B"].join(ids, "id"), model=motor_jax.load_model(folder / "auto-B")
    )


def test_each_label_ends_at_the_onset_or_the_discharge_and_the_flag_is_no_event(ward):
    events = read_meds(ward.folder / "B")
    assert not events["code"].str.contains("(?i)label").any()
    labels = pl.read_parquet(ward.folder / "sepsis-B.parquet").join(ward.truth, "subject_id")
    to_go = pl.coalesce("onset", "hours") - (pl.col("prediction_time") - START).dt.total_hours()
    expected = labels.select(
        days=to_go.clip(None, 12) / 24,
        observed=(to_go <= 12) & pl.col("onset").is_not_null(),
        competing=(to_go <= 12) & pl.col("onset").is_null(),
    )
    assert np.allclose(labels.select(expected.columns).to_numpy(), expected.to_numpy())
    assert len(labels) == ward.truth.select(pl.coalesce("onset", "hours") - 1).sum().item()


def test_the_risks_are_those_of_a_ward_from_which_people_go_home(ward):
    labels = pl.read_parquet(ward.folder / "sepsis-B.parquet")
    risks = pl.DataFrame(
        motor_jax.predict(ward.folder / "auto-A", ward.folder / "B", labels, split="all", horizons="12h")
    )
    had = risks.join(labels, ["subject_id", "prediction_time"])["observed"]
    assert risks[RISK].mean() == pytest.approx(had.mean(), rel=0.2)


def test_the_stored_threshold_is_the_lowest_within_the_budget_on_tuning(ward):
    labels = pl.read_parquet(ward.folder / "sepsis-A.parquet")
    model = motor_jax.load_model(ward.folder / "trees-A")
    predicted = pl.DataFrame(
        motor_jax.predict(model, ward.folder / "A", labels, split="tuning", horizons="12h")
    )
    rows = predicted.rename({RISK: "risk"}).join(labels, ["subject_id", "prediction_time"])
    threshold = model.facts["alerts"]["threshold"]
    at, under = (
        plain_alerts(rows, level, 0.5, 0.5)["alerts_per_day"] for level in (threshold, 0.989 * threshold)
    )
    assert at <= 0.25 < under


def test_the_report_counts_alerts_at_each_methods_own_threshold_and_speaks_in_hours_and_words(ward):
    scores = pl.read_csv(ward.folder / "report/metrics.csv").filter(subgroup="all", metric="cases_alerted")
    own = scores.filter(~pl.col("threshold").is_in([0.05, 0.1, 0.2]))
    assert own["method"].to_list() == ["auto", "trees", "SIRS"]
    assert own["threshold"][0] == ward.model.facts["alerts"]["threshold"]
    assert own["difference"][2] == pytest.approx(own["value"][2] - own["value"][1])
    page = (ward.folder / "report/report.html").read_text()
    results = re.sub("<[^>]*>", " ", page[page.index("<h1>") : page.index("Settings and versions")])
    expected = [
        "Table 1. The participants",
        "Figure 2. Cases alerted",
        "SIRS, 2 or more",
        "Sex: Female",
        "within 12 hours",
    ]
    expected += ["Death or discharge before it", "Lead time in hours", "ROC and precision-recall", "Unit2"]
    assert [words for words in expected if words not in results] == []
    assert re.findall(r"held_out|SEX/|day 0\.\d|\b0\.\d+ days|Calcium, missing", results) == []
    assert "Table 2. Alerts" in (ward.folder / "report/metrics.md").read_text()


def test_scoring_now_takes_those_in_a_bed_and_equals_a_backtest_and_a_live_export(ward, tmp_path):
    now = START + 20 * HOUR
    risks = pl.read_csv(ward.folder / "now.csv", try_parse_dates=True).sort("subject_id")
    assert set(risks["source_id"]) == set(ward.truth.filter(pl.coalesce("onset", "hours") > 20)["id"])

    def backtest(time):
        rows = risks.select("subject_id", prediction_time=time)
        return motor_jax.predict(ward.model, ward.folder / "B", rows, horizons="12h")[RISK].to_numpy()

    assert np.allclose(risks[RISK], backtest(now), atol=1e-6)
    assert np.allclose(risks["change_6h"], backtest(now) - backtest(now - 6 * HOUR), atol=1e-6)
    assert (risks["above_threshold"] == (risks[RISK] >= ward.model.facts["alerts"]["threshold"])).all()

    events = read_meds(ward.folder / "B").filter(pl.col("time").is_null() | (pl.col("time") <= now))
    live = rewrite_meds(ward.folder / "B", tmp_path / "live", events)
    motor_jax.score(ward.model, live, tmp_path / "live.parquet")
    found = pl.read_parquet(tmp_path / "live.parquet").sort("subject_id")
    same = ["subject_id", "prediction_time", "main_reasons"]
    assert found.select(same).equals(risks.select(same))
    assert np.allclose(found[RISK], risks[RISK], atol=1e-6)
    with pytest.raises(MotorError, match="13 hours earlier, so it cannot say who is a patient"):
        motor_jax.score(ward.model, live, tmp_path / "late.csv", on=now + 13 * HOUR)


def test_the_true_cause_is_among_the_first_three_reasons_in_nine_cases_of_ten(ward, tmp_path):
    """Each case is moved in time, so that all are two hours from their onset at one moment."""
    cases = ward.truth.drop_nulls("onset")
    events = read_meds(ward.folder / "B").join(cases.select("subject_id", "onset"), "subject_id")
    moved = events.with_columns(pl.col("time") + pl.duration(hours=200 - pl.col("onset"))).drop("onset")
    motor_jax.score(ward.model, moved, tmp_path / "risks.parquet", on=START + 198 * HOUR)
    risks = pl.read_parquet(tmp_path / "risks.parquet").join(cases, "subject_id")
    names = [re.findall(r"(?:^|; )(\w+)", text or "") for text in risks["main_reasons"]]
    assert len(risks) == len(cases) > 150
    assert np.mean([cause in found for cause, found in zip(risks["cause"], names, strict=True)]) >= 0.9
    assert np.mean([found[:1] == [cause] for cause, found in zip(risks["cause"], names, strict=True)]) >= 0.8


def test_an_explanation_sets_a_value_against_its_usual_one_and_says_what_changed(ward, tmp_path):
    case = ward.truth.filter(pl.col("onset") > 24, cause="HR").row(0, named=True)
    now = START + (case["onset"] - 2) * HOUR
    events = read_meds(ward.folder / "B").filter(subject_id=case["subject_id"])
    table = pl.DataFrame(
        motor_jax.explain(ward.model, events, tmp_path / "why.html", subject=case["subject_id"], time=now)
    )
    strongest = table.sort("code_effect", "effect").row(-1, named=True)
    assert strongest["code"] == "HR"
    assert strongest["usual_value"] == pytest.approx(82, abs=3)
    is_that = (pl.col("code") == "HR") & (pl.col("time") == strongest["time"])
    usual = events.with_columns(
        numeric_value=pl.when(is_that).then(strongest["usual_value"]).otherwise("numeric_value")
    )
    moment = pl.DataFrame({"subject_id": [case["subject_id"]], "prediction_time": [now]})
    real, edited = (
        motor_jax.predict(ward.model, each, moment, horizons="12h")[RISK][0].as_py()
        for each in (events, usual)
    )
    assert strongest["effect"] == pytest.approx(real - edited, abs=1e-6)
    near_usual = table.filter((pl.col("numeric_value") / pl.col("usual_value") - 1).abs() < 0.005)
    assert set(near_usual["effect"]) == {0}
    page = (tmp_path / "why.html").read_text()
    assert "within 12 hours" in page
    assert re.search(
        r"Since the risk was last low</h2>\s*<p>The risk was last low .*? hours? ago.*?<th scope=\"row\">HR ",
        page,
        re.DOTALL,
    )


def test_the_export_gives_the_same_risks_and_its_card_says_when_to_use_it(ward):
    shared = ward.folder / "shared"
    assert not list(shared.rglob("subjects_seen.npy"))
    ours, theirs = (
        motor_jax.predict(model, ward.folder / "B", ward.folder / "sepsis-B.parquet", horizons="12h")[RISK]
        for model in (ward.model, shared)
    )
    assert ours == theirs
    card = (shared / "README.md").read_text()
    expected = ["Use it at any moment", "every hour", "a death or discharge", "chosen for 0.25 alerts"]
    assert [words for words in expected if words not in card] == []
    assert json.loads((shared / "model.json").read_text())["alerts"] == ward.model.facts["alerts"]


def test_a_forecast_has_a_discharge_competing_only_where_records_end_with_one(ward):
    run = motor_jax.load_run(ward.folder / "run")
    code = next(task for task in run.tasks if task.startswith("HR >"))
    moment = pl.DataFrame({"subject_id": ward.truth["subject_id"][:1], "prediction_time": START + 3 * HOUR})
    assert RISK in motor_jax.forecast(run, ward.folder / "B", moment, code=code, horizons="12h").column_names
    counts = run.manifest["counts"] | {
        "Discharges": {"that end follow-up": 50, "with follow-up after them": 50}
    }
    followed_on = replace(run, manifest=run.manifest | {"counts": counts})
    assert (
        "risk_12h"
        in motor_jax.forecast(followed_on, ward.folder / "B", moment, code=code, horizons="12h").column_names
    )


def test_compare_takes_a_clinical_score_and_chooses_its_threshold_for_the_alerts_that_it_counts(
    ward, tmp_path
):
    settings = {"alerts.per_day": 0.5, "cox.penalties": 2, "cox.l1_ratios": 0, "fit.most_rows": 3_000}
    options = {
        "methods": "cox",
        "scores": "sirs",
        "split": "tuning",
        "horizons": "6h",
        "alerts": True,
        "silence": "2h",
    }
    labels = ward.folder / "sepsis-A.parquet"
    table = motor_jax.compare(
        ward.folder / "A", labels, fits=tmp_path, overrides=settings, bootstraps=0, **options
    )
    rates = pl.DataFrame(table).filter(~pl.col("threshold").is_in([0.05, 0.1, 0.2]), metric="alerts_per_day")
    assert rates["method"].to_list() == ["cox", "sirs"]
    assert 0.45 < rates["value"][0] <= 0.5
