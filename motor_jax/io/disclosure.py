"""What is too small or too exact to show in what is meant for sharing."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

FEWEST_SUBJECTS = 5
FEW = f"fewer than {FEWEST_SUBJECTS}"

_CASES_FOR_TWO_FIGURES = 50


def is_few(count: int) -> bool:
    return 0 < count < FEWEST_SUBJECTS


def spell_count(count: int) -> str:
    return FEW if is_few(count) else f"{count:,}"


def spell_roughly(count: int) -> str:
    """For a count from which a hidden one could be found by subtraction."""
    return spell_count(count) if count < FEWEST_SUBJECTS else f"about {(count + 5) // 10 * 10:,}"


def without_few(counts: Mapping[str, int]) -> dict[str, int | str]:
    return {
        name: FEW if isinstance(count, int) and is_few(count) else count for name, count in counts.items()
    }


def without_differences(blocks: Sequence[Mapping[str, int]]) -> list[dict[str, int | str]]:
    """Counts that add up to one another. If any must be hidden, the rest are rounded."""
    if not any(map(is_few, chain.from_iterable(block.values() for block in blocks))):
        return [dict(block) for block in blocks]
    return [{name: spell_roughly(count) if count else 0 for name, count in block.items()} for block in blocks]


def rough_days(days: float, cases: int) -> float:
    """A quantile of event times is some subject's own time. This is nobody's. Under two days, it is in round hours."""
    per_day = 24 if days < 2 else 1
    return float(f"{days * per_day:.{2 if cases >= _CASES_FOR_TWO_FIGURES else 1}g}") / per_day


def pooled_ends(cases: Sequence[int] | np.ndarray) -> np.ndarray:
    """Joins neighbouring bins until each has enough cases, and gives the last bin of each."""
    ends = []
    held = 0
    for place, count in enumerate(cases):
        held += count
        if held >= FEWEST_SUBJECTS:
            ends.append(place)
            held = 0
    return np.array([*ends[:-1], len(cases) - 1] if ends else [], int)
