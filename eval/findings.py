"""The paper's 13 tasks on radiology findings (Appendix J.4), from reports to a table.

    python -m eval.findings DATA OUT [--notes NOTES]

Without NOTES, DATA must come from `motor simulate`, and reports are made up for its clinic visits. In those, each
finding grows likelier with the subject's earlier diagnoses in one organ system. Run it again to resume.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import motor_jax
from motor_jax.cli.process import keep_compiled_programs
from motor_jax.cli.progress import show_messages
from motor_jax.io.outputs import new_file
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.records import meds
from motor_jax.studies.paper.experiment import Experiment
from motor_jax.studies.paper.methods import every_method

# Each finding's organ system, and words for it.
FINDINGS = {
    "Atelectasis": ("LUNG", "basilar atelectasis"),
    "Cardiomegaly": ("HEART", "enlargement of the cardiac silhouette"),
    "Consolidation": ("LUNG", "focal consolidation"),
    "Edema": ("KIDNEY", "pulmonary edema"),
    "Enlarged Cardiomediastinum": ("VESSELS", "mediastinal widening"),
    "Fracture": ("METABOLISM", "rib fracture"),
    "Lung Lesion": ("LUNG", "pulmonary nodule"),
    "Lung Opacity": ("LUNG", "airspace opacity"),
    "Pleural Effusion": ("HEART", "pleural effusion"),
    "Pleural Other": ("IMMUNITY", "pleural thickening"),
    "Pneumonia": ("IMMUNITY", "lobar pneumonia"),
    "Pneumothorax": ("LUNG", "apical pneumothorax"),
    "Support Devices": ("KIDNEY", "central venous catheter"),
}
TASKS = [f"finding_{name.lower().replace(' ', '_')}" for name in FINDINGS]
_PRESENT = ["There is {}. ", "New {} is seen. ", "No change in the {}. "]
_ABSENT = ["No {}. ", "The {} has resolved. ", "Possible {}. ", "Watch for {}. ", *[""] * 20]
_SHARE_IMAGED = 0.3
_CHANCE = 0.03


def simulated_reports(events: pl.DataFrame, seed: int = 0) -> pl.DataFrame:
    """With a column for each finding, that says whether it is there."""
    rng = np.random.default_rng(seed)
    code = pl.col("code")
    so_far = {
        name: code.str.starts_with(f"DX/{diagnosis}").cum_sum().over("subject_id")
        for name, (diagnosis, _) in FINDINGS.items()
    }
    visits = events.with_columns(**so_far).filter(code == "VISIT/CLINIC")
    visits = visits.filter(rng.random(len(visits)) < _SHARE_IMAGED)
    truth = {}
    parts = [pl.lit("INDICATION: Cough. Pneumonia or effusion.\nFINDINGS: ")]
    for name, (_, words) in FINDINGS.items():
        truth[name] = rng.random(len(visits)) < _CHANCE * (1 + visits[name].to_numpy())
        present, absent = (
            rng.choice([form.format(words) for form in forms], len(visits)) for forms in (_PRESENT, _ABSENT)
        )
        parts.append(pl.lit(pl.Series(np.where(truth[name], present, absent))))
    return visits.select("subject_id", "time", text=pl.concat_str(parts), **truth)


def study(
    data: Path, out: Path, notes: Path | None, config: str, baselines: list[str], bootstraps: int
) -> str:
    if not (out / "data").exists():
        if notes is None:
            with new_file(notes := out / "reports.parquet", True) as scratch:
                simulated_reports(meds.read_events(data)).write_parquet(scratch)
        motor_jax.notes_findings(notes, out / "data", add_to=data)
    lab = Experiment(out / "data", out, TASKS, config, methods=baselines, bootstraps=bootstraps)
    every_method(lab).write(lab.results, "findings", "Radiology findings (J.4)")
    return (lab.results / "findings.md").read_text("utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--notes", type=Path)
    parser.add_argument("--config", default="small")
    parser.add_argument("--baselines", nargs="+", default=["cox", "rsf"])
    parser.add_argument("--bootstraps", type=int, default=1_000)
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    print(study(**vars(parser.parse_args())))
