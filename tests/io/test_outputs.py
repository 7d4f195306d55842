import errno
import fcntl
import json
import os
import shutil
import stat
from functools import partial
from unittest.mock import Mock

import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.io.layouts import Layout
from motor_jax.io.outputs import as_file_name, new_file, new_folder, read_manifest
from motor_jax.messages import reading
from tests.builders import read_meds


def write_folder(path, text, overwrite=False, fail=False):
    with new_folder(path, overwrite, Layout("marker", "", "parts/.*")) as folder:
        (folder / "marker").write_text(text)
        if fail:
            raise KeyboardInterrupt


def test_an_interrupted_output_leaves_nothing_not_even_its_parents(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path / "a/b/out", "new", fail=True)
    assert not list(tmp_path.iterdir())


def test_an_output_is_replaced_only_on_request_and_only_by_a_whole_one(tmp_path):
    write_folder(tmp_path / "out", "old")
    with pytest.raises(MotorError, match="--overwrite"):
        write_folder(tmp_path / "out", "new")
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path / "out", "new", overwrite=True, fail=True)
    assert (tmp_path / "out/marker").read_text() == "old"
    write_folder(tmp_path / "out", "new", overwrite=True)
    assert (tmp_path / "out/marker").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_overwrite_never_replaces_a_folder_of_something_else(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(MotorError, match="not an earlier output"):
        write_folder(tmp_path, "new", overwrite=True)
    assert (tmp_path / "thesis.tex").exists()


def test_overwrite_never_replaces_an_input(tmp_path):
    (tmp_path / "labels").write_text("x")
    with (
        pytest.raises(MotorError, match="destroy the input"),
        new_file(tmp_path / "labels", True, [tmp_path / "labels"]),
    ):
        pass


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(MotorError, match=r"format version 99.*Upgrade"):
        read_manifest(tmp_path, "run")


@pytest.mark.parametrize("url", ["gs://bucket/run", "s3://bucket/a/b"])
def test_a_url_is_refused_and_no_folder_is_named_after_it(url, corpus, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in [
        lambda: motor_jax.pretrain(corpus, url),
        lambda: motor_jax.pretrain(url, "run"),
        lambda: motor_jax.prepare(data, url),
        lambda: motor_jax.prepare(url, "corpus"),
        lambda: motor_jax.label(data, url, task="stroke"),
        lambda: motor_jax.evaluate(url, url),
    ]:
        with pytest.raises(MotorError, match=f"{url}: is a URL"):
            call()
    assert not list(tmp_path.iterdir())


def test_a_live_jobs_scratch_survives_where_locks_on_folders_are_not_shared(tmp_path, monkeypatch):
    flock = fcntl.flock

    def as_over_nfs(descriptor, operation):
        return None if stat.S_ISDIR(os.fstat(descriptor).st_mode) else flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", as_over_nfs)
    abandoned = tmp_path / ".out.0123abcd.partial"
    abandoned.mkdir()
    with new_file(tmp_path / "out", True) as first:
        assert not abandoned.exists()
        first.write_text("first")
        with new_file(tmp_path / "out", False) as second:
            second.write_text("second")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "first")]


def test_without_locks_an_output_is_written_and_no_other_scratch_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOSYS, "no locks")))
    (tmp_path / ".out.0123abcd.partial").mkdir()
    write_folder(tmp_path / "out", "new")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".out.0123abcd.partial", "out"]


def test_a_users_folder_with_a_familiar_name_is_never_taken_for_an_output(data, labels, models, tmp_path):
    predicted = motor_jax.predict(models["cox"], data, labels)
    own = {"report.html": "mine", "settings.json": "{}", "manuscript.docx": "years of work"}
    for name, text in own.items():
        (tmp_path / name).write_text(text)
    for overwrite in (False, True):
        with pytest.raises(MotorError, match="not an earlier output") as refusal:
            motor_jax.evaluate(labels, predicted, tmp_path, bootstraps=0, overwrite=overwrite)
        assert "--overwrite" not in str(refusal.value)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == own


def test_what_users_put_inside_an_output_outlives_it(tmp_path):
    motor_jax.simulate(tmp_path / "data", subjects=30)
    for name in ("labels/stroke.csv", "run/run.json", "metadata/README.txt"):
        (tmp_path / "data" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "data" / name).write_text("mine")
    (tmp_path / "data/data/7.parquet").write_bytes((tmp_path / "data/data/0.parquet").read_bytes())
    with pytest.raises(MotorError, match=r"7\.parquet: was added or edited"):  # it would join the new events
        motor_jax.simulate(tmp_path / "data", subjects=20, overwrite=True)
    (tmp_path / "data/.written.json").unlink()  # as earlier releases have none
    motor_jax.simulate(tmp_path / "data", subjects=20, overwrite=True)
    assert read_meds(tmp_path / "data")["subject_id"].n_unique() == 20
    for name in ("labels/stroke.csv", "run/run.json", "metadata/README.txt"):
        assert (tmp_path / "data" / name).read_text() == "mine"


def test_no_output_replaces_a_part_of_an_input_or_joins_its_events(data, labels, models, run, tmp_path):
    data, model, run = (shutil.copytree(own, tmp_path / own.name) for own in (data, models["cox"], run))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for call in [
        lambda: motor_jax.predict(model, data, labels, data / "data/0.parquet", overwrite=True),
        lambda: motor_jax.predict(model, data, labels, data / "data/new.parquet"),
        lambda: motor_jax.predict(model, data, labels, model / "vocabulary.parquet", overwrite=True),
        lambda: motor_jax.embed(run, data, labels, run / "tasks.parquet", overwrite=True),
        lambda: motor_jax.label(data, data / "metadata/codes.parquet", task="stroke", overwrite=True),
    ]:
        with pytest.raises(MotorError, match="destroy the input"):
            call()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    "bad", [{"train.step": 5}, {"train.steps": -1}, {"model.width": 2**20, "model.heads": 1}]
)
def test_a_run_is_not_replaced_before_the_new_settings_are_known_to_be_valid(bad, corpus, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(MotorError):
        motor_jax.pretrain(corpus, copy, overrides=bad, overwrite=True)
    assert motor_jax.load_run(copy).step == motor_jax.load_run(run).step


def test_a_full_disk_says_so(tmp_path):
    with pytest.raises(MotorError, match="The disk is full"), new_file(tmp_path / "out", False):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert not list(tmp_path.iterdir())


def test_of_two_jobs_that_write_one_new_file_the_later_fails(tmp_path):
    def write_both():
        with new_file(tmp_path / "out", False) as slow, new_file(tmp_path / "out", False) as fast:
            slow.write_text("slow")
            fast.write_text("fast")

    with pytest.raises(MotorError, match="already exists"):
        write_both()
    assert (tmp_path / "out").read_text() == "fast"


def test_long_names_that_begin_alike_stay_apart():
    assert len({as_file_name("LAB/" * 20 + end) for end in "ab"}) == 2


def test_overwriting_a_report_loses_no_figure_that_was_edited_or_added(data, labels, models, tmp_path):
    predictions = motor_jax.predict(models["cox"], data, labels)
    report = partial(motor_jax.evaluate, labels, predictions, tmp_path / "out", bootstraps=2, overwrite=True)
    report()
    edited = min((tmp_path / "out/figures").glob("*.svg"))
    added = edited.with_name("1-mine.svg")
    for figure in (edited, added):
        figure.write_text("mine")
    with pytest.raises(MotorError, match=f"{edited.name}: was added or edited"):
        report()
    assert edited.read_text() == "mine"
    edited.unlink()
    report()
    assert added.read_text() == "mine"


def test_overwriting_labels_keeps_the_users_own_parquet(data, tmp_path):
    label = partial(motor_jax.label, data, tmp_path / "each", each="ICD10CM/???", overwrite=True)
    many = pl.DataFrame(label(min_events=5))
    (tmp_path / "each/mine.parquet").write_text("mine")
    few = len(label(min_events=many["cases_in_train"].max()))
    assert few < len(many)
    assert len(list((tmp_path / "each").glob("*.parquet"))) == few + 1
    assert (tmp_path / "each/mine.parquet").read_text() == "mine"


def test_a_model_that_has_lost_its_subjects_is_refused(models, tmp_path):
    model = shutil.copytree(models["cox"], tmp_path / "model")
    (model / "subjects_seen.npy").unlink()
    with pytest.raises(MotorError, match=r"lacks subjects_seen\.npy"):
        motor_jax.load_model(model)


def test_splits_that_were_edited_are_not_lost_to_a_new_conversion(tmp_path):
    convert = partial(motor_jax.convert_table, pl.DataFrame({"subject_id": [1], "code": ["K"]}), tmp_path)
    convert()
    pl.DataFrame({"subject_id": [1], "split": ["mine"]}).write_parquet(
        tmp_path / "metadata/subject_splits.parquet"
    )
    with pytest.raises(MotorError, match=r"subject_splits\.parquet: was added or edited"):
        convert(overwrite=True)


def test_an_output_inside_another_keeps_its_list(tmp_path):
    write_folder(tmp_path / "out", "old")
    write_folder(tmp_path / "out/inner", "inner")
    write_folder(tmp_path / "out", "new", overwrite=True)
    assert (tmp_path / "out/inner/.written.json").exists()


def test_findings_do_not_replace_converted_records_nor_the_reverse(tmp_path):
    (tmp_path / "reports.csv").write_text("subject_id,time,text\n1,2020-01-01,Large pneumothorax.\n")
    convert = partial(motor_jax.convert_table, tmp_path / "reports.csv", code="text", overwrite=True)
    findings = partial(motor_jax.notes_findings, tmp_path / "reports.csv", overwrite=True)
    for name, first, second in [("a", convert, findings), ("b", findings, convert)]:
        first(tmp_path / name)
        first(tmp_path / name)
        with pytest.raises(MotorError, match="not an earlier output of this command"):
            second(tmp_path / name)


def test_compare_replaces_its_own_predictions_but_not_the_users(data, labels, tmp_path):
    compare = partial(motor_jax.compare, data, labels, methods="age_sex", fits=tmp_path, bootstraps=0)
    compare()
    compare()
    (tmp_path / "heart_attack/age_sex.parquet").write_text("mine")
    with pytest.raises(MotorError, match="already exists"):
        compare()
    assert (tmp_path / "heart_attack/age_sex.parquet").read_text() == "mine"


def test_a_full_disk_is_blamed_on_the_fullest_folder_and_never_on_an_input(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: Mock(free=0 if folder.name == "full" else 10**9))
    with (
        pytest.raises(MotorError, match=r"Make room in \S*/full,"),
        new_file(tmp_path / "full/out", False),
        new_file(tmp_path / "empty/out", False),
        reading(tmp_path / "input", ""),
    ):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
