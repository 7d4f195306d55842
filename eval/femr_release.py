"""A checkpoint of the released MOTOR's shape, with random weights, on the MIMIC-IV demo. Run it on an idle machine.

    python -m eval.femr_release MIMIC_DEMO_OMOP OUT [--femr ENVIRONMENT/bin]

It times the import and the embedding. With `--femr`, an environment that has FEMR 0.1.16, it also times
`femr_compute_representations` beside it on some of the records, and compares the states.
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import polars as pl

import motor_jax
from eval.femr_checkpoint import Sizes, entry, write_checkpoint
from motor_jax.inference.embed import encode, states_at
from motor_jax.kernels.timing import Timed, bare_matmuls, median_seconds
from motor_jax.labels.file import read_labels
from motor_jax.model.encoder import encoder_work
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.records import meds
from motor_jax.runs.run import Run

_BIRTH = "SNOMED/3950001"
_CODES = 300_000  # in the dictionary's ontology
_ANCESTORS = 14
_SUBJECTS_FOR_FEMR = 10  # which is slow on a CPU
_MOTOR = [sys.executable, "-m", "motor_jax"]
_AS_STORED = {"records.midnight_to_end_of_day": False, "records.billing_codes": []}
_EXTRACT_AS_CSV = """
import femr.datasets, sys
print("subject_id,time,code")
database = femr.datasets.PatientDatabase(sys.argv[1])
for subject in database:
    for event in database[subject].events:
        print(subject, event.start.isoformat(), event.code, sep=",")
"""


def release_shaped(folder: Path, codes: list[str]) -> None:
    """Each code has invented ancestors."""
    sizes = Sizes()
    codes = [*codes, *(f"INVENTED/{number}" for number in range(_CODES - len(codes)))]
    drawn = np.random.default_rng(0).integers(len(codes) // 10, sizes.vocab_size, (len(codes), _ANCESTORS))
    all_parents = {
        code: list(dict.fromkeys([code, *(codes[at] for at in row)]))
        for code, row in zip(codes, drawn, strict=True)
    }
    write_checkpoint(folder, sizes, [entry(0, code) for code in codes], all_parents)


def timed(name: str, *command: object, path: Path | None = None) -> None:
    started = time.perf_counter()
    environment = os.environ | ({"PATH": f"{path}{os.pathsep}{os.environ['PATH']}"} if path else {})
    process = subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} has failed.")
    print(f"{name}: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


def through_femr(events: pl.DataFrame, programs: Path, out: Path) -> pl.DataFrame:
    """Makes FEMR's extract, and gives its events back in its own order."""
    (out / "simple").mkdir()
    events.select(patient_id="subject_id", start="time", code="code", value=None).write_csv(
        out / "simple/events.csv", datetime_format="%FT%T"
    )
    extract = [out / name for name in ("simple", "extract", "extracting")]
    subprocess.run([programs / "etl_simple_femr", *extract], check=True, capture_output=True)
    listed = subprocess.check_output([programs / "python", "-c", _EXTRACT_AS_CSV, out / "extract"])
    return pl.read_csv(listed, try_parse_dates=True)


def share_of_matmul_speed(run: Run, data: Path, times: Path) -> None:
    """Of reading, tokenising and encoding. Padding and masked-out attention do not count as work."""
    labels = read_labels(times, need_outcomes=False)
    dataset = run.open_data(data)
    tokens = flops = 0.0
    for rows, timelines, subject in run.timelines_of(dataset, labels):
        packs = run.query_packs(timelines, subject, labels.times[rows])
        for work in (encoder_work(packs[index][1], run.config.model) for index in range(len(packs))):
            tokens += float(work["tokens"])
            flops += float(work["flops"]) / 3  # forward alone
    model = run.config.model
    contenders = {
        "embed": Timed(lambda: states_at(run, dataset, labels), flops),
        "matmuls": bare_matmuls(
            run.config.train.pack_tokens, model.width, model.mlp_width, jnp.float32, flops / 8
        ),
    }
    speeds = {name: contenders[name].flops / seconds for name, seconds in median_seconds(contenders).items()}
    print(
        f"{tokens:,.0f} tokens at {speeds['embed'] / 1e9:.0f} GFLOP/s, "
        f"{speeds['embed'] / speeds['matmuls']:.2f} of matmul speed",
        flush=True,
    )


def effect_of_cutting(run: Run, codes: list[str]) -> None:
    """On a record that is twice as long as the receptive field."""
    length = 2 * (run.network.encoder.receptive_field or 0) + 200
    days = (10_000 + np.arange(length)).astype("datetime64[D]").astype("datetime64[us]")
    events = pl.DataFrame({"subject_id": 1, "time": days, "code": np.resize(codes, length)})
    labels = read_labels(events.select("subject_id", prediction_time="time")[[0, -1]], need_outcomes=False)
    ((_, timelines, subject),) = run.timelines_of(run.open_data(events), labels)
    sized = (
        replace(run, config=run.config.updated({"train.pack_tokens": size})) for size in (64, length + 1)
    )
    cut, whole = (encode(each, timelines, subject, labels.times) for each in sized)
    print(f"A record of {length:,} tokens, cut and whole: states differ by {np.abs(cut - whole).max():.1e}")


def motor_embed(name: str, out: Path, data: Path, times: pl.DataFrame) -> None:
    times.write_parquet(out / "times.parquet")
    settings = [f"--set={setting}={value}" for setting, value in _AS_STORED.items()]
    files = [out / "run", data, out / "times.parquet", out / "ours.parquet"]
    timed(name, *_MOTOR, "embed", *files, *settings, "--overwrite")


def beside_femr(events: pl.DataFrame, times: pl.DataFrame, programs: Path, out: Path) -> None:
    is_taken = pl.col("subject_id").is_in(times["subject_id"].unique().sort()[:_SUBJECTS_FOR_FEMR].implode())
    times = times.filter(is_taken)
    meds.write_events(out / "data", 0, through_femr(events.filter(is_taken), programs, out))
    motor_embed(f"motor embed, {_SUBJECTS_FOR_FEMR} subjects", out, out / "data", times)
    ours = np.array(pl.read_parquet(out / "ours.parquet")["embedding"].to_list())
    times.rename({"subject_id": "patient_id"}).write_csv(out / "times.csv", datetime_format="%FT%T")
    options = {"data_path": "extract", "model_path": "checkpoint", "prediction_times_path": "times.csv"}
    command = [programs / "femr_compute_representations", out / "theirs.pickle"]
    timed(
        "FEMR, the same", *command, *(f"--{key}={out / name}" for key, name in options.items()), path=programs
    )
    theirs = pickle.loads((out / "theirs.pickle").read_bytes())
    order = np.lexsort((theirs["prediction_times"], theirs["patient_ids"]))
    differences = np.abs(theirs["representations"][order, :-1] - ours)
    print(
        f"Its float16 states differ by {differences.mean():.4f} on average, and {differences.max():.3f} at most"
    )


def main(source: Path, out: Path, programs: Path | None) -> None:
    """Commands are timed first, as a child process inherits its parent's peak of memory."""
    data = out / "converted"
    motor_jax.convert_omop(source, data)
    code = pl.col("code")
    events = meds.read_events(data).select("subject_id", "time", code.replace(meds.BIRTH, _BIRTH))
    times = (
        events.filter(code=meds.DISCHARGE)
        .select("subject_id", prediction_time="time")
        .unique()
        .sort(pl.all())
    )
    markers = f"^({meds.DEATH}|{meds.ENTRY}|{meds.EXIT}|{meds.ADMISSION}|{meds.DISCHARGE})$"
    events = events.drop_nulls().filter(~code.str.contains(markers))
    codes = events["code"].unique().sort().to_list()
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        apart.submit(release_shaped, out / "checkpoint", codes).result()
    timed("motor import femr", *_MOTOR, "import", "femr", out / "checkpoint", out / "run")
    if programs:
        beside_femr(events, times, programs, out)
    motor_embed("motor embed", out, data, times)
    run = motor_jax.load_run(out / "run")
    share_of_matmul_speed(run, data, out / "times.parquet")
    effect_of_cutting(run, [name for name in codes if name != _BIRTH])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--femr", type=Path, help="the folder of its programs")
    given = parser.parse_args()
    reuse_freed_memory()
    main(given.source, given.out, given.femr)
