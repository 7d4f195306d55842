import json

import pytest

from motor_jax import MotorError
from motor_jax.outputs import new_file, new_folder, read_manifest


def write_folder(path, text, overwrite=False, fail=False):
    with new_folder(path, overwrite, "marker") as folder:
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
