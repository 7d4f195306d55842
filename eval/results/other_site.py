"""MEPS's models in its later years, when ICD-10 had replaced ICD-9."""

from collections.abc import Mapping
from pathlib import Path

import motor_jax
from eval.results import intervals, maps, runs
from eval.results.benchmark import BEST, EACH_BEST, PRETRAINED, Scores, by_task, means_with_best
from eval.results.study import Study
from motor_jax.io.outputs import new_file
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import read_labels
from motor_jax.messages import quietly
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.methods.predict import predict_rows
from motor_jax.parallel.journal import Work
from motor_jax.records.maps import read_map

_FOLDS = 5
_MOVED = ("auto", "probe", "ensemble", "trees")
_UNMAPPED = "probe with no map"


def write(study: Study) -> None:
    moved, local = from_icd9(study), fitted_anew(study)
    rows = {
        f"{method}, {where}": [
            intervals.cell(found),
            *(
                Cell("") if found is best else intervals.difference(found - best)
                for best in (moved[BEST], local[BEST])
            ),
        ]
        for where, scores in [("from ICD-9", moved), ("fitted in ICD-10", local)]
        for method, found in scores.items()
        if method not in (BEST, EACH_BEST)
    }
    study.table(
        "icd10", ["", "Mean C-index", "Minus the best baseline from ICD-9", "Minus the best local one"], rows
    )


def _labels(data: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(data.glob("labels/*"))}


def from_icd9(study: Study) -> Scores:
    """The headline's models score everyone of the ICD-10 years, with no new labels."""
    benchmark = study.benchmark("meps")
    split = benchmark.split
    data, code_map = maps.icd10_data(study), maps.to_icd9(study)
    moves = {method: (method, code_map) for method in _MOVED} | {_UNMAPPED: ("probe", None)}
    made: dict[str, list[dict[str, Path]]] = {name: [] for name in moves}
    with runs.alone_in(folder := study.folder("icd10/moved")):
        for name, (method, through) in moves.items():
            for seed in range(benchmark.seeds if name in PRETRAINED else 1):
                fit = split.fit_of(method, seed)
                split.make([fit], list(split.labels().values()))
                models = {task: split.folder(fit, file) / "model" for task, file in split.labels().items()}
                made[name].append(_moved(models, data, _labels(data), through, folder / f"{name}-{seed}"))
    return means_with_best({name: by_task(_labels(data), by_seed) for name, by_seed in made.items()})


def fitted_anew(study: Study) -> Scores:
    """The same people are scored in folds. The probe's network is still that of ICD-9."""
    data = maps.icd10_data(study)
    with runs.alone_in(folder := study.folder("icd10/local")):
        made = _local(data, _labels(data), ["probe"], folder, study.split("meps").run(), maps.to_icd9(study))
        made |= _local(data, _labels(data), ["ensemble", "trees"], folder)
    return means_with_best({name: by_task(_labels(data), [files]) for name, files in made.items()})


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


def _local(
    data: Path,
    labels: Mapping[str, Path],
    methods: list[str],
    fits: Path,
    run: Path | None = None,
    code_map: Path | None = None,
) -> dict[str, dict[str, Path]]:
    fits /= methods[0]
    made = {
        method: {task: fits / task / f"{method}-{_FOLDS}-folds.parquet" for task in labels}
        for method in methods
    }
    if not all(path.exists() for files in made.values() for path in files.values()):
        motor_jax.compare(
            data, labels, run=run, methods=methods, folds=_FOLDS, fits=fits, bootstraps=0, code_map=code_map
        )
    return made
