import json
import shutil

import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.corpus.extension import Inheritance
from motor_jax.deployment.review import read_approved
from motor_jax.records.maps import NO_MAP
from motor_jax.training.manager import best_parameters
from tests.builders import export_with_texts, read_meds, rewrite_meds, write_meds


@pytest.fixture(scope="module")
def exported(causal, tmp_path_factory):
    return export_with_texts(causal.run, tmp_path_factory.mktemp("shared") / "run")


def test_an_export_leaves_out_each_text_that_was_not_approved(causal, tmp_path):
    def holds(text):
        files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
        tables = [str(pl.read_parquet(path).rows()) for path in files if path.suffix == ".parquet"]
        return any(text in own for own in [*tables, *(path.read_text("latin-1") for path in files)])

    motor_jax.export(causal.run, tmp_path / "out")
    assert (holds("=never"), holds("often")) == (False, False)
    review = pl.read_csv(tmp_path / "out/texts_to_review.csv")
    assert review.filter(code="OUTCOME")["description"].to_list() == ["The outcome itself"]
    listed = pl.read_csv(tmp_path / "out-texts.csv")
    listed.with_columns(approved=pl.col("text") != "often").write_csv(tmp_path / "answers.csv")
    motor_jax.export(causal.run, tmp_path / "out", approved=tmp_path / "answers.csv", overwrite=True)
    assert (holds("=never"), holds("often")) == (True, False)
    timeline = motor_jax.inspect(causal.data, run=tmp_path / "out", subject=0)["timeline"]
    assert timeline[0]["token"] == "SMOKES"


def test_an_export_forecasts_as_its_run_with_no_optimiser_and_lists_its_texts(causal, exported):
    forecasts = [
        motor_jax.forecast(run, causal.data, causal.labels, code="OUTCOME") for run in (causal.run, exported)
    ]
    assert forecasts[0].equals(forecasts[1])
    assert motor_jax.list_tasks(exported).equals(motor_jax.list_tasks(causal.run))
    assert [path.name for path in (exported / "checkpoints").iterdir()] == ["best"]
    assert pl.read_csv(exported / "texts_to_review.csv")["text"].drop_nulls().to_list() == [
        "'=never",
        "often",
    ]
    card = (exported / "README.md").read_text()
    run = motor_jax.load_run(exported)
    assert f"weights of step {run.step}" in card
    assert f"{pl.DataFrame(motor_jax.list_tasks(run))['tuning_c'].median():.3f}" in card
    assert str(causal.run.parent) not in card + (exported / "run.json").read_text()


def test_pretraining_continues_at_a_site_that_lacks_some_codes(causal, exported, tmp_path):
    events = read_meds(causal.data).filter(pl.col("code") != "NOISE/1", pl.col("subject_id") < 600)
    site = write_meds(tmp_path / "site", events.with_columns(pl.col("subject_id") + 10_000))
    motor_jax.prepare(site, tmp_path / "corpus", start=exported)
    with pytest.raises(MotorError, match="Give that run with --start"):
        motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run")
    before = motor_jax.load_run(exported)
    one_step = {"train.steps": 1, "train.learning_rate": 1e-4}
    with pytest.raises(MotorError, match="no better than that of the event"):  # it expects a third NOISE
        motor_jax.pretrain(tmp_path / "corpus", tmp_path / "one", start=exported, overrides=one_step)
    first = before.parameters_for(Catalogue.load(tmp_path / "corpus"))
    _, stepped = best_parameters(tmp_path / "one", first)
    assert 0 < max(np.abs(stepped[name] - own).max() for name, own in first.items()) < 1e-3

    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run", start=exported)
    (tmp_path / "wider.yaml").write_text("model: {width: 32}")
    motor_jax.pretrain(tmp_path / "corpus", tmp_path / "run", start=exported, config=tmp_path / "wider.yaml")
    after = motor_jax.load_run(tmp_path / "run")
    assert after.tasks == [task for task in before.tasks if task != "NOISE/1"] != before.tasks
    assert json.loads((tmp_path / "run/run.json").read_text())["earlier"][0]["step"] == before.step

    # It still knows the first site's split.
    other = rewrite_meds(causal.data, tmp_path / "other", read_meds(causal.data))
    splits = other / "metadata/subject_splits.parquet"
    pl.read_parquet(splits).with_columns(pl.col("split").reverse()).write_parquet(splits)
    with pytest.raises(MotorError, match="may have seen subjects that are now held out"):
        motor_jax.forecast(after, other, causal.labels, code="OUTCOME")


def test_what_a_continued_run_cannot_change_is_refused(causal, exported, corpus, tmp_path):
    for options, message in [
        ({"withhold": ["OUTCOME"]}, "may already have learnt to predict it"),
        ({"overrides": {"model.width": 32}}, "model.width=16, which cannot change"),
    ]:
        with pytest.raises(MotorError, match=message):
            motor_jax.prepare(causal.data, tmp_path / "corpus", start=exported, **options)
    with pytest.raises(MotorError, match="has other tokens, tasks or pieces"):
        motor_jax.pretrain(corpus, tmp_path / "run", start=exported)


def test_the_first_sites_end_of_follow_up_is_not_inherited(exported, tmp_path):
    manifest = shutil.copytree(exported, tmp_path / "run") / "run.json"
    manifest.write_text(
        manifest.read_text().replace('"follow_up_end_date": null', '"follow_up_end_date": "2030-01-01"')
    )
    assert motor_jax.load_run(tmp_path / "run").config.records.follow_up_end_date.year == 2030
    assert Inheritance.of(tmp_path / "run", NO_MAP).config.records.follow_up_end_date is None


@pytest.mark.parametrize("has_list", [True, False])
def test_a_card_that_was_filled_in_outlasts_further_exports(causal, tmp_path, has_list):
    out = tmp_path / "out"
    for _ in range(2):
        motor_jax.export(causal.run, out, overwrite=True)
    assert not (out / "README.new.md").exists()
    (out / "README.md").write_text("Ours")
    if not has_list:
        (out / ".written.json").unlink()
    for _ in range(2):
        motor_jax.export(causal.run, out, overwrite=True)
    assert (out / "README.md").read_text() == "Ours"
    assert "Model card" in (out / "README.new.md").read_text()


def test_the_approved_list_may_have_its_columns_in_any_order(tmp_path):
    (tmp_path / "texts.csv").write_text("approved,text,code\nyes,often,SMOKES\n,never,SMOKES\n")
    assert set(read_approved(tmp_path / "texts.csv").rows()) == {("SMOKES", "often")}


def test_a_fitted_models_export_holds_no_unapproved_text_and_no_mark_of_its_subjects(causal, tmp_path):
    model = motor_jax.fit("auto", causal.data, causal.labels, run=causal.run)
    shared = tmp_path / "shared"
    motor_jax.export(model, shared)
    assert not list(shared.rglob("subjects_seen.npy"))
    tables = [pl.read_parquet(file).write_json() for file in shared.rglob("*.parquet")]
    texts = [file.read_text() for kind in ("json", "md", "csv") for file in shared.rglob(f"*.{kind}")]
    assert not any("=never" in text for text in [*tables, *texts])
    listed = tmp_path / "shared-texts.csv"
    assert "=never" in listed.read_text()
    pl.read_csv(listed).with_columns(approved=pl.lit("yes")).write_csv(listed)
    motor_jax.export(model, shared, approved=listed, overwrite=True)
    ours, theirs = (
        motor_jax.predict(each, causal.data, causal.labels)["hazards_per_day"] for each in (model, shared)
    )
    assert ours == theirs
