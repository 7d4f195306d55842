"""The whole job on simulated records."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.arguments import public
from motor_jax.config.loading import load_config
from motor_jax.config.schema import Overrides
from motor_jax.corpus.prepare import prepare
from motor_jax.evaluation.pairing import pair
from motor_jax.evaluation.score_table import Resampling
from motor_jax.evaluation.scoring import ScoredTask, score_task
from motor_jax.io import layouts
from motor_jax.io.outputs import PathLike, new_folder
from motor_jax.io.tables import write_table
from motor_jax.labels.file import read_labels
from motor_jax.messages import log, quietly
from motor_jax.methods.fit import fit
from motor_jax.methods.predict import predict
from motor_jax.pretraining.pretrain import pretrain
from motor_jax.records.splits import SPLITS, SPLITS_FILE, read_splits
from motor_jax.report.files import REPORT_PAGE
from motor_jax.report.tasks import publish
from motor_jax.runs.run import Run, load_run
from motor_jax.simulation.simulate import TRUTH_FOLDER, simulate
from motor_jax.simulation.simulator import OUTCOMES
from motor_jax.training.loop import OnStep

_BOOTSTRAPS = 200
_LABELLED_SUBJECTS = 2_000


@public
def demo(
    out: PathLike,
    *,
    subjects: int = 20_000,
    config: PathLike | None = None,
    overrides: Overrides | None = None,
    overwrite: bool = False,
    on_step: OnStep | None = None,
) -> pa.Table:
    """Simulates records, pretrains without the paper's six outcomes, then predicts each from few labels.

    A probe and Cox get the same labels, and are scored on every held-out subject.

    Parameters
    ----------
    out
        The folder to write.
    subjects
        How many to simulate.
    config
        A preset's name, or a YAML file of settings.
    overrides
        Single settings, such as `{"train.steps": 500}`.
    overwrite
        Whether to replace an earlier output.
    on_step
        Called with each line of metrics.jsonl, with the total as `steps` and whether it is the `last`.

    Returns
    -------
    pyarrow.Table
        The rows of metrics.csv.

    Examples
    --------
    >>> motor_jax.demo("demo", config="tiny")
    """
    load_config(config, overrides)  # a mistake should not cost a simulation
    note = (
        f"Simulated data. Both methods had labels for {min(subjects, _LABELLED_SUBJECTS):,} of the "
        f"{subjects:,} subjects. true_hazard is the ceiling."
    )
    with new_folder(out, overwrite, layouts.DEMO) as folder:
        data = folder / "data"
        log.info("[1/4] Simulating records")
        simulate(data, subjects=subjects)
        log.info("\n[2/4] Preparing a corpus, with the six outcomes withheld")
        prepare(data, folder / "corpus", withhold=["ICD10CM/*"], config=config, overrides=overrides)
        log.info("\n[3/4] Pretraining")
        pretrain(folder / "corpus", folder / "run", on_step=on_step)
        log.info("\n[4/4] Fitting a probe and Cox to each outcome")
        run = load_run(folder / "run")
        splits = pl.read_parquet(data / SPLITS_FILE)
        held_out = splits.filter(split="held_out")["subject_id"].sort().to_numpy()
        tasks = [_fit_and_score(data, run, folder / "tasks" / task, held_out) for task in OUTCOMES]
        log.info("")
        (folder / "report").mkdir()
        scores = publish(tasks, folder / "report", _BOOTSTRAPS, note)
    log.info(f"\nReport: {Path(out).resolve() / 'report' / REPORT_PAGE}")
    return scores


def _fit_and_score(data: Path, run: Run, folder: Path, held_out_ids: np.ndarray) -> ScoredTask:
    truth = data / TRUTH_FOLDER / folder.name
    labels = folder / "labels.parquet"
    log.info(folder.name)
    folder.mkdir(parents=True)
    every = read_labels(truth / "labels.parquet")
    held_out = read_splits(data, every.subject_ids) == SPLITS.index("held_out")
    kept = held_out | (every.subject_ids < _LABELLED_SUBJECTS)
    attrition = every.facts["attrition"] | {"labels that the demo does not use": int(np.sum(~kept))}
    write_table(every[kept].table, labels, every.facts | {"attrition": attrition})
    predictions = [folder / "cox.parquet", folder / "probe.parquet"]
    with quietly():
        for path in predictions:
            fit(path.stem, data, labels, folder / path.stem, run=run)
            predict(folder / path.stem, data, labels, path)
    sources = {path.stem: path for path in [*predictions, truth / "true_hazard.parquet"]}
    resampling = Resampling(_BOOTSTRAPS, group_ids=held_out_ids)
    return score_task(pair(read_labels(labels), sources, None), "cox", resampling)
