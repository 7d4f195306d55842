"""Labels by the split of their subjects, and the rows that are to be predicted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from motor_jax.config.durations import spell_period
from motor_jax.labels.case_mix import case_mix
from motor_jax.labels.file import BOOLEAN, Labels
from motor_jax.labels.membership import OTHER_MOMENT, outside_cohort
from motor_jax.labels.moments import REFIT, Moments
from motor_jax.labels.screening import Screener, TrainingCoverage
from motor_jax.messages import MotorError, log
from motor_jax.predictions.curves import BinaryPredictions, Curves, Predicted
from motor_jax.predictions.file import SPLIT, predictions_table, states_split, with_reasons, write_predictions
from motor_jax.records.dataset import Dataset
from motor_jax.records.groups import GROUP
from motor_jax.records.guard import UNSEEN, Guard
from motor_jax.records.splits import SPLITS, SPLITS_FILE


def splits_of(dataset: Dataset, labels: Labels) -> np.ndarray:
    """Refuses rows of unknown subjects, and rows that state another split."""
    split = dataset.split[dataset.find(labels.subject_ids, labels.path)]
    if SPLIT not in labels.table:
        return split
    if count := (labels.table[SPLIT].to_physical().cast(pl.Int8) != pl.Series(split)).sum():
        raise MotorError(
            f"{labels.path}: its column {SPLIT} puts {count:,} rows in another split than {dataset.name} does. Remove "
            f"the column, or write those splits to the data's {SPLITS_FILE} before pretraining."
        )
    return split


def in_split(dataset: Dataset, labels: Labels, split: str) -> np.ndarray:
    inside = splits_of(dataset, labels) == SPLITS.index(split)
    if not inside.any():
        raise MotorError(
            f"{labels.path}: none of its {len(labels):,} rows is of a subject in the {split} split of "
            f"{dataset.name}. Label more subjects, or change the splits."
        )
    return inside


def rows_in(dataset: Dataset, labels: Labels, split: str) -> Labels:
    if split not in (*SPLITS, "all"):
        raise MotorError(f"There is no split {split!r}. Choose one of {', '.join(SPLITS)} or all.")
    return labels if split == "all" else labels[in_split(dataset, labels, split)]


class Predictor(NamedTuple):
    """What decides which rows a run or model may predict."""

    name: object  # for messages
    guard: Guard
    coverage: TrainingCoverage
    known_codes: np.ndarray  # of the data set's
    definition: Mapping[str, Any] | None = None  # of the outcome and the cohort, if it knows them
    moments: Moments = Moments()
    remedy: str = REFIT  # for a row at another kind of moment

    def explained(self, reason: str) -> str:
        return f"{reason}. {self.remedy}" if reason.startswith(OTHER_MOMENT) else f"{reason}."


@dataclass(frozen=True)
class PredictionRows:
    labels: Labels
    split: pl.Series  # of each row. A subject that was learnt from is never held_out
    reason: pl.Series  # why a row gets no prediction, or null
    facts: dict[str, Any]
    seen: np.ndarray  # the split in which its subject was learnt from, or UNSEEN
    predictor: Predictor

    def write(
        self, predicted: Predicted, horizons: Sequence[float], path: Path | None, metadata: Mapping[str, Any]
    ) -> pa.Table:
        self.require_followed(horizons, predicted)
        keys = self.labels.keys
        if isinstance(predicted, BinaryPredictions):
            unknown = pl.Series(BOOLEAN, [None] * len(keys), pl.Boolean)
            keys = keys.with_columns(self.labels.table.get_column(BOOLEAN, default=unknown))
        if states_split(predicted, path, self.facts["split"]):
            groups = self.labels.table.select(pl.selectors.by_name(GROUP, require_all=False))
            keys = keys.with_columns(self.split.alias(SPLIT), *groups)
        if gap_days := self.predictor.moments.gap_days:
            log.info(
                f"Each risk is that of a subject who gets through the first {spell_period(gap_days)} "
                "without the outcome."
            )
        # Labels with outcomes have left out whoever did not. For any other rows, the column's name says so.
        table = predictions_table(keys, predicted, horizons, 0 if self.labels.has_outcomes else gap_days)
        table = with_reasons(table, self.reason, keys.columns)
        return write_predictions(table, path, {**metadata, **self.facts})

    def require_followed(self, horizons: Sequence[float], predicted: Predicted) -> None:
        if isinstance(predicted, Curves):
            self.predictor.coverage.require_followed(
                horizons, predicted.piece_starts_days, self.predictor.name
            )

    def require_all(self) -> None:
        if len(reasons := self.reason.drop_nulls()):
            raise MotorError(
                f"There is no prediction for that subject and time: {self.predictor.explained(reasons[0])}"
            )


def rows_to_predict(
    dataset: Dataset,
    labels: Labels,
    split: str | None,
    predictor: Predictor,
    screener: Screener | None = None,
) -> PredictionRows:
    """By default those of held_out if the labels have outcomes, and else all."""
    split = split or ("held_out" if labels.has_outcomes else "all")
    rows = rows_in(dataset, labels, split)
    screened = (screener or Screener(dataset))(rows, predictor.guard)
    is_seen = screened.is_seen if split == "held_out" else None
    predictor.guard.require_unseen(predictor.name, dataset.name, dataset.fingerprint, is_seen)
    share = screened.known_share(predictor.known_codes)
    predictor.coverage.require_known(share, predictor.name, dataset.name)
    seen = screened.rows["seen"].to_numpy()
    assigned = dataset.split[dataset.find(rows.subject_ids, rows.path)]
    names = pl.Series("split", [*SPLITS, "none"]).gather(np.where(seen != UNSEEN, seen, assigned).astype(int))
    if split != "all":
        names = names.clear(len(rows)).fill_null(split)
    is_after_event = screened.rows["is_after_event"].to_numpy()
    outside = outside_cohort(
        dataset, screened.labels, predictor.definition or {}, predictor.moments, is_after_event
    )
    reason = screened.reasons(predictor.coverage).fill_null(outside)
    log.info(f"Predicting {len(rows):,} rows ({split})")
    for why, count in reason.drop_nulls().value_counts(sort=True).rows():
        log.warning(f"{count:,} rows get no prediction: {predictor.explained(why)}")
    metadata = {
        "split": split,
        "known_share": share,
        "known_share_in_fitting": predictor.coverage.known_share,
        "case_mix": case_mix(screened.rows),
    }
    return PredictionRows(screened.labels.with_groups_of(dataset), names, reason, metadata, seen, predictor)
