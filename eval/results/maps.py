"""How well codes are mapped: from ICD-10 to ICD-9 by their descriptions, and from OMOP to MEDS in the MIMIC-IV demo."""

import tarfile
from pathlib import Path

import polars as pl

import motor_jax
from data_prep import meps_icd10
from eval.results import runs
from eval.results.study import Study
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.io.pages.grids import Cell
from motor_jax.io.tables.form import PLAIN
from motor_jax.mapping.crosswalk import by_crosswalk, read_crosswalk
from motor_jax.mapping.descriptions import DEFAULT_ENCODER, WORDS, by_description
from motor_jax.mapping.known import Known
from motor_jax.mapping.spelling import icd_readings, plain_spelling
from motor_jax.records import meds
from motor_jax.studies.resuming import made_once

_BILLED = "32821"
_CONFIDENT = 0.5
_DEPTHS = (
    "The code itself",
    "A subcategory",
    "Its category",
    "One of the other edition",
    "Its chapter",
    "None",
)


def write(study: Study) -> None:
    _descriptions(study)
    _mimic(study)


def _gems(study: Study) -> Path:
    """The General Equivalence Mappings from ICD-10 to ICD-9."""

    def extract(path: Path) -> None:
        with tarfile.open(study.sources / "us_code_tables/us_code_tables.tar.gz") as archive:
            member = archive.extractfile("./icd10cmtoicd9gem.csv")
            assert member is not None
            path.write_bytes(member.read())

    return made_once(study.folder("maps") / "gems.csv", extract)


def icd10_data(study: Study) -> Path:
    with runs.alone_in(study.folder("maps")):
        if not (data := study.folder("maps") / "meps_icd10").exists():
            meps_icd10.convert(study.sources / "meps", data)
    return data


def to_icd9(study: Study) -> Path:
    """What `map` proposes by default, with no review. Every seed has the same vocabulary."""
    with runs.alone_in(folder := study.folder("maps/to_icd9")):
        if not (path := folder / "map.csv").exists():
            motor_jax.map(study.split("meps").run(), icd10_data(study), path)
    return path


def _descriptions(study: Study) -> None:
    known = Known(Catalogue.load(study.split("meps").corpus()))
    codes = meds.read_descriptions(icd10_data(study))
    truth = by_crosswalk(
        codes["code"], icd_readings(codes["code"]), read_crosswalk(_gems(study), PLAIN), known
    )
    truth = truth.select(
        "code", "to_code", is_main=pl.col("confidence") == pl.col("confidence").max().over("code")
    )
    codes = codes.join(truth, "code", "semi")
    rows = {}
    for name, encoder in [("Words alone", WORDS), ("With MiniLM, the default", DEFAULT_ENCODER)]:
        found = by_description(codes, known, encoder).with_columns(rank=pl.int_range(pl.len()).over("code"))
        hits = found.join(truth, ["code", "to_code"])
        mapped, right = (
            subset.filter(pl.col("confidence") >= _CONFIDENT, rank=0) for subset in (found, hits)
        )
        subsets = [hits.filter("is_main", rank=0), hits.filter(rank=0), hits, mapped]
        shares = [*(subset["code"].n_unique() / len(codes) for subset in subsets), len(right) / len(mapped)]
        rows[name] = [Cell(f"{share:.0%}") for share in shares]
    heading = [
        "The main equivalent is first",
        "Any is first",
        "Any is in the top 5",
        "Mapped",
        "Of those, right",
    ]
    study.table("descriptions", [f"{len(codes)} categories", *heading], rows)


def _mimic(study: Study) -> None:
    data, corpus, run = (study.folder("maps") / f"mimic-{name}" for name in ("omop", "corpus", "run"))
    if not data.exists():
        motor_jax.convert_omop(study.sources / "mimic_demo_omop", data, source_codes=True)
    if not corpus.exists():
        motor_jax.prepare(study.sources / "mimic_demo_meds", corpus)
    motor_jax.pretrain(corpus, run, overrides={"train.steps": 8})  # a map needs only its vocabulary
    rows = pl.read_csv(study.sources / "mimic_demo_omop/condition_occurrence.csv.gz", infer_schema=False)
    billed = rows.filter(condition_type_concept_id=_BILLED)["condition_source_value"].str.strip_chars()
    columns = {}
    for name, crosswalks in [("With no crosswalk", []), ("With the GEMs", [_gems(study)])]:
        proposed = pl.DataFrame(motor_jax.map(run, data, crosswalks=crosswalks, encoder=WORDS))
        found = {
            code: (to_code, method) for code, to_code, method in proposed["code", "to_code", "method"].rows()
        }
        columns[name] = [_depth(code, *found[f"CONDITION/{code}"]) for code in billed]
    cells = {
        depth: [Cell(f"{found.count(depth) / len(found):.1%}") for found in columns.values()]
        for depth in _DEPTHS
    }
    study.table("mimic", [f"The token that {len(billed):,} billed diagnoses reach", *columns], cells)


def _depth(billed: str, to_code: str | None, method: str | None) -> str:
    if to_code is None:
        return "None"
    if "chapter" in to_code:
        return "Its chapter"
    if method == "crosswalk":
        return "One of the other edition"
    reached = plain_spelling(to_code).partition("/")[2]
    if reached.replace(".", "") == billed:
        return "The code itself"
    return "A subcategory" if "." in reached else "Its category"
