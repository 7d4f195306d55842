"""Sharing a limited number of places among kinds of code, and keeping those that the user requires."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from motor_jax.messages import MotorError, nearest
from motor_jax.records.ontology import Ontology


def kinds_of(codes: pl.Series) -> pl.Series:
    """What comes before a code's first slash, such as LAB or ICD10CM. Codes with none are one kind."""
    return codes.str.extract(r"^([^/]*)/").fill_null("").alias("kind")


def required_codes(
    ontology: Ontology, patterns: Sequence[str], possible: np.ndarray, setting: str
) -> np.ndarray:
    """Marks the `possible` codes that the patterns name. Each pattern must name some."""
    for pattern in patterns:
        if not (ontology.named([pattern]) & possible).any():
            raise MotorError(
                f"{setting}: {pattern} matches no code that enough training subjects have (corpus.min_subjects), or "
                f"it is withheld. The nearest that can be used: {nearest(pattern, ontology.codes.filter(possible))}."
            )
    return ontology.named(patterns) & possible
