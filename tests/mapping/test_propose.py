import numpy as np
import polars as pl
import pytest

import motor_jax
from motor_jax import MotorError
from motor_jax.corpus.catalogue import Catalogue
from motor_jax.io.tables.form import PLAIN
from motor_jax.mapping.crosswalk import read_crosswalk
from motor_jax.mapping.descriptions import spelt_out
from motor_jax.mapping.spelling import icd_readings, plain_spelling
from motor_jax.records.icd import chapter_of
from tests.builders import at, run_here, write_meds

KNOWN = {
    "DIAGNOSIS//ICD//10//I214": "Non-ST elevation myocardial infarction",
    "ICD9CM/250": "DIABETES MELLITUS*",
    "ICD9CM/401": "ESSENTIAL HYPERTENSION*",
    "ICD9CM/174": "MALIG NEO FEMALE BREAST*",
    "ICD9CM/493": "ASTHMA*",
    "ICD9Proc/00": "Appendectomy",
    "GENDER//F": None,
    "LAB/1": "Creatinine",
    "LAB/2": "Body temperature",
    "LAB/3": "Glucose",
}
USUAL = {"LAB/1": 1.0, "LAB/2": 37.0, "LAB/3": 100.0}


def site(folder, described, values, parents=None, units=None, more=()):
    rng = np.random.default_rng(0)
    rows = [
        (
            subject,
            at(int(rng.integers(400))),
            code,
            values[code] * rng.normal(1, 0.03) if code in values else None,
        )
        for subject in range(60)
        for code in described
    ]
    write_meds(folder, [*rows, *more])
    events = pl.read_parquet(folder / "data/0.parquet")
    unit = pl.col("code").replace_strict(units or {}, default=None, return_dtype=pl.String)
    events.with_columns(unit=unit).write_parquet(folder / "data/0.parquet")
    listed = described | {code: None for code in parents or {} if code not in described}
    pl.DataFrame(
        {
            "code": list(listed),
            "description": pl.Series(list(listed.values()), dtype=pl.String),
            "parent_codes": pl.Series(
                [(parents or {}).get(code, []) for code in listed], dtype=pl.List(pl.String)
            ),
        }
    ).write_parquet(folder / "metadata/codes.parquet")
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    rare = [(subject, at(5), f"ICD10CM/K{subject + 20}") for subject in range(60)]
    data = site(folder / "data", KNOWN, USUAL, units={"LAB/3": "mg/dL"}, more=rare)
    motor_jax.prepare(data, folder / "corpus", config="tiny", overrides={"train.steps": 1})
    motor_jax.pretrain(folder / "corpus", folder / "run")
    return motor_jax.load_run(folder / "run")


def proposed(run, data, **options):
    table = motor_jax.map(run, data, **{"encoder": "words"} | options)
    return {row["code"]: row for row in table.to_pylist()}


def test_each_way_of_matching_is_tried_in_its_order(home, tmp_path):
    described = {
        "ICD9CM/250": "known, so it has no row",
        "icd10:i21.4": "Asthma",
        "SEX/female": None,
        "ICD9CM/401.9": "Asthma",
        "SNOMED/195967001": None,
        "ICD10CM/E11": "Asthma",
        "ICD10CM/C50": "Malignant neoplasm of breast",
        "ICD10CM/K99": None,
        "ICD10CM/Z90": "Appendectomy",
        "=1+1": "Zebra",
    }
    data = site(
        tmp_path / "data", described, {}, parents={"ICD9CM/493.90": ["SNOMED/195967001", "ICD9CM/493"]}
    )
    gems = "icd10cm,icd9cm\nE119,25000\nE1165,25080\nE1122,4019\nE118,NoDx\nI214,25000\n"
    (tmp_path / "gems.csv").write_text(gems)
    out = tmp_path / "map.csv"
    with pytest.raises(SystemExit, match=r"^0"):
        run_here("map", home.path, data, out, "--crosswalk", tmp_path / "gems.csv", "--encoder", "words")
    table = pl.read_csv(out)
    assert {
        code: (to_code, method)
        for code, to_code, method in table["code", "to_code", "method"].rows()
        if to_code
    } == {
        "icd10:i21.4": ("DIAGNOSIS//ICD//10//I214", "spelling"),
        "SEX/female": ("GENDER//F", "spelling"),
        "ICD9CM/401.9": ("ICD9CM/401", "ancestor"),
        "SNOMED/195967001": ("ICD9CM/493", "same concept"),
        "ICD10CM/E11": ("ICD9CM/250", "crosswalk"),
        "ICD10CM/C50": ("ICD9CM/174", "words"),
        "ICD10CM/K99": ("ICD10CM chapter/K00-K95", "chapter"),
    }
    diabetes = table.row(by_predicate=pl.col("code") == "ICD10CM/E11", named=True)
    assert (diabetes["confidence"], diabetes["share_of_events"]) == (0.83, 0.1)  # two votes of three
    assert diabetes["to_description"] == "DIABETES MELLITUS*"
    assert set(table.filter(pl.col("to_code").is_null())["code"]) == {"ICD10CM/Z90", "'=1+1"}


def test_a_doubtful_match_and_values_on_another_scale_are_only_suggested(home, tmp_path):
    described = {
        "A/1": "Creatinine",
        "A/2": "Creatinine",
        "A/3": "Body temperature",
        "A/4": "Glucose",
        "A/5": "Pulmonary hypertension of the newborn",
    }
    values = {"A/1": 1.01, "A/2": 88.0, "A/3": 98.6, "A/4": 100.0}
    found = proposed(home, site(tmp_path / "data", described, values, units={"A/4": "mmol/L"}))
    assert [found[code]["to_code"] for code in described] == ["LAB/1", None, None, None, None]
    assert [found[code]["suggestion"] for code in described] == [
        None,
        "LAB/1",
        "LAB/2",
        "LAB/3",
        "ICD9CM/401",
    ]
    assert "another scale" in found["A/3"]["note"]
    assert found["A/4"]["note"] == "its values are in mmol/l, and the run's in mg/dl"
    assert found["A/5"]["note"] == "the match is doubtful"
    assert proposed(home, tmp_path / "data", min_confidence=0)["A/5"]["to_code"] == "ICD9CM/401"


def test_athena_maps_a_concept_to_the_runs_own_terminology(home, tmp_path):
    (athena := tmp_path / "athena").mkdir()
    concepts = [
        "concept_id,vocabulary_id,concept_code,concept_name",
        "1,SNOMED,44054006,Type 2",
        "2,ICD9CM,250.00,DM",
    ]
    (athena / "CONCEPT.csv").write_text("\n".join(concepts))
    (athena / "CONCEPT_RELATIONSHIP.csv").write_text("concept_id_1,concept_id_2,relationship_id\n2,1,Maps to")
    data = site(tmp_path / "data", {"SNOMED/44054006": None}, {})
    assert proposed(home, data)["SNOMED/44054006"]["to_code"] is None
    row = proposed(home, data, vocabulary=athena)["SNOMED/44054006"]
    assert (row["to_code"], row["description"]) == ("ICD9CM/250", "Type 2")


def test_data_that_is_all_known_gives_an_empty_map_that_can_be_used(home, tmp_path):
    data = site(tmp_path / "data", KNOWN, USUAL)
    assert not len(motor_jax.map(home, data, tmp_path / "map.csv"))
    keys = pl.DataFrame({"subject_id": [1], "prediction_time": [at(500)]})
    assert motor_jax.embed(home, data, keys, code_map=tmp_path / "map.csv") == motor_jax.embed(
        home, data, keys
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A000,0010\nA001,0011\n", "does not say what its columns are"),
        ("A000 0010 00000\nA001 11 00000\n", "not all its lines"),
        ("icd10cm,icd9cm\nA000,10\n", "zeros"),
    ],
)
def test_a_crosswalk_that_cannot_be_trusted_is_refused(home, tmp_path, text, message):
    (tmp_path / "gems.csv").write_text(text)
    with pytest.raises(MotorError, match=message):
        motor_jax.map(home, tmp_path, crosswalks=tmp_path / "gems.csv")


def test_a_code_that_names_no_edition_is_read_by_its_shape_but_local_numbers_are_not():
    codes = ["CONDITION/30500", "CONDITION/V08", "CONDITION/I214", "CONDITION/E785", "CONDITION/E871"]
    assert icd_readings(pl.Series(codes))["icd"].to_list() == [
        *("ICD9CM/305.00", "ICD9CM/V08", "ICD10CM/I21.4", "ICD10CM/E78.5"),
        *("ICD9CM/E871", "ICD10CM/E87.1"),
    ]
    assert icd_readings(pl.Series(["DX/30500", "DX/4019"])).is_empty()
    assert plain_spelling("LAB//Na+") != plain_spelling("LAB//Na-")
    assert plain_spelling("LAB/1.5") != plain_spelling("LAB/15")


def test_rare_diagnoses_share_their_chapters_token_and_common_ones_do_not(home):
    codes = [
        "ICD9CM/139.8",
        "ICD9CM/140",
        "DIAGNOSIS//ICD//9//V4581",
        "ICD10CM/D49.9",
        "ICD10CM/D50",
        "LOINC/1",
    ]
    assert [own and own.partition("/")[2] for own in map(chapter_of, codes)] == [
        *("001-139", "140-239", "V01-V91", "C00-D49", "D50-D89", None)
    ]
    vocabulary = Catalogue.load(home.path).vocabulary
    (token,) = vocabulary.table["code"].str.contains("chapter").arg_true()
    assert token not in vocabulary.relatives.items
    assert home.manifest["familiar"]["known_share"] == 1


def test_short_words_are_spelt_out_from_the_other_side():
    assert spelt_out(["MALIG NEO HX, TYPE 1*"], ["malignant neoplasm", "type 10"]) == [
        "malignant neoplasm history type 1"
    ]


@pytest.mark.parametrize(
    ("lines", "pair"),
    [
        ("0010  A000    00000\r\nV700  NoDx    11000\r\n", {"ICD9CM/001.0", "ICD10CM/A00.0"}),
        ("E119    25000 10000\n", {"ICD9CM/250.00", "ICD10CM/E11.9"}),
        ("0001 6A750Z4 10000\n", {"ICD9Proc/00.01", "ICD10PCS/6A750Z4"}),
    ],
)
def test_gems_are_read_as_they_are_published(tmp_path, lines, pair):
    (tmp_path / "2018_gem.txt").write_text(lines)
    assert [set(row) for row in read_crosswalk(tmp_path / "2018_gem.txt", PLAIN).rows()] == [pair, pair]


def test_codes_with_no_prefix_and_drugs_with_hyphens_are_known_by_their_shape():
    assert set(icd_readings(pl.Series(["250.00", "V58.61", "MEDS_BIRTH"]))["icd"]) == {
        "ICD9CM/250.00",
        "ICD9CM/V58.61",
    }
    assert icd_readings(pl.Series(["250", "401"])).is_empty()
    spellings = ["NDC/0111-2223-03", "ndc:00111-2223-3", "NDC/00111222303"]
    assert set(map(plain_spelling, spellings)) == {"NDC/00111222303"}


def test_a_map_that_matches_nothing_is_refused(home, tmp_path):
    data = site(tmp_path / "data", {"DM": None}, {})
    keys = pl.DataFrame({"subject_id": [1], "prediction_time": [at(500)]})
    backwards = pl.DataFrame({"code": ["ICD9CM/250"], "to_code": ["DM"]})
    with pytest.raises(MotorError, match="has none of the 1 codes of the map"):
        motor_jax.embed(home, data, keys, code_map=backwards)
