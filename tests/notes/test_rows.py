import polars as pl
import pytest

from motor_jax.io import tables
from motor_jax.io.tables.form import PLAIN
from motor_jax.notes.reading.rows import note_batches


def text_of(*rows):
    source = tables.source_of(pl.DataFrame({"note_id": 1, "text": rows}), "notes")
    return pl.concat(note_batches(source, ["text"], {"text": tables.as_text}, "", PLAIN))["text"].item()


@pytest.mark.parametrize(
    ("rows", "clean"),
    [
        (["Heart normal.\nLungs clear.\\nNo effusion."], "Heart normal.\nLungs clear.\nNo effusion."),
        (["There isn&amp;#39;t an effusion"], "There isn't an effusion"),
        (["Me\u0301nie\u0300re"], "M\u00e9ni\u00e8re"),
        (["." * 243 + " pneumo", "thorax"], "." * 243 + " pneumothorax"),
        (["Findings:", "Edema"], "Findings:\nEdema"),
    ],
)
def test_a_note_is_read_as_it_was_written(rows, clean):
    assert text_of(*rows) == clean
