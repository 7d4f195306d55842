"""Made-up stays in the form of PhysioNet 2019's files, in which the cause of each sepsis is known."""

import io
import tarfile

import numpy as np
import polars as pl

# Each one's mean and spread, and the share of hours in which it is measured.
VARIABLES = {
    "HR": (82, 9, 1),
    "O2Sat": (96, 1.5, 1),
    "Temp": (37, 0.4, 0.5),
    "MAP": (80, 9, 1),
    "Resp": (17, 2.5, 1),
    "PaCO2": (40, 4, 0.1),
    "Calcium": (8.6, 0.5, 0.15),
    "WBC": (8, 1.8, 0.15),
    "Platelets": (220, 50, 0.1),
}
CAUSES = {"HR": 1, "Temp": 1, "MAP": -1}  # with the way that each moves
HARMLESS = ["O2Sat", "Resp"]  # these move just as far, in any stay


def stays(count, seed, first_id=1):
    """Their rows, with `id` and `hour`, and each one's `cause` and hour of `onset` if it has one."""
    rng = np.random.default_rng(seed)
    tables, truths = [], []
    for number in range(first_id, first_id + count):
        hours = int(8 + rng.exponential(16))
        ill_from = int(rng.integers(3, hours)) if rng.random() < 0.3 else None
        cause = onset = None
        if ill_from is not None:
            cause, onset = rng.choice(list(CAUSES)), ill_from + int(rng.integers(6, 12))
            hours = onset + 2
        hour = np.arange(1, hours + 1)
        moves = {name: hour >= rng.integers(1, 2 * hours) for name in HARMLESS}
        if cause is not None:
            moves[cause] = CAUSES[cause] * (hour >= ill_from)
        columns = {}
        for name, (mean, spread, share) in VARIABLES.items():
            score = 0.7 * rng.normal() + 0.7 * rng.normal(size=hours) + 3.5 * moves.get(name, 0)
            columns[name] = np.where(rng.random(hours) < share, np.round(mean + spread * score, 1), np.nan)
        unit = int(rng.integers(2))
        of_stay = {"Age": int(rng.integers(20, 90)), "Gender": number % 2, "Unit1": unit, "Unit2": 1 - unit}
        label = (hour >= (onset or np.inf) - 6).astype(int)
        table = pl.DataFrame(columns | of_stay | {"HospAdmTime": -rng.integers(99), "ICULOS": hour})
        tables.append(table.with_columns(SepsisLabel=label, id=pl.lit(f"p{number:06}"), hour=hour))
        truths.append((f"p{number:06}", cause and str(cause), onset, hours))
    schema = {"id": pl.String, "cause": pl.String, "onset": pl.Int64, "hours": pl.Int64}
    return pl.concat(tables), pl.DataFrame(truths, schema, orient="row")


def write_archive(path, rows):
    with tarfile.open(path, "w:gz") as archive:
        for stay in rows.partition_by("id"):
            text = stay.drop("id", "hour").write_csv(separator="|").encode()
            member = tarfile.TarInfo(f"training/{stay['id'][0]}.psv")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
