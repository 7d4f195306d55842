import pytest

import motor_jax
from tests.builders import read_meds
from tests.convert import exports


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The small export, converted from plain CSV."""
    folder = tmp_path_factory.mktemp("omop")
    exports.converted(exports.as_csv(folder / "source"), folder / "data")
    return folder / "data"


@pytest.fixture
def convert(tmp_path):
    """From CSV texts whose rows are parted by spaces, and whose subjects are in `id`."""

    def events(*texts, **options):
        files = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text.replace(" ", "\n"))
        motor_jax.convert_table(files, tmp_path / "data", overwrite=True, **{"subject": "id"} | options)
        return read_meds(tmp_path / "data")

    return events
