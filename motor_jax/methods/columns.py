"""What each column of a baseline's matrix means. A model stores this, and its features are computed from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from motor_jax.corpus.vocabulary import Vocabulary

AGE_KNOTS_YEARS = (0, 10, 20, 30, 40, 50, 60, 70, 80)
SUMMARIES = ("first", "last", "min", "max", "mean")


@dataclass(frozen=True)
class Columns:
    """In this order:

    1. The count of each token of `vocabulary`.
    2. Decades of age past each of `age_knots_years`, then whether age is unknown.
    3. For each code that has bins, in the vocabulary's order, each of `summaries` of its values.
    """

    vocabulary: Vocabulary
    age_knots_years: tuple[float, ...] = AGE_KNOTS_YEARS
    summaries: tuple[str, ...] = ()

    def save(self, folder: Path) -> dict[str, Any]:
        """Writes the vocabulary, and returns the rest for the manifest."""
        self.vocabulary.save(folder)
        return {"age_knots_years": self.age_knots_years, "summaries": self.summaries}

    @classmethod
    def load(cls, folder: Path, stored: dict[str, Any]) -> Self:
        return cls(Vocabulary.load(folder), tuple(stored["age_knots_years"]), tuple(stored["summaries"]))
