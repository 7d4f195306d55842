"""Rows that are no data: units under the header, and totals at the foot."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from motor_jax.io.tables.parsers import MISSING
from motor_jax.messages import log

Row = list[str]

_MOST_AT_THE_FOOT = 8
_NUMBER = r"[-+<>=\s]*\d[\d\s.,']*([eE][-+]?\d+)?%?"
_NUMBER_OR_DATE = re.compile(rf"{_NUMBER}|(?=.*\d{{4}})\d.*")
_IN_BRACKETS = re.compile(r"[(\[].*[)\]]")
_NO_UNIT = ("-", "\u2013", "\u2014", *MISSING)
_UNIT = re.compile(
    r"(?i)%|°.|deg ?[cf]|mm ?hg|bpm|[kmcµu]?[glm]|fl|pg|s|sec|min|h|yrs?|(hour|day|week|month|year)s?|.*yyyy.*"
    r"|.*/ ?(.?l|min|hr?|kg|m2|m²|mol|g|mm3)"
)
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|\([\d,]+ (rows?|row\(s\))( affected)?\)):?")
_SUMMARY = re.compile(r"(?i)(mean|average|median|count|min|max|sd):?")


def units_in(row: Row, below: Sequence[Row], key: int | None) -> Row | None:
    """The units, if the row has no number itself, and its words stand over columns of numbers.

    Some word must look like a unit, unless the `key` column, which every row of data fills, is empty.
    """
    words = {place: cell.strip() for place, cell in enumerate(row) if cell.strip().lower() not in _NO_UNIT}
    if len(row) < 2 or any(map(_NUMBER_OR_DATE.fullmatch, words.values())):
        return None
    under = {place: _filled(below, place) for place in words}
    over_numbers = {place for place in words if all(map(_NUMBER_OR_DATE.fullmatch, under[place]))}
    if key is not None and key not in words:
        is_units = not words or any(under[place] for place in over_numbers)
    else:
        others = [words[place] for place in words.keys() - over_numbers]
        is_units = all(map(_IN_BRACKETS.fullmatch, others)) and any(
            _UNIT.fullmatch(words[place]) or _IN_BRACKETS.fullmatch(words[place]) for place in over_numbers
        )
    if not is_units:
        return None
    bare = {place: word[1:-1] if _IN_BRACKETS.fullmatch(word) else word for place, word in words.items()}
    return [bare.get(place, "") for place in range(len(row))]


def without_totals(name: object, rows: Iterator[Row], key: int | None) -> Iterator[Row]:
    last = deque(islice(rows, _MOST_AT_THE_FOOT))
    for row in rows:
        yield last.popleft()
        last.append(row)
    kept = list(last)
    while kept and (label := _label_of_total(kept[-1], kept[:-1], key)):
        log.info(f"{name}: the row {label!r} at its foot is a summary, and is left out.")
        kept.pop()
    yield from kept


def _label_of_total(row: Row, above: Sequence[Row], key: int | None) -> str | None:
    """A word such as Total, beside numbers only. It could be a code, unless it ends a column of ids or times."""
    filled = [(place, cell.strip()) for place, cell in enumerate(row) if cell.strip()]
    if not filled:
        return None
    (place, label), *others = filled
    if not all(re.fullmatch(_NUMBER, cell) or cell.lower() in _NO_UNIT for _, cell in others):
        return None
    column = _filled(above, place)
    ends_ids = all(
        re.search(r"\d", cell) or _TOTAL.fullmatch(cell) or _SUMMARY.fullmatch(cell) for cell in column
    )
    is_summary = (_TOTAL.fullmatch(label) and (ends_ids or place == key)) or (
        _SUMMARY.fullmatch(label) and ends_ids
    )
    return label if is_summary and label not in column else None


def _filled(rows: Sequence[Row], place: int) -> list[str]:
    cells = (row[place].strip() for row in rows if place < len(row))
    return [cell for cell in cells if cell.lower() not in MISSING]
