"""Results that come as text: numbers, bounds such as `<0.04`, and texts that only look like numbers."""

import numpy as np
import polars as pl

from motor_jax.io import tables
from motor_jax.messages import MotorError
from motor_jax.records.shard import ABOVE, BELOW, NO_TEXT, Events

ODD = "kept as text: looks like a number, but cannot be read as one"
# Such as 2.5-, (2.5) and 1 234. A range or a grade, as in 3-5 and 2+, is an ordinary text.
LIKE_A_NUMBER = r"^[(~*]? ?[-+]?[.,]?\d[\d.,' ]*[-)*%]?$"
WITH_A_NUMBER = r"^\W*\d"  # those too, and 120/80 or 180 mmHg, none of which a rule can judge

_BOUND = r"^(<=?|>=?|≤|≥)\s*(.+)$"
_PAST_A_BOUND = 2.0**-11  # of its size: just enough to fall in another cell of the grid that bins are cut on
_MOST_ODD_SHARE = 0.01


def numbers_in(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number or NaN, and its side: BELOW or ABOVE for a bound, and else NO_TEXT."""
    plain = tables.plain_digits(texts)
    sign, rest = plain.str.extract_groups(_BOUND).struct.unnest()
    number = rest.fill_null(plain.str.strip_chars_start("= ")).cast(pl.Float64, strict=False).to_numpy()
    side = sign.replace_strict(
        {"<": BELOW, "<=": BELOW, "≤": BELOW, ">": ABOVE, ">=": ABOVE, "≥": ABOVE}, default=NO_TEXT
    ).to_numpy()
    direction = sign.replace_strict({"<": -1, ">": 1}, default=0).to_numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        past = direction * np.maximum(np.abs(number) * _PAST_A_BOUND, 1e-30)
        return (number + past).astype(np.float32), np.where(np.isfinite(number), side, NO_TEXT)


def odd_texts(events: Events, texts: pl.Series, pattern: str = LIKE_A_NUMBER) -> pl.DataFrame:
    """For each code with texts that look like numbers: how many are `odd`, and an `example`."""
    is_odd = np.append(texts.str.contains(pattern).to_numpy(), False)
    odd = events.where(is_odd[np.maximum(events.text, -1)])
    found = pl.DataFrame({"code": odd.code, "example": texts.gather(odd.text)})
    return found.group_by("code").agg(pl.col("example").min(), odd=pl.len().cast(pl.Int64))


def spelt_odd(odd: pl.DataFrame) -> str:
    """`odd` is as `odd_texts` gives it, with the codes spelt out."""
    shown = odd.sort("odd", "code", descending=True).head(3).select("example", "code").rows()
    examples = ", ".join(f"{example!r} of {code}" for example, code in shown)
    return f"{odd['odd'].sum():,} values look like numbers but cannot be read as such ({examples})"


def require_few_odd(source: object, odd: pl.DataFrame, numbers: int) -> None:
    if (count := int(odd["odd"].sum())) > _MOST_ODD_SHARE * (numbers + count):
        raise MotorError(
            f"{source}: {spelt_odd(odd)}, beside {numbers:,} that can. Write each as a plain number, such as -2.5, "
            "or remove it."
        )
