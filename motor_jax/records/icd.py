"""The parents that an ICD code has by its spelling alone."""

import re

import polars as pl

ICD = ("ICD9CM", "ICD9Proc", "ICD10", "ICD10CM", "ICD10PCS")

_MIMIC_PREFIXES = {
    "DIAGNOSIS//ICD//9//": "ICD9CM",
    "DIAGNOSIS//ICD//10//": "ICD10CM",
    "PROCEDURE//ICD//9//": "ICD9Proc",
    "PROCEDURE//ICD//10//": "ICD10PCS",
}
_PREFIXES = _MIMIC_PREFIXES | {f"{system}/": system for system in ICD}
_ICD10 = r"[A-Z]\d[0-9A-Z]"
_CATEGORY = {"ICD9CM": r"E\d{3}|[V\d]\d\d", "ICD9Proc": r"\d\d", "ICD10PCS": r"[0-9A-Z]{3}"}
_CODE = re.compile(f"({'|'.join(_PREFIXES)})([0-9A-Za-z.]+)")


def spelt_parent(code: str) -> str | None:
    """The code's standard spelling, if it has another. Else the code without its last character."""
    if not (match := _CODE.fullmatch(code)):
        return None
    system = _PREFIXES[match[1]]
    if not (
        parts := re.fullmatch(rf"({_CATEGORY.get(system, _ICD10)})\.?([0-9A-Z]{{0,4}})", match[2].upper())
    ):
        return None
    category, detail = parts.groups()
    dot = "" if system == "ICD10PCS" else "."
    standard, shorter = (f"{system}/{category}{dot}{kept}".rstrip(".") for kept in (detail, detail[:-1]))
    return standard if standard != code else shorter if detail else None


def with_spelt_parents(codes: pl.Series, links: pl.DataFrame) -> pl.DataFrame:
    """`links`, and a line of parents for each ICD code, among `codes` or in `links`, that has none."""
    named = pl.concat([codes.alias("code"), links["parent"].alias("code")]).unique()
    linked = set(links["code"].filter(links["code"].str.contains("ICD")))
    added: dict[str, str] = {}
    for code in named.filter(named.str.contains("ICD")):
        while code not in linked and code not in added and (parent := spelt_parent(code)):
            added[code] = parent
            code = parent
    return pl.concat([links, pl.DataFrame(list(added.items()), links.schema, orient="row")])
