"""FEMR's MOTOR on MEPS, pretrained for a given time. Run it in the environment of femr.txt.

    python eval/peers/with_femr.py DATA OUT SECONDS

DATA is from data_prep.meps. OUT gets states.parquet, with the network's state at each prediction time, and
training.json, with each learning rate's tuning loss.

The tokenizer, the tasks, the batches and the network are FEMR's own. Its tutorial's small shape is also ours: two
layers of width 64. Its scripts for MIMIC-IV give the rest: SwiGLU, no biases, ages as features, and AdamW with a weight
decay of 0.1. As for our model, the codes of withheld.yaml are not tasks.

Departures:
- Its learning rate of 0.0001 is for width 768. Three higher ones are tried briefly, and the least tuning loss wins.
- SECONDS counts only the steps of the last run. Ours also counts compiling, and scoring on tuning.
- On a CPU it computes attention between all tokens of a batch, for each head. So batches are short, with two heads.
- Its tasks and their first rates come from 4,000 subjects, as that step is slow. It still has more codes than our 256.
- It needs a birth, which MEPS lacks. Everyone is born on the eve of the survey, so an age is the time in the survey.
"""

import argparse
import fnmatch
import json
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import meds_reader
import numpy as np
import polars as pl
import torch
import yaml
from femr.models import config, processor, tasks, transformer
from femr.models.tokenizer import HierarchicalTokenizer
from femr.ontology import Ontology

RATES = (0.001, 0.003, 0.01)
TRIAL_SHARE = 0.1  # of SECONDS, for each rate
WARMUP_SHARE = 0.05
WIDTH = 64
PIECES = 8
BATCH_TOKENS = 1_024
MOST_TOKENS = MOST_TASKS = 8_192  # more than MEPS has
SUBJECTS_FOR_RATES = 4_000  # FEMR's first estimate of each task's rate is slow
SUBJECTS_FOR_TUNING = 1_000
ATHENA = {
    "CONCEPT": "concept_id concept_name vocabulary_id standard_concept concept_code",
    "CONCEPT_RELATIONSHIP": "concept_id_1 concept_id_2 relationship_id",
    "CONCEPT_ANCESTOR": "ancestor_concept_id descendant_concept_id min_levels_of_separation",
}


def as_database(data: Path, work: Path) -> Path:
    events = pl.read_parquet(data / "data/*.parquet", columns=["subject_id", "time", "code", "numeric_value"])
    births = events.group_by("subject_id").agg(
        pl.col("time").min() - pl.duration(days=1), code=pl.lit("MEDS_BIRTH")
    )
    shutil.copytree(data / "metadata", work / "meds/metadata")
    (work / "meds/data").mkdir()
    events = pl.concat([births, events], how="diagonal").sort("subject_id", "time", maintain_order=True)
    events.write_parquet(work / "meds/data/0.parquet", use_pyarrow=True)
    subprocess.run(
        [Path(sys.executable).with_name("meds_reader_convert"), work / "meds", work / "database"], check=True
    )
    return work / "database"


def without_hierarchy(work: Path) -> Any:
    """Our model has none on MEPS either."""
    for table, columns in ATHENA.items():
        (work / f"{table}.csv").write_text("\t".join(columns.split()) + "\n", "utf-8")
    return Ontology(str(work))


def motor_task(subjects: Any, tokenizer: Any, withheld: list[str]) -> Any:
    every = tasks.MOTORTask.fit_pretraining_task_info(subjects, tokenizer, MOST_TASKS, PIECES, WIDTH)
    kept = [
        task
        for task in every.pretraining_task_info
        if not any(fnmatch.fnmatchcase(task[0], code) for code in withheld)
    ]
    return tasks.MOTORTask(kept, every.time_bins, WIDTH)


class Batches:
    def __init__(self, subjects: Any, tokenizer: Any, task: Any) -> None:
        self.processor = processor.FEMRBatchProcessor(tokenizer, task)
        self.batches = self.processor.convert_dataset(
            subjects, BATCH_TOKENS, min_subjects_per_batch=1, num_proc=4
        )
        self.batches.set_format("pt")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """One pass, in a new order."""
        return iter(
            torch.utils.data.DataLoader(self.batches, shuffle=True, collate_fn=self.processor.collate)
        )


def new_network(tokenizer: Any, task: Any) -> Any:
    body = config.FEMRTransformerConfig(
        vocab_size=tokenizer.vocab_size,
        is_hierarchical=True,
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        n_heads=2,
        n_layers=2,
        use_normed_ages=True,
        use_bias=False,
        hidden_act="swiglu",
    )
    torch.manual_seed(0)
    return transformer.FEMRModel(
        config.FEMRModelConfig.from_transformer_task_configs(body, task.get_task_config())
    )


def pretrain(network: Any, batches: Batches, rate: float, seconds: float) -> int:
    """The rate rises and then falls to 0 in a line, as in the Trainer of transformers. Returns the number of steps."""
    matrices = [parameter for parameter in network.parameters() if parameter.ndim == 2]
    others = [parameter for parameter in network.parameters() if parameter.ndim != 2]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": others, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, rate, betas=(0.9, 0.95))
    started = time.process_time()
    steps = 0
    while True:
        for batch in batches:
            if (share := (time.process_time() - started) / seconds) >= 1:
                return steps
            for group in optimiser.param_groups:
                group["lr"] = rate * min(share / WARMUP_SHARE, (1 - share) / (1 - WARMUP_SHARE))
            loss, _ = network(**batch)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            steps += 1


@torch.no_grad()
def mean_loss(network: Any, batches: Batches) -> float:
    return float(np.mean([network(**batch)[0].item() for batch in batches]))


@torch.no_grad()
def states_at(keys: pl.DataFrame, network: Any, database: Any, tokenizer: Any) -> pl.DataFrame:
    """As FEMR's `compute_features`, which needs a GPU. Each subject has one prediction time."""
    task = tasks.LabeledSubjectTask(keys.to_dicts())
    network.config.task_config = None
    found = [
        network(**batch, return_reprs=True)[1]
        for batch in Batches(database.filter(keys["subject_id"].to_list()), tokenizer, task)
    ]
    subject_ids, seconds, states = (
        torch.cat([part[name] for part in found]).numpy()
        for name in ("subject_ids", "timestamps", "representations")
    )
    rows = keys.join(
        pl.DataFrame({"subject_id": subject_ids, "seconds": seconds, "embedding": states}), "subject_id"
    )
    if len(rows) != len(keys) or (rows["seconds"] > rows["prediction_time"].dt.epoch("s")).any():
        raise ValueError("FEMR did not give one state for each subject, from before the prediction time.")
    return rows.drop("seconds")


def main(data: Path, out: Path, seconds: float) -> None:
    torch.set_num_threads(1)
    random.seed(0)
    work = out / "work"
    shutil.rmtree(work, ignore_errors=True)
    datasets.config.HF_DATASETS_CACHE = work / "batches"
    splits = pl.read_parquet(data / "metadata/subject_splits.parquet").sample(
        fraction=1, shuffle=True, seed=0
    )
    train, tuning = (splits.filter(split=name)["subject_id"].to_list() for name in ("train", "tuning"))
    with meds_reader.SubjectDatabase(str(as_database(data, work))) as database:
        tokenizer = HierarchicalTokenizer.train(database.filter(train), MOST_TOKENS, without_hierarchy(work))
        withheld = yaml.safe_load((data / "withheld.yaml").read_bytes())["codes"]
        task = motor_task(database.filter(train[:SUBJECTS_FOR_RATES]), tokenizer, withheld)
        training, scoring = (
            Batches(database.filter(subjects), tokenizer, task)
            for subjects in (train, tuning[:SUBJECTS_FOR_TUNING])
        )

        def run(rate: float, allowed: float) -> tuple[Any, dict[str, float]]:
            network = new_network(tokenizer, task)
            passes = pretrain(network, training, rate, allowed) / len(training.batches)
            return network, {"rate": rate, "passes": passes, "tuning_loss": mean_loss(network, scoring)}

        trials = [run(rate, TRIAL_SHARE * seconds)[1] for rate in RATES]
        best, last = run(min(trials, key=lambda trial: trial["tuning_loss"])["rate"], seconds)
        keys = pl.read_parquet(data / "labels/admission.parquet", columns=["subject_id", "prediction_time"])
        states_at(keys, best, database, tokenizer).write_parquet(out / "states.parquet")
    facts = {
        "tokens": tokenizer.vocab_size,
        "tasks": len(task.pretraining_task_info),
        "trials": trials,
        "run": last,
    }
    (out / "training.json").write_text(json.dumps(facts, indent=2), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("seconds", type=float)
    options = parser.parse_args()
    main(options.data, options.out, options.seconds)
