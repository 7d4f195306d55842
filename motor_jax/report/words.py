"""What a page says in place of the names that tables and settings use."""

import re

import polars as pl

from motor_jax.evaluation.groups import SEX_CODES
from motor_jax.records import meds
from motor_jax.records.dataset import Dataset

SPLIT_WORDS = {"train": "training", "tuning": "tuning", "held_out": "held-out"}

_SEXES = {"OMOP/8507": "Male", "OMOP/8532": "Female", "SEX/male=1": "Male", "SEX/male=0": "Female"}


def subgroup_in_words(subgroup: str) -> str:
    """Such as "Sex: Female" for sex=SEX/Female, and "Race: Asian" for RACE/*=RACE/Asian."""
    by, has_value, value = subgroup.partition("=")
    if not has_value:
        return "All" if subgroup == "all" else _as_heading(subgroup)
    prefix = re.split(r"[*?[]", by)[0] if re.search(r"/.*[*?[]", by) else ""
    prefix = prefix[: prefix.rfind("/") + 1]
    parts = [
        sex_in_words(part) if by == "sex" else part.removeprefix(prefix) for part in value.split(" and ")
    ]
    return f"{_as_heading(prefix.strip('/').lower() or by)}: {' and '.join(parts)}"


def sex_in_words(code: str) -> str:
    return _SEXES.get(code) or re.sub(SEX_CODES, "", code).lstrip("/").replace("=", " ")


def code_names(dataset: Dataset) -> pl.Series:
    """For each code of the ontology: its description, or else the code itself."""
    codes = dataset.ontology.codes
    described = codes.to_frame("code").join(
        meds.read_descriptions(dataset.path), "code", "left", maintain_order="left"
    )
    sexes = codes.filter(codes.str.contains(SEX_CODES))
    return described["description"].fill_null(
        codes.replace({code: f"Sex: {sex_in_words(code)}" for code in sexes})
    )


def _as_heading(name: str) -> str:
    words = name.replace("_", " ")
    return words[:1].upper() + words[1:]
