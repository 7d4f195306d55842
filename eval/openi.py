"""`motor notes findings` against the MeSH terms that people gave the Indiana chest radiograph reports.

    python -m eval.openi indiana_reports.csv [--half development] [--uncertain keep]

The reports are at openi.nlm.nih.gov (Demner-Fushman et al., JAMIA 2016; CC BY-NC-ND 4.0). A hash of the text splits
them in two, so that identical reports stay together. The phrases were written on the development half.
"""

import argparse
import time
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import motor_jax
from motor_jax.io.pages.grids import Cell, as_markdown
from motor_jax.metrics.bootstrap import estimate
from motor_jax.notes.radiology.findings import PREFIX
from motor_jax.records.meds import read_events

# MeSH has no term of its own for Enlarged Cardiomediastinum or for Pleural Other.
TERMS = {
    "Atelectasis": ["Pulmonary Atelectasis"],
    "Cardiomegaly": ["Cardiomegaly", "Cardiac Shadow/enlarged"],
    "Consolidation": ["Consolidation"],
    "Edema": ["Pulmonary Edema"],
    "Fracture": ["Fractures, Bone"],
    "Lung Lesion": ["Nodule", "Mass"],
    "Lung Opacity": ["Opacity", "Airspace Disease", "Infiltrate"],
    "Pleural Effusion": ["Pleural Effusion", "Hydropneumothorax"],
    "Pneumonia": ["Pneumonia"],
    "Pneumothorax": ["Pneumothorax", "Hydropneumothorax"],
    "Support Devices": [
        "Catheters, Indwelling",
        "Tube, Inserted",
        "Implanted Medical Device",
        "Medical Device",
        "Stents",
    ],
}
CORE = ("Atelectasis", "Cardiomegaly", "Edema", "Fracture", "Pleural Effusion", "Pneumothorax")
HALVES = ("development", "test")


def read_half(source: Path, half: str) -> pl.DataFrame:
    table = pl.read_csv(source, glob=False).fill_null("").filter(pl.col("MeSH") != "No Indexing")
    bodies = table["findings"] + table["impression"]
    table = table.filter(pl.Series([HALVES[zlib.crc32(body.encode()) % 2] == half for body in bodies]))
    return table.select(
        "MeSH",
        subject_id="uid",
        time=pl.datetime(2000, 1, 1),
        text=pl.format(
            "INDICATION: {}\nFINDINGS: {}\nIMPRESSION: {}", "indication", "findings", "impression"
        ),
    )


def true_and_found(reports: pl.DataFrame, uncertain: str) -> tuple[np.ndarray, np.ndarray, float]:
    """Each [reports, findings], and the seconds from file to folder."""
    with TemporaryDirectory() as folder:
        notes = Path(folder, "notes.parquet")
        out = Path(folder, "out")
        reports.write_parquet(notes)
        started = time.perf_counter()
        motor_jax.notes_findings(notes, out, uncertain=uncertain)
        seconds = time.perf_counter() - started
        events = read_events(out)
    true = [reports["MeSH"].str.contains(f"(^|;)({'|'.join(terms)}) ?(/|;|$)") for terms in TERMS.values()]
    found = [
        reports["subject_id"].is_in(events.filter(code=PREFIX + name)["subject_id"].implode())
        for name in TERMS
    ]
    return np.transpose(true), np.transpose(found), seconds


def study(source: Path, half: str, uncertain: str) -> str:
    reports = read_half(source, half)
    true, found, _ = true_and_found(reports, uncertain)
    copies = np.vstack(
        [
            np.ones(len(true)),
            np.random.default_rng(0).multinomial(len(true), np.full(len(true), 1 / len(true)), 1_000),
        ]
    )
    rows = [list(map(Cell, ["Finding", "Reports with it", "Precision", "Recall", "F1"]))]
    for name, columns in [
        *((name, [place]) for place, name in enumerate(TERMS)),
        ("The six core findings (micro)", [list(TERMS).index(name) for name in CORE]),
        ("All (micro)", list(range(len(TERMS)))),
    ]:
        hits, cases, claims = (
            copies @ flags[:, columns].sum(axis=1) for flags in (true & found, true, found)
        )
        value, low, high = estimate(2 * hits / np.maximum(cases + claims, 1))
        shares = (Cell(f"{hits[0] / max(total[0], 1):.2f}") for total in (claims, cases))
        rows.append(
            [Cell(name), Cell(f"{cases[0]:.0f}"), *shares, Cell(f"{value:.3f}", f"({low:.3f}, {high:.3f})")]
        )
    many = pl.concat([reports] * 20)
    speed = len(many) / true_and_found(many, uncertain)[2]
    return f"{as_markdown(rows)}\n{len(reports):,} reports. On twenty copies, {speed:,.0f} reports a second."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("--half", choices=HALVES, default="test")
    parser.add_argument("--uncertain", choices=["drop", "keep"], default="drop")
    print(study(**vars(parser.parse_args())))
