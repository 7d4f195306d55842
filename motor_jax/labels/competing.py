"""Events that end the risk of an outcome as death does, such as a transplant, or going home."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motor_jax.config.schema import LabelsConfig
from motor_jax.labels.task import Task
from motor_jax.ragged import Ragged
from motor_jax.records.clock import ALWAYS, NEVER
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Events, Shard
from motor_jax.records.stays import StayCodes

DISCHARGE = "discharge"  # in a task's `competing`, for all of records.discharge_codes


def with_default_competing(dataset: Dataset, task: Task, config: LabelsConfig, has_index: bool) -> Task:
    """A discharge cannot compete where the time at risk starts at one, or the outcome is an admission or discharge."""
    if task.competing is not None:
        return task
    stay_codes = dataset.corrector.stay_codes
    at_ends_of_stays = config.at.endswith("visit") and config.visit == "stay_or_day" and not has_index
    at_discharges = (
        config.at == "discharge"
        or (dataset.covered_by(config.at_codes, task.mapped) & stay_codes.discharges).any()
    )
    is_of_stays = (dataset.covered_by(task.codes, task.mapped) & stay_codes.bounds).any()
    applies = stay_codes.have_ends and not (at_ends_of_stays or at_discharges or is_of_stays)
    return task._replace(competing=[DISCHARGE] if config.discharge_competes and applies else [])


def patterns_of(competing: Sequence[str] | None) -> list[str]:
    return [pattern for pattern in competing or () if pattern != DISCHARGE]


@dataclass(frozen=True)
class CompetingEvents:
    codes: np.ndarray  # marks them
    stay_codes: StayCodes

    @classmethod
    def of(cls, dataset: Dataset, task: Task) -> "CompetingEvents":
        stay_codes = dataset.corrector.stay_codes
        codes = dataset.covered_by(patterns_of(task.competing), task.mapped)
        if DISCHARGE in (task.competing or ()):
            codes = codes | stay_codes.discharges
        return cls(codes & ~dataset.covered_by(task.codes, task.mapped), stay_codes)

    @property
    def has_discharge(self) -> bool:
        return bool((self.codes & self.stay_codes.discharges).any())

    def following(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The first after each time, death included, or NEVER."""
        return np.minimum(
            self._times(shard, self.codes).first_after(subject, time, NEVER), shard.death[subject]
        )

    def rules(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> dict[str, np.ndarray]:
        """Who is still at risk. A discharge ends the risk until the next admission, and any other event for good."""
        rules = {}
        if (lasting := self.codes & ~self.stay_codes.discharges).any():
            rules["after a competing event"] = self._times(shard, lasting).count_until(subject, time) == 0
        if self.has_discharge:
            discharged = self._times(shard, self.codes & ~lasting).last_until(subject, time, ALWAYS)
            rules["out of hospital"] = self.stay_codes.is_in_hospital(shard, subject, time, discharged)
        return rules

    def _times(self, shard: Shard, codes: np.ndarray) -> Ragged:
        markers = shard.markers.where(codes[shard.markers.code])
        return Events.joined(shard.occurrences(codes), markers).in_order().times(len(shard))
