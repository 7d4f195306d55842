"""MEPS's models in its later years, when ICD-10 had replaced ICD-9."""

from collections.abc import Mapping
from pathlib import Path

import motor_jax
from data_prep import meps_icd10
from eval.results import runs
from eval.results.benchmark import PRETRAINED, Scores, by_task, means_with_best
from eval.results.headline import rows_of
from eval.results.study import Study
from motor_jax.io.outputs import new_file
from motor_jax.labels.file import read_labels
from motor_jax.messages import quietly
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.methods.predict import predict_rows
from motor_jax.parallel.journal import Work
from motor_jax.records.maps import read_map

_MOVED = ("auto", "probe", "ensemble", "trees")
_UNMAPPED = "probe with no map"


def write(study: Study) -> None:
    study.table(
        "icd10", ["MEPS in ICD-10", "Mean C-index"], rows_of({"": from_icd9(study)}, [*_MOVED, _UNMAPPED])
    )


def from_icd9(study: Study) -> Scores:
    """The headline's models score everyone of the ICD-10 years, with no new labels."""
    benchmark = study.benchmark("meps")
    split = benchmark.split
    data, code_map = _data_and_map(study)
    labels = {path.stem: path for path in sorted(data.glob("labels/*"))}
    moves = {method: (method, code_map) for method in _MOVED} | {_UNMAPPED: ("probe", None)}
    made: dict[str, list[dict[str, Path]]] = {name: [] for name in moves}
    with runs.alone_in(folder := study.folder("icd10/moved")):
        for name, (method, through) in moves.items():
            for seed in range(benchmark.seeds if name in PRETRAINED else 1):
                fit = split.fit_of(method, seed)
                split.make([fit], list(split.labels().values()))
                models = {task: split.folder(fit, file) / "model" for task, file in split.labels().items()}
                made[name].append(_moved(models, data, labels, through, folder / f"{name}-{seed}"))
    return means_with_best({name: by_task(labels, by_seed) for name, by_seed in made.items()})


def _data_and_map(study: Study) -> tuple[Path, Path]:
    """The map is what `map` proposes by default, with no review. Every seed has the same vocabulary."""
    with runs.alone_in(folder := study.folder("icd10")):
        if not (data := folder / "data").exists():
            meps_icd10.convert(study.sources / "meps", data)
        if not (code_map := folder / "map.csv").exists():
            motor_jax.map(study.split("meps").run(), data, code_map)
    return data, code_map


def _moved(
    models: Mapping[str, Path], data: Path, labels: Mapping[str, Path], code_map: Path | None, folder: Path
) -> dict[str, Path]:
    """What `predict --split all --map` gives, with the network's states shared among the tasks."""
    paths = {task: folder / f"{task}.parquet" for task in labels}
    first: Model | None = None
    for task, path in paths.items():
        if not path.exists():
            model = as_model(models[task], code_map=read_map(code_map))
            if first is None:
                first, features = model, Features(model.open_data(data, Work()))
            if model.outcome[0].method == first.outcome[0].method == "probe":
                model = model.with_readers([first.readers[0], *model.readers[1:]])
            with quietly(), new_file(path, False) as scratch:
                predict_rows(model, features, read_labels(labels[task]), "all", (), scratch)
    return paths
