"""From simulated reports, through a classifier of notes, to MOTOR's table on the paper's 13 text tasks.

    python -m eval.text_tasks OUT [--subjects 6000]

It shows that the path works, and says nothing of real reports. A finding's chance in a report grows with the number of
the subject's earlier diagnoses in one organ, and a report words it from a template.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import motor_jax
from motor_jax.cli.progress import show_messages
from motor_jax.notes.radiology.findings import PREFIX
from motor_jax.records.meds import read_events

ORGANS = {
    "Atelectasis": "LUNG",
    "Cardiomegaly": "HEART",
    "Consolidation": "IMMUNITY",
    "Edema": "KIDNEY",
    "Enlarged Cardiomediastinum": "VESSELS",
    "Fracture": "METABOLISM",
    "Lung Lesion": "LUNG",
    "Lung Opacity": "IMMUNITY",
    "Pleural Effusion": "LIVER",
    "Pleural Other": "LUNG",
    "Pneumonia": "IMMUNITY",
    "Pneumothorax": "LUNG",
    "Support Devices": "GUT",
}
AFFIRMED = ("There is {}.", "Stable {}.", "New {}.")
DENIED = ("No {}.", "Without {}.")
IMAGED_SHARE = 0.5  # of clinic visits
CHANCE_PER_DIAGNOSIS = 0.004
DENIED_SHARE = 0.02
LABELLED_REPORTS = 8_000


def simulated_reports(data: Path) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    events = read_events(data).drop_nulls("time").sort("subject_id", "time", "code")
    counted = events.with_columns(
        pl.col("code").str.starts_with(f"DX/{organ}").cum_sum().over("subject_id").alias(finding)
        for finding, organ in ORGANS.items()
    )
    visits = counted.filter(code="VISIT/CLINIC").sample(fraction=IMAGED_SHARE, seed=0)
    counts = visits.select(*ORGANS).to_numpy()
    has = rng.random(counts.shape) < CHANCE_PER_DIAGNOSIS * (1 + counts)
    mentions = has | (rng.random(counts.shape) < DENIED_SHARE)
    names = np.array(list(ORGANS))
    texts = [
        " ".join(
            [f"Chest, study {number}."]
            + [
                rng.choice(AFFIRMED if present[at] else DENIED).format(names[at].lower())
                for at in np.flatnonzero(said)
            ]
        )
        for number, (present, said) in enumerate(zip(has, mentions, strict=True))
    ]
    return visits.select(
        "subject_id",
        "time",
        text=pl.Series(texts),
        labels=pl.Series([";".join(names[present]) for present in has]),
    )


def main(out: Path, subjects: int) -> None:
    out.mkdir(parents=True)
    data = out / "data"
    motor_jax.simulate(data, subjects=subjects)
    reports = simulated_reports(data)
    reports.drop("labels").write_parquet(out / "reports.parquet")
    motor_jax.notes_label(reports.sample(LABELLED_REPORTS, seed=0), out / "labelled.parquet", data=data)
    motor_jax.notes_fit(out / "labelled.parquet", out / "classifier", overrides={"notes_fit.method": "words"})
    held_out = motor_jax.notes_predict(out / "classifier", out / "labelled.parquet")
    motor_jax.notes_evaluate(out / "labelled.parquet", {"words": held_out}, bootstraps=0)
    with_findings = out / "with_findings"
    motor_jax.notes_predict(
        out / "classifier", out / "reports.parquet", add_to=data, out=with_findings, prefix=PREFIX
    )

    tasks = {finding: f"finding_{finding.lower().replace(' ', '_')}" for finding in ORGANS}
    labels = {finding: motor_jax.label(with_findings, task=task) for finding, task in tasks.items()}
    motor_jax.prepare(with_findings, out / "corpus", withhold_tasks=list(tasks.values()))
    motor_jax.pretrain(out / "corpus", out / "run", overrides={"train.steps": 300})
    motor_jax.compare(
        with_findings,
        labels,
        out / "report",
        run=out / "run",
        methods=["probe", "age_sex", "trees"],
        bootstraps=200,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--subjects", type=int, default=6_000)
    show_messages()
    main(**vars(parser.parse_args()))
