"""Counts over training subjects. All are whole numbers, so their sums do not depend on sharding."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.messages import MotorError, nearest
from motor_jax.parallel.journal import Parts
from motor_jax.parallel.tally import CommonKeys, Tally
from motor_jax.ragged import Ragged, firsts
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Events, Shard
from motor_jax.records.values import count_numbers


def subjects_with(events: Events, subjects: int, ontology: Ontology) -> np.ndarray:
    """For each code, how many subjects have it or a descendant among these events."""
    pairs = np.sort(events.subject.astype(np.int64) << 32 | events.code)
    pairs = pairs[firsts(pairs)]
    has = Ragged.from_owners(pairs >> 32, subjects, pairs.astype(np.int32))
    ones = np.ones(len(pairs), bool)
    matrix = sparse.csr_array((ones, has.items, has.offsets.astype(np.int32)), (subjects, len(ontology)))
    return np.bincount((matrix @ ontology.implies).indices, minlength=len(ontology))


def count_codes(shard: Shard, ontology: Ontology, longest_text: int) -> Parts:
    """One shard's share of CodeCounts."""
    history = shard.history
    measured = history.where(~np.isnan(history.number))
    order = np.argsort(pairs := measured.code.astype(np.int64) << 32 | measured.subject, kind="stable")
    starts = np.flatnonzero(firsts(pairs[order]))
    sampled = measured.where(
        order[(starts + np.append(starts[1:], len(order))) // 2]
    )  # each subject's middle one
    short = shard.texts_of(history).filter(pl.col("text").str.len_chars() <= longest_text)
    texts = short.with_columns(subject=history.subject[short["event"].to_numpy()]).group_by("code", "text")
    return {
        "subjects": subjects_with(history, len(shard), ontology),
        "events": np.bincount(history.code, minlength=len(ontology)),
        "subjects_with_number": np.bincount(sampled.code, minlength=len(ontology)),
        "sampled": count_numbers(sampled),
        "numbers": count_numbers(measured),
        "texts": texts.agg(count=pl.col("subject").n_unique().cast(pl.Int64)),
    }


class CodeCounts:
    """What the vocabulary is chosen from."""

    def __init__(self, ontology: Ontology, scratch: Path) -> None:
        self.ontology = ontology
        self.subjects = np.zeros(len(ontology), np.int64)
        self.events = np.zeros(len(ontology), np.int64)  # of the code itself
        self.subjects_with_number = np.zeros(len(ontology), np.int64)
        self.numbers = Tally(["code", "number"], pl.col("count").sum())  # of events
        self.sampled = Tally(["code", "number"], pl.col("count").sum())  # of one event for each subject
        self.texts = CommonKeys(scratch)  # of subjects

    def add(self, parts: Parts) -> None:
        self.subjects += parts["subjects"]
        self.events += parts["events"]
        self.subjects_with_number += parts["subjects_with_number"]
        self.numbers.add(parts["numbers"])
        self.sampled.add(parts["sampled"])
        self.texts.add(parts["texts"])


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
