"""Events that end the risk of an outcome as death does, such as a transplant, or going home."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motor_jax.config.schema import LabelsConfig
from motor_jax.labels.task import Task
from motor_jax.messages import MotorError
from motor_jax.ragged import Ragged
from motor_jax.records.clock import ALWAYS, HOUR, NEVER, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.shard import Events, Shard
from motor_jax.records.stays import StayCodes

DISCHARGE = "discharge"  # in a task's `competing`, for all of records.discharge_codes

_LIKE_A_DISCHARGE = "(?i)(^|[^a-z])discharged?([^a-z]|$)"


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
    if not config.discharge_competes or at_ends_of_stays or at_discharges or is_of_stays:
        return task._replace(competing=[])
    require_named_discharges(dataset, [*task.codes, *config.at_codes])
    return task._replace(competing=[DISCHARGE] if stay_codes.have_ends else [])


def require_named_discharges(dataset: Dataset, used_otherwise: Sequence[str] = ()) -> None:
    """Where a discharge competes, one that no setting names would leave its patient at risk at home."""
    codes = dataset.codes_in_use.filter(dataset.codes_in_use.str.contains(_LIKE_A_DISCHARGE))
    is_known = dataset.covered_by([*used_otherwise, *dataset.config.billing_codes], False)
    unnamed = codes.filter(~is_known[dataset.ontology.index(codes)])
    if len(unnamed) and not dataset.corrector.stay_codes.have_ends:
        raise MotorError(
            f"{dataset.name}: a discharge competes, but no code matches records.discharge_codes, though "
            f"{unnamed[0]} looks like one. Name the start and end of a stay with --set records.admission_codes and "
            "records.discharge_codes. If none is a discharge, put `competing: []` in the task."
        )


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

    def death_at_discharge(self, shard: Shard, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The death that the next discharge records, which may be stamped later that day. Or NEVER."""
        discharge = self._times(shard, self.codes & self.stay_codes.discharges).first_after(
            subject, time, NEVER
        )
        death = shard.death[subject]
        is_next = (discharge != NEVER) & (discharge == self.following(shard, subject, time))
        return np.where(
            is_next & (death <= np.maximum(end_of_day(discharge), discharge + HOUR)), death, NEVER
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
