"""The parents that an ICD code has by its spelling alone."""

import re
from bisect import bisect

import polars as pl

from motor_jax.messages import MotorError

ICD = ("ICD9CM", "ICD9Proc", "ICD10", "ICD10CM", "ICD10PCS")
# As people name them, in lower case.
EDITIONS = {system.lower(): system for system in ICD} | {"icd9": "ICD9CM", "icd9pcs": "ICD9Proc"}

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
_CHAPTERS = {
    "ICD9CM": "001-139 140-239 240-279 280-289 290-319 320-389 390-459 460-519 520-579 580-629 630-679 680-709 710-739 "
    "740-759 760-779 780-799 800-999 E000-E999 V01-V91",
    "ICD10CM": "A00-B99 C00-D49 D50-D89 E00-E89 F01-F99 G00-G99 H00-H59 H60-H95 I00-I99 J00-J99 K00-K95 L00-L99 "
    "M00-M99 N00-N99 O00-O9A P00-P96 Q00-Q99 R00-R99 S00-T88 U00-U85 V00-Y99 Z00-Z99",
}
CHAPTER = " chapter/"  # between the edition and the range. So no pattern on categories matches it


def chapter_of(code: str) -> str | None:
    """Of a diagnosis, such as `ICD10CM chapter/I00-I99`. It is no parent, and stands only for codes with no token."""
    system, _, rest = (standard_spelling(code) or "").partition("/")
    chapters = _CHAPTERS.get(system, "").split()
    begun = bisect([chapter.partition("-")[0] for chapter in chapters], rest)
    return system + CHAPTER + chapters[begun - 1] if begun else None


def chapters_of(codes: pl.Series) -> pl.Series:
    named = codes.filter(codes.str.contains("ICD")).unique()
    return codes.replace_strict(named, list(map(chapter_of, named)), default=None, return_dtype=pl.String)


def standard_spelling(code: str) -> str | None:
    """Such as ICD10CM/I21.4, or None if it is no ICD code."""
    if not (match := _CODE.fullmatch(code)):
        return None
    system = _PREFIXES[match[1]]
    parts = re.fullmatch(rf"({_CATEGORY.get(system, _ICD10)})\.?([0-9A-Z]{{0,4}})", match[2].upper())
    dot = "" if system == "ICD10PCS" else "."
    return parts and f"{system}/{parts[1]}{dot}{parts[2]}".rstrip(".")


def require_leading_zeros(source: object, codes: pl.Series) -> None:
    """Refuses ICD-9 codes that were once read as numbers: some are then too short, and none starts with a zero."""
    for system, too_short in [("ICD9CM", r"^\d\d?(\.|$)"), ("ICD9Proc", r"^\d(\.|$)")]:
        prefixes = "|".join(prefix for prefix, named in _PREFIXES.items() if named == system)
        bare = codes.str.extract(f"^(?:{prefixes})(.*)").drop_nulls()
        short = bare.filter(bare.str.contains(too_short) & ~bare.str.contains(r"^[0.]*$"))
        if len(short) and not bare.str.contains(r"^0.*[1-9]").any():
            raise MotorError(
                f"{source}: has the {system} code {short.min()!s}, and none that starts with 0. So its codes have lost "
                "their leading zeros, and 041.04 cannot be told from 410.4. Export them again, as text."
            )


def spelt_parent(code: str) -> str | None:
    """The code's standard spelling, if it has another. Else the code without its last character."""
    if (standard := standard_spelling(code)) != code:
        return standard
    return standard_spelling(code[:-1])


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
