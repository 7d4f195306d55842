"""Maps and recalibration on real records: three moves from one source to another.

    python -m eval.other_site SOURCES OUT [meps] [descriptions] [mimic] [physionet2019]

SOURCES and OUT are those of `eval.real --final`, whose runs and models this uses. SOURCES also has the two MIMIC-IV
demos, and us_code_tables/us_code_tables.tar.gz with the General Equivalence Mappings (GEMs). Run it again to resume.
"""

import argparse
import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

import motor_jax
from data_prep import meps_icd10
from eval.real import Benchmark, Split
from motor_jax.cli.process import keep_compiled_programs
from motor_jax.cli.progress import show_messages
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.io.outputs import new_file
from motor_jax.io.pages.grids import Cell, Grid, as_markdown
from motor_jax.io.tables.form import PLAIN
from motor_jax.labels.file import read_labels
from motor_jax.mapping.crosswalk import by_crosswalk, read_crosswalk
from motor_jax.mapping.descriptions import DEFAULT_ENCODER, WORDS, by_description
from motor_jax.mapping.known import Known
from motor_jax.mapping.spelling import icd_readings, plain_spelling
from motor_jax.messages import quietly
from motor_jax.methods.features.reader import Features
from motor_jax.methods.fitted import Model
from motor_jax.methods.folder import as_model
from motor_jax.methods.predict import predict_rows
from motor_jax.methods.recalibrate import corrections_for
from motor_jax.parallel.journal import Work
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.predictions.file import PROBABILITY, read_predictions
from motor_jax.predictions.recalibration import corrected
from motor_jax.predictions.risks import risk_by
from motor_jax.records import meds
from motor_jax.records.maps import read_map
from motor_jax.studies.paper.results import grid
from motor_jax.studies.paper.scores import cell, difference, resampled

BOOTSTRAPS = 500
BILLED = "32821"
LOCAL_STAYS = 1_000
DRAWS = 200


@dataclass(frozen=True)
class Moves:
    sources: Path
    out: Path

    @cached_property
    def folder(self) -> Path:
        (self.out / "other_site").mkdir(parents=True, exist_ok=True)
        return self.out / "other_site"

    def split(self, name: str) -> Split:
        return Benchmark(name, self.sources, self.out / name, {}, BOOTSTRAPS, is_final=True).splits[0]

    def models(self, name: str, method: str) -> dict[str, Path]:
        split = self.split(name)
        labels = split.labels(100, 0)
        files = split.predictions(method, list(labels.values()))
        return {task: file.with_suffix("") for task, file in zip(labels, files, strict=True)}

    @cached_property
    def gems(self) -> Path:
        with tarfile.open(self.sources / "us_code_tables/us_code_tables.tar.gz") as archive:
            archive.extract("./icd10cmtoicd9gem.csv", self.folder, filter="data")
        return self.folder / "icd10cmtoicd9gem.csv"

    @cached_property
    def icd10(self) -> Path:
        if not (data := self.folder / "meps_icd10").exists():
            meps_icd10.convert(self.sources / "meps", data)
        return data

    def meps(self) -> Grid:
        labels = {path.stem: path for path in sorted(self.icd10.glob("labels/*"))}
        fits = self.folder / "fits"
        local = {task: fits / task / "trees-5-folds.parquet" for task in labels}
        if not all(map(Path.exists, local.values())):
            motor_jax.compare(
                self.icd10, list(labels.values()), methods=["trees"], folds=5, fits=fits, bootstraps=0
            )
        maps: dict[str, dict | None] = {
            "no map": None,
            "words": {"encoder": WORDS},
            "descriptions": {},
            "GEMs": {"crosswalks": self.gems, "encoder": WORDS},
        }
        scores = {"trees, fitted in the ICD-10 years": resampled(labels, local, BOOTSTRAPS)}
        rows = {}
        for method, kinds in [("probe", list(maps)), ("auto", ["descriptions", "GEMs"])]:
            for kind in kinds:
                path = None if maps[kind] is None else self.folder / f"map-{kind}.csv"
                if path is not None and not path.exists():
                    motor_jax.map(self.split("meps").run({}), self.icd10, path, **maps[kind] or {})
                made = self._moved(self.models("meps", method), labels, path, f"{method}-{kind}")
                scores[f"{method}, {kind}"] = resampled(labels, made, BOOTSTRAPS)
        trees = next(iter(scores.values()))
        for name, score in scores.items():
            with_gems = scores.get(f"{name.partition(',')[0]}, GEMs", score)
            others = [
                Cell("") if score is other else difference((score - other).mean)
                for other in (trees, with_gems)
            ]
            rows[name] = [cell(score.mean), *others]
        return grid(
            ["MEPS in ICD-10", "Mean C-index", "Minus those trees", "Minus the same with the GEMs"], rows
        )

    def _moved(
        self, models: dict[str, Path], labels: dict[str, Path], code_map: Path | None, name: str
    ) -> dict[str, Path]:
        """What `predict --split all --map` gives, with the states shared among the tasks."""
        paths = {task: self.folder / f"{task}-{name}.parquet" for task in labels}
        first: Model | None = None
        for task, path in paths.items():
            if not path.exists():
                model = as_model(models[task], code_map=read_map(code_map))
                if first is None:
                    first, features = model, Features(model.open_data(self.icd10, Work()))
                model = model.with_readers([first.readers[0], *model.readers[1:]])
                with quietly(), new_file(path, False) as scratch:
                    predict_rows(model, features, read_labels(labels[task]), "all", (), scratch)
        return paths

    def descriptions(self) -> Grid:
        known = Known(Catalogue.load(self.split("meps").run({})))
        codes = meds.read_descriptions(self.icd10)
        truth = by_crosswalk(
            codes["code"], icd_readings(codes["code"]), read_crosswalk(self.gems, PLAIN), known
        )
        truth = truth.select(
            "code", "to_code", is_main=pl.col("confidence") == pl.col("confidence").max().over("code")
        )
        codes = codes.join(truth, "code", "semi")
        rows = {}
        for name, encoder in [("Words alone", WORDS), ("With MiniLM", DEFAULT_ENCODER)]:
            found = by_description(codes, known, encoder).with_columns(
                rank=pl.int_range(pl.len()).over("code")
            )
            hits = found.join(truth, ["code", "to_code"])
            counts = [
                subset["code"].n_unique() / len(codes)
                for subset in (
                    hits.filter("is_main", rank=0),
                    hits.filter("is_main"),
                    hits.filter(rank=0),
                    hits,
                )
            ]
            taken = [subset.filter(pl.col("confidence") >= 0.5, rank=0).height for subset in (found, hits)]
            rows[name] = [
                Cell(f"{share:.0%}") for share in (*counts, taken[0] / len(codes), taken[1] / taken[0])
            ]
        heading = [
            "Main equivalent, top 1",
            "Top 5",
            "Any equivalent, top 1",
            "Top 5",
            "Mapped",
            "Of those, right",
        ]
        return grid([f"{len(codes)} categories", *heading], rows)

    def mimic(self) -> Grid:
        data, corpus, run = (self.folder / f"mimic-{name}" for name in ("omop", "corpus", "run"))
        if not data.exists():
            motor_jax.convert_omop(self.sources / "mimic_demo_omop", data, source_codes=True)
        if not corpus.exists():
            motor_jax.prepare(self.sources / "mimic_demo_meds", corpus)
        motor_jax.pretrain(corpus, run, overrides={"train.steps": 8})  # a map needs only its vocabulary
        rows = pl.read_csv(self.sources / "mimic_demo_omop/condition_occurrence.csv.gz", infer_schema=False)
        billed = rows.filter(condition_type_concept_id=BILLED)["condition_source_value"].str.strip_chars()
        columns = {}
        for name, crosswalks in [("No crosswalk", []), ("With the GEMs", [self.gems])]:
            proposed = pl.DataFrame(motor_jax.map(run, data, crosswalks=crosswalks, encoder=WORDS))
            found = {
                code: (to_code, method)
                for code, to_code, method in proposed["code", "to_code", "method"].rows()
            }
            columns[name] = [_depth(code, *found[f"CONDITION/{code}"]) for code in billed]
        depths = [
            "The code itself",
            "A subcategory",
            "Its category",
            "The other edition's",
            "Its chapter",
            "None",
        ]
        cells = {
            depth: [Cell(f"{found.count(depth) / len(found):.1%}") for found in columns.values()]
            for depth in depths
        }
        return grid([f"The token that {len(billed):,} billed diagnoses reach", *columns], cells)

    def physionet2019(self) -> Grid:
        data = self.split("physionet2019").data
        (model,) = self.models("physionet2019", "auto").values()
        at_b = pl.read_parquet(data / "metadata/subject_splits.parquet").filter(split="held_out")
        labels = (
            pl.read_parquet(data / "labels/*.parquet")
            .unique()
            .join(at_b, "subject_id", "semi")
            .sort("subject_id")
        )
        order = [np.random.default_rng(draw).permutation(len(labels)) for draw in range(DRAWS)]
        local, others = labels[order[0][:LOCAL_STAYS]], labels[order[0][LOCAL_STAYS:]]
        before, after = (self.folder / f"sepsis-{name}.parquet" for name in ("before", "after"))
        if not before.exists():
            motor_jax.predict(model, data, labels, before)
        if not after.exists():
            motor_jax.predict(
                motor_jax.recalibrate(model, data, local, split="held_out"), data, others, after
            )
        motor_jax.evaluate(labels, {"auto": after}, self.folder / "sepsis-report", overwrite=True)
        _, predicted = read_predictions(before, binary=True)
        rows = read_labels(labels)
        ratios = []
        with quietly():
            for shuffled in order:
                few, rest = shuffled[:LOCAL_STAYS], shuffled[LOCAL_STAYS:]
                risks = np.array(
                    risk_by(corrected(predicted[rest], corrections_for(predicted[few], rows[few])), 0)
                )
                ratios.append(rows.observed[rest].mean() / risks.mean())
        low, median, high = np.quantile(ratios, [0.025, 0.5, 0.975])
        observed = read_labels(others).observed.sum()
        first = [
            observed / pl.read_parquet(path).join(others, "subject_id", "semi")[PROBABILITY].to_numpy().sum()
            for path in (before, after)
        ]
        figures = {
            "Before": f"{first[0]:.2f}",
            f"After, the first draw ({local['boolean_value'].sum()} events)": f"{first[1]:.2f}",
            f"After, the median of {DRAWS} draws (and 95% of them)": f"{median:.2f} ({low:.2f} to {high:.2f})",
            "Draws between 0.8 and 1.25": f"{np.mean(np.abs(np.log(ratios)) <= np.log(1.25)):.0%}",
        }
        return grid(
            [f"Hospital B's other {len(others):,} stays", "Observed / expected"],
            {name: [Cell(figure)] for name, figure in figures.items()},
        )


def _depth(billed: str, to_code: str | None, method: str | None) -> str:
    if to_code is None:
        return "None"
    reached = plain_spelling(to_code).partition("/")[2].replace(".", "")
    if "chapter" in to_code:
        return "Its chapter"
    if method == "crosswalk":
        return "The other edition's"
    return (
        "The code itself"
        if reached == billed
        else "A subcategory"
        if "." in plain_spelling(to_code)
        else "Its category"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", default=["meps", "descriptions", "mimic", "physionet2019"])
    given = parser.parse_args()
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    for part in given.parts:
        print(as_markdown(getattr(Moves(given.sources, given.out), part)()), flush=True)
