"""A column of bare codes, under the name of its terminology."""

import polars as pl

from motor_jax.io.tables.parsers import MISSING
from motor_jax.messages import MotorError
from motor_jax.records import icd
from motor_jax.records.ndc import NDC, eleven_digits

_MOST_MISSHAPEN_SHARE = 0.2


def in_terminology(path: object, bare: pl.Series, terminology: str) -> pl.Series:
    """Such as ICD10CM/I21.4 for `i214`, and NDC/00111222333 for `0111-2223-33`."""
    system = icd.EDITIONS.get(
        terminology.lower(), terminology.upper() if terminology.upper() == NDC else terminology
    )
    bare = bare.set(bare.str.to_lowercase().is_in(MISSING).fill_null(False), None)
    if system != NDC and system not in icd.ICD:
        return f"{system.rstrip('/')}/" + bare
    bare = bare.str.replace(r"^(\d{4,})\.0$", "${1}")  # pandas writes whole numbers so, if any is missing
    if system == NDC:
        bare = bare.set(bare.str.contains(r"^0+$").fill_null(False), None)
        if len(short := bare.filter(bare.str.contains(r"^\d{1,10}$"))):
            raise MotorError(
                f"{path}: {bare.name} has {short[0]}. An NDC with no hyphens needs 11 digits, so it has lost zeros "
                "that cannot be put back. Export the column as text."
            )
    distinct = bare.drop_nulls().unique()
    spelt = [eleven_digits(f"{NDC}/{code}") if system == NDC else _as_icd(system, code) for code in distinct]
    standard = bare.replace_strict(distinct, pl.Series(spelt, dtype=pl.String), default=None)
    misshapen = bare.filter(standard.is_null() & ~bare.str.contains(r"^\d\d?(\.|$)"))  # those have lost zeros
    if len(misshapen) > _MOST_MISSHAPEN_SHARE * bare.count():
        raise MotorError(
            f"{path}: {len(misshapen):,} values of {bare.name}, such as {misshapen[0]}, are no codes of {system}. If "
            "it has several terminologies, give each a column or a file."
        )
    return standard.fill_null(f"{system}/" + bare)


def _as_icd(system: str, code: str) -> str | None:
    return icd.standard_spelling(f"{system}/{code.replace('-', '').replace(' ', '')}")
