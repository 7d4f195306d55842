"""The commands of docs/tutorial.md, on made-up files of the same form."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.folder import Corpus
from motor_jax.io.pages import figures
from tests.builders import run_here

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
FOR_PRINT = dict(figures.FOR_PRINT)  # as it is before any test
QUICKER = ["--config", "tiny", "--folds", "2", "--bootstraps", "20"]


def write_raw_files(folder, people=600):
    rng = np.random.default_rng(0)
    ids = np.arange(1, people + 1)
    has_htn = rng.random(people) < 0.4
    futime = rng.integers(500, 4_000, people)
    onset = np.ceil(rng.exponential(np.where(has_htn, 1_500, 12_000))) - 2_000 * (ids % 20 == 0)
    subjects = {
        "age": rng.integers(15, 80, people),
        "male": ids % 2,
        "bmi": 30,
        "futime": futime,
        "status": ids % 3 // 2,
    }
    pl.DataFrame({"id": ids, **subjects}).write_csv(folder / "nafld1.csv")
    tests = pl.DataFrame({"id": np.tile(ids[30:], 3)}).with_columns(
        days=rng.integers(-900, 500, 3 * people - 90),
        test=pl.lit("hdl"),
        value=rng.normal(50, 9, 3 * people - 90),
    )
    tests.write_csv(folder / "nafld2.csv.gz", compression="gzip")
    events = [
        ("nafld", ids % 10 > 0, 0 * ids),
        ("htn", has_htn, 0 * ids - 50),
        ("diabetes", onset < futime, onset),
    ]
    pl.concat(
        pl.DataFrame({"id": ids[has], "days": days[has].astype(int), "event": name})
        for name, has, days in events
    ).write_csv(folder / "nafld3.csv")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    write_raw_files(folder)
    page = PAGE.read_text()
    (folder / "diabetes.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(figures, "FOR_PRINT", FOR_PRINT)
        for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
            if not block.startswith("motor"):
                subprocess.run(["sh", "-c", block], check=True)
                continue
            for line in block.replace("\\\n", " ").splitlines():
                words = shlex.split(line, comments=True)[1:]
                with pytest.raises(SystemExit) as ended:
                    run_here(*words, *QUICKER * (words[0] == "compare"))
                assert not ended.value.code
    return folder


def test_every_label_is_scored_once_by_each_method_at_the_horizon(study):
    labels = pl.read_parquet(study / "diabetes.parquet")
    scores = pl.read_csv(study / "report/metrics.csv").filter(metric="auc_at_horizon")
    whole = scores.filter(subgroup="all")
    assert whole["method"].to_list() == ["auto", "trees", "cox", "age_sex", "risk_factors"]
    assert whole.select("rows", "events", "horizon_days").unique().rows() == [
        (len(labels), labels["observed"].sum(), 1_826)
    ]
    auc = dict(whole.select("method", "value").rows())
    assert min(auc["auto"], auc["cox"], auc["risk_factors"]) > 0.65 > auc["age_sex"]
    folds = scores.filter(pl.col("subgroup").str.starts_with("fold="), method="auto")
    assert folds["rows"].sum() == len(labels)
    assert folds["events"].max() - folds["events"].min() <= 1


def test_the_report_is_a_results_section(study):
    page = (study / "report/report.html").read_text()
    expected = [
        "The first diabetes",
        "aged 18 or more",
        "hdl, missing",
        "What cox leans on most",
        "htn, count",
        "TRIPOD+AI",
    ]
    assert [words for words in expected if words not in page] == []
    drawn = {path.name.split("-")[-1] for path in (study / "report/figures").iterdir()}
    names = ("flow", "decisions", "smooth_calibration", "incidence")
    assert {f"{name}.{kind}" for name in names for kind in ("svg", "pdf", "png")} <= drawn


def test_a_folds_run_has_seen_none_of_that_fold_and_is_refused_for_the_others(study):
    pooled = pl.read_parquet(study / "report-fits/diabetes/auto-2-folds.parquet")
    labels = pl.read_parquet(study / "diabetes.parquet")
    run = study / "report-fits/fold-1/pretraining/run"
    options = {"fits": study / "more", "run": run, "methods": "probe", "folds": 2, "bootstraps": 0}
    unseen = labels.join(pooled.filter(fold=1), "subject_id", "semi")
    assert motor_jax.compare(study / "DATA", unseen, **options)["rows"][0].as_py() == len(unseen)
    with pytest.raises(MotorError, match="has seen what happened to people whom a fold would score"):
        motor_jax.compare(study / "DATA", labels, **options)


def test_a_corpus_can_leave_a_cohort_out(study):
    cohort = pl.read_parquet(study / "diabetes.parquet").head(200)
    for name, options in [("all", {}), ("others", {"leave_out": cohort})]:
        motor_jax.prepare(study / "DATA", study / name, config="tiny", **options)
    splits = pl.read_parquet(study / "DATA/metadata/subject_splits.parquet").join(cohort, "subject_id")
    sizes = [len(Corpus.open(study / name).train) for name in ("all", "others")]
    assert sizes[0] - sizes[1] == len(splits.filter(split="train"))
