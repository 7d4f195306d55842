"""The whole job on simulated records."""

from pathlib import Path

import pyarrow as pa

from motor_jax.config import Overrides, load_config
from motor_jax.corpus.prepare import prepare
from motor_jax.evaluation.evaluate import evaluate
from motor_jax.evaluation.report import REPORT_PAGE
from motor_jax.messages import log
from motor_jax.methods.fit import fit, predict
from motor_jax.outputs import PathLike, new_folder
from motor_jax.pretrained.pretrain import pretrain
from motor_jax.training.loop import OnStep
from motor_jax.workflows.simulate import TRUTH_FOLDER, simulate

_TASK, _CODES = "heart_attack", "ICD10CM/I21*"


def demo(
    out: PathLike,
    *,
    subjects: int = 20_000,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
    on_step: OnStep | None = None,
) -> pa.Table:
    """Simulates records, pretrains without heart attacks, then predicts them with a probe and with Cox."""
    load_config(config, overrides)  # a mistake should not cost a simulation
    with new_folder(out, overwrite, f"data/{TRUTH_FOLDER}") as folder:
        data, corpus, run = folder / "data", folder / "corpus", folder / "run"
        truth = data / TRUTH_FOLDER / _TASK
        labels = truth / "labels.parquet"
        log.info("[1/6] Simulating records")
        simulate(data, subjects=subjects)
        log.info(f"\n[2/6] Preparing a corpus, with {_CODES} withheld")
        prepare(data, corpus, withhold=[_CODES], config=config, overrides=overrides)
        log.info("\n[3/6] Pretraining")
        pretrain(corpus, run, on_step=on_step)
        for number, method in [(4, "probe"), (5, "cox")]:
            log.info(f"\n[{number}/6] Fitting {method} for {_TASK}")
            fit(method, data, labels, folder / method, run=run)
            predict(folder / method, data, labels, folder / f"{method}.parquet")
        log.info(
            "\n[6/6] Evaluating on held-out subjects. The data is simulated, and true_hazard is its ceiling"
        )
        predictions = [folder / "cox.parquet", folder / "probe.parquet", truth / "true_hazard.parquet"]
        scores = evaluate(labels, predictions, folder / "report")
    log.info(f"\nReport: {Path(out).resolve() / 'report' / REPORT_PAGE}")
    return scores
