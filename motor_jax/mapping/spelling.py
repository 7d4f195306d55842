"""Codes that are the same but for their spelling."""

import re

import polars as pl

from motor_jax.mapping.known import MATCHES, Known
from motor_jax.records.icd import standard_spelling
from motor_jax.records.ndc import eleven_digits

_SEXES = {"f": "f", "female": "f", "m": "m", "male": "m"}
_OMOP_SEXES = {"OMOP/8532": "sex/f", "OMOP/8507": "sex/m"}
_SEPARATORS = r"[/:|_ =]+"
_NAMED_ICD = re.compile(r"(?i)(?:(?:DIAGNOSIS|DX)\W*_?)?ICD[-_ /]*(9|10)[-_ ]?(CM)?[/:|_ ]+([0-9A-Z.]+) *")
_OF_DIAGNOSES = r"(?i)^(CONDITION|DIAGNOS[IE]S|DIAG|DX|ICD)[/:|_ ]+"
_WITH_NO_PREFIX = r"^[A-Za-z]?\d[\w.]*$"
_BARE = {
    "ICD9CM": re.compile(r"(\d{3}|V\d\d)\.?\d{0,2}|E(0[0-2]\d|030|[89]\d\d)\.?\d?"),
    # A transport accident, under V, has seven characters.
    "ICD10CM": re.compile(r"(?!E9|V\d\d\.?\w{0,2}$)[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4})?"),
}
_LEAST_ICD_SHARE = 0.8  # of the diagnoses' codes, to take them for ICD
_OF_BARE_CODE = 0.9  # confidence


def plain_spelling(code: str) -> str:
    if standard := _as_icd(code) or eleven_digits(code):
        return standard
    plain = _OMOP_SEXES.get(code) or re.sub(_SEPARATORS, "/", code.strip().casefold())
    kind, _, rest = plain.partition("/")
    return f"sex/{_SEXES[rest]}" if kind in ("sex", "gender") and rest in _SEXES else plain


def _as_icd(code: str) -> str | None:
    named = _NAMED_ICD.fullmatch(code)
    return standard_spelling(code) or (named and standard_spelling(f"ICD{named[1]}CM/{named[3]}"))


def icd_readings(codes: pl.Series) -> pl.DataFrame:
    """Each ICD `code` as `icd` spells it, with a `confidence`. One that names no edition may have two readings.

    Such codes are read as ICD only if most diagnoses have its shapes, and not all are numbers, as local ids would be.
    """
    rows = [(code, icd, 1.0) for code in codes if (icd := _as_icd(code))]
    for is_diagnosis in (codes.str.contains(_OF_DIAGNOSES), codes.str.contains(_WITH_NO_PREFIX)):
        rows += _guesses([code for code in codes.filter(is_diagnosis) if not _as_icd(code)])
    return pl.DataFrame(rows, {"code": pl.String, "icd": pl.String, "confidence": pl.Float64}, orient="row")


def _guesses(codes: list[str]) -> list[tuple[str, str, float]]:
    bare = {code: re.sub(_OF_DIAGNOSES, "", code).strip().upper() for code in codes}
    guesses = [
        (code, icd, _OF_BARE_CODE)
        for code, text in bare.items()
        for system, shape in _BARE.items()
        if shape.fullmatch(text) and (icd := standard_spelling(f"{system}/{text}"))
    ]
    shaped = {code for code, _, _ in guesses}
    are_icd = len(shaped) >= _LEAST_ICD_SHARE * len(bare) and not all(bare[code].isdigit() for code in shaped)
    return guesses if are_icd else []


def as_recorded(known: Known) -> pl.DataFrame:
    """For each `plain` spelling, the known code that events had. Its standard spelling may be only its parent."""
    table = _with_plain(known.codes["code"]).select("plain", to_code="code")
    table = table.sort(pl.col("plain") == pl.col("to_code"), maintain_order=True)
    return table.unique("plain", keep="first")


def _with_plain(codes: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"code": codes, "plain": pl.Series(map(plain_spelling, codes), dtype=pl.String)})


def by_spelling(codes: pl.Series, readings: pl.DataFrame, known: Known) -> pl.DataFrame:
    plain = _with_plain(codes).with_columns(confidence=1.0)
    spelt = pl.concat([plain, readings.rename({"icd": "plain"})]).unique()
    found = spelt.join(as_recorded(known), "plain")
    shared = pl.col("confidence") / pl.len().over("code")
    return found.with_columns(shared, method=pl.lit("spelling")).select(MATCHES.names())
