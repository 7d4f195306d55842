import pytest

from tests.convert import exports


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The small export, converted from plain CSV."""
    folder = tmp_path_factory.mktemp("omop")
    exports.converted(exports.as_csv(folder / "source"), folder / "data")
    return folder / "data"
