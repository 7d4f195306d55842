"""Counts that are too small to show in what is meant for sharing."""

from collections.abc import Mapping

FEWEST_SUBJECTS = 5
FEW = f"fewer than {FEWEST_SUBJECTS}"


def is_few(count: int) -> bool:
    return 0 < count < FEWEST_SUBJECTS


def without_few(counts: Mapping[str, int]) -> dict[str, int | str]:
    return {
        name: FEW if isinstance(count, int) and is_few(count) else count for name, count in counts.items()
    }
