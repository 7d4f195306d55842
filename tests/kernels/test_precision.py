"""A CPU always multiplies at full precision, so these read what a GPU or TPU would be asked to do."""

import re
from pathlib import Path

import jax
import pytest

import motor_jax

STORED = Path(__file__).parents[1] / "stored/0.1.0"


@pytest.mark.parametrize(
    "call",
    [
        lambda: motor_jax.embed(STORED / "run", STORED / "data", STORED / "keys.csv"),
        lambda: motor_jax.predict(STORED / "models/labels_deepsurv", STORED / "data", STORED / "keys.csv"),
        lambda: motor_jax.notes_predict(STORED / "classifier", STORED / "notes.csv"),
    ],
    ids=["embed", "predict", "notes"],
)
def test_every_matmul_of_a_prediction_is_float32_at_the_highest_precision(call, tmp_path):
    jax.clear_caches()
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    try:
        call()
    finally:
        jax.config.update("jax_dump_ir_to", "")
    programs = "".join(path.read_text() for path in tmp_path.glob("*.mlir"))
    products = re.findall(r"stablehlo.dot_general .*", programs)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in own and "f16" not in own for own in products)
