"""Models at another site: MEPS's ICD-9 models in its ICD-10 years, and hospital A's sepsis model at hospital B."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

import motor_jax
from eval.results import intervals, maps, runs
from eval.results.benchmark import PRETRAINED, Scores, mean_over_tasks
from eval.results.study import Study
from motor_jax.io.outputs import new_file
from motor_jax.io.pages.grids import Cell
from motor_jax.labels.file import read_labels
from motor_jax.messages import quietly
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.methods.predict import predict_rows
from motor_jax.methods.recalibrate import corrections_for
from motor_jax.parallel.journal import Work
from motor_jax.predictions.file import read_predictions
from motor_jax.predictions.recalibration import corrected
from motor_jax.predictions.risks import risk_by
from motor_jax.records.maps import read_map
from motor_jax.records.splits import SPLITS_FILE

_FOLDS = 5
_MOVES = {
    "auto, from ICD-9": ("auto", "descriptions"),
    "probe, from ICD-9": ("probe", "descriptions"),
    "ensemble, from ICD-9": ("ensemble", "descriptions"),
    "trees, from ICD-9": ("trees", "descriptions"),
    "probe, from ICD-9 by the GEMs": ("probe", "GEMs"),
    "probe, from ICD-9 with no map": ("probe", None),
}
_MOVED_BASELINES = ("ensemble, from ICD-9", "trees, from ICD-9")
LOCAL_PROBE = "probe, fitted in ICD-10"
LOCAL_BASELINES = ("ensemble, fitted in ICD-10", "trees, fitted in ICD-10")
_LOCAL_STAYS = 1_000
_DRAWS = 200


def write(study: Study) -> None:
    scores = icd10(study)
    others = [intervals.best(scores, among) for among in (_MOVED_BASELINES, LOCAL_BASELINES)]
    rows = {
        name: [
            intervals.cell(found),
            *(Cell("") if name == other else intervals.difference(found - scores[other]) for other in others),
        ]
        for name, found in scores.items()
    }
    study.table("icd10", ["", "Mean C-index", *(f"Minus {other}" for other in others)], rows)
    _recalibration(study)


def icd10(study: Study) -> Scores:
    """Everyone of the ICD-10 years is scored: by the models of ICD-9 with no new labels, and by local ones in folds."""
    benchmark = study.benchmark("meps")
    split = benchmark.split
    data = maps.icd10_data(study)
    labels = {path.stem: path for path in sorted(data.glob("labels/*"))}
    folder = study.folder("icd10")
    made: dict[str, list[Mapping[str, Path]]] = {}
    with runs.alone_in(folder):
        for name, (method, kind) in _MOVES.items():
            code_map = None if kind is None else maps.to_icd9(study, kind)
            for seed in range(benchmark.seeds if method in PRETRAINED else 1):
                fit = split.fit_of(method, seed)
                split.make([fit], list(split.labels().values()))
                models = {task: split.folder(fit, file) / "model" for task, file in split.labels().items()}
                moved = _moved(models, data, labels, code_map, folder / f"{method}-{kind}-{seed}")
                made.setdefault(name, []).append(moved)
        local = _local(data, labels, ["probe"], folder, split.run(), maps.to_icd9(study, "descriptions"))
        local |= _local(data, labels, ["ensemble", "trees"], folder)
        made |= {f"{method}, fitted in ICD-10": [files] for method, files in local.items()}
        return {name: mean_over_tasks(labels, by_seed) for name, by_seed in made.items()}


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
    made = {
        method: {task: fits / methods[0] / task / f"{method}-{_FOLDS}-folds.parquet" for task in labels}
        for method in methods
    }
    if not all(path.exists() for files in made.values() for path in files.values()):
        motor_jax.compare(
            data,
            labels,
            run=run,
            methods=methods,
            folds=_FOLDS,
            fits=fits / methods[0],
            bootstraps=0,
            code_map=code_map,
        )
    return made


def _recalibration(study: Study) -> None:
    """`auto` is corrected on some stays of hospital B, and judged on the others."""
    split = study.split("physionet2019")
    fit = split.fit_of("auto")
    (file,) = split.labels().values()
    split.make([fit], [file])
    at_b = pl.read_parquet(study.out / "physionet2019/whole" / SPLITS_FILE).filter(split="held_out")
    table = (
        pl.read_parquet(split.data / "labels/sepsis*.parquet")
        .join(at_b, "subject_id", "semi")
        .sort("subject_id")
    )
    predictions = study.folder("hospital_b") / "predictions.parquet"
    if not predictions.exists():
        motor_jax.predict(split.folder(fit, file) / "model", split.data, table, predictions)
    keys, predicted = read_predictions(predictions, binary=True)
    rows = read_labels(keys.join(table, keys.columns, maintain_order="left"))
    before, after = [], []
    for draw in range(_DRAWS):
        few, rest = np.split(np.random.default_rng(draw).permutation(len(rows)), [_LOCAL_STAYS])
        with quietly():
            better = corrected(predicted[rest], corrections_for(predicted[few], rows[few]))
        for ratios, risks in [(before, predicted[rest]), (after, better)]:
            ratios.append(rows.observed[rest].mean() / np.mean(risk_by(risks, 0)))
    study.table(
        "recalibration",
        [
            f"Observed / expected in {len(rows) - _LOCAL_STAYS:,} stays",
            "Median (95% of draws)",
            "Draws within 0.8 to 1.25",
        ],
        {"As fitted at A": _spread(before), f"Recalibrated on {_LOCAL_STAYS:,} others": _spread(after)},
    )


def _spread(ratios: list[float]) -> list[Cell]:
    low, median, high = np.quantile(ratios, [0.025, 0.5, 0.975])
    is_near = np.abs(np.log(ratios)) <= np.log(1.25)
    return [Cell(f"{median:.2f}", f"({low:.2f} to {high:.2f})"), Cell(f"{is_near.mean():.0%}")]
