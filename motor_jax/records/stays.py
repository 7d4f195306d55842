"""Hospital stays: from an admission through its discharge.

Stays that overlap, lie inside one another or follow within hours are one stay. Billing codes, visits, readmissions and
pretraining targets all use the stays that are found here.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from motor_jax.config.schema import RecordsConfig
from motor_jax.messages import MotorError
from motor_jax.ragged import Ragged, firsts, records_of
from motor_jax.records.clock import ALWAYS, DAY, HOUR, MINUTE, NEVER, end_of_day
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import STAY, Events, Shard

MERGED = "(admissions that continue a stay, as a transfer does)"
SWAPPED = "(discharges that are stamped before their admission)"

_STAY_WORDS = "admissions?|admit(ted)?|discharged?|inpatient|hospitali[sz]ation"
_LIKE_A_STAY = f"(?i)(^|[^a-z])({_STAY_WORDS})([^a-z]|$)|^Visit/(ER)?IP$"


class _Spell(NamedTuple):
    start: int
    end: int
    is_discharged: bool


class StayRules(NamedTuple):
    longest: int
    transfer: int
    awaited_from: int  # an admission from this time on may have a discharge that is yet to be recorded

    @classmethod
    def of(cls, config: RecordsConfig, data_end: int = NEVER) -> "StayRules":
        longest = config.longest_stay_days * DAY
        return cls(longest, round(config.transfer_hours * HOUR), data_end - longest)

    def stays(
        self, subject: np.ndarray, time: np.ndarray, is_admission: np.ndarray, counts: Counter[str]
    ) -> np.ndarray:
        """The STAY of each of these admissions and discharges, in order."""
        order = np.lexsort((~is_admission, time, subject))
        times = time[order].tolist()
        admits = is_admission[order].tolist()
        bounds = [*np.flatnonzero(firsts(subject[order])).tolist(), len(order)]
        found = [
            (int(subject[order[first]]), *stay)
            for first, stop in pairwise(bounds)
            for stay in self._merged(self._spells(times[first:stop], admits[first:stop], counts))
        ]
        stays = np.array(found, STAY)
        admitted = index_of_stay(stays, subject[is_admission], time[is_admission])
        counts[MERGED] += len(admitted) - len(np.unique(admitted))
        return stays

    def _follows_closely(self, earlier: int, later: int) -> bool:
        """An admission with a date alone is at 23:59, and may have come at any hour of that day."""
        is_that_date = later % DAY == DAY - MINUTE and later // DAY == earlier // DAY
        return later - earlier <= self.transfer or is_that_date

    def _spells(self, times: list[int], admits: list[bool], counts: Counter[str]) -> list[_Spell]:
        """Pairs each discharge with the latest admission that has none, as with brackets."""
        admissions = [time for time, is_admission in zip(times, admits, strict=True) if is_admission]
        following = [*admissions[1:], NEVER]
        unpaired: list[int] = []  # indices into `admissions`
        spells = []
        admitted = discharged = 0
        is_swapped = False
        for index, (time, is_admission) in enumerate(zip(times, admits, strict=True)):
            if is_admission:
                if not is_swapped:
                    unpaired.append(admitted)
                is_swapped = False
                admitted += 1
                continue
            is_open = bool(unpaired) and time - admissions[unpaired[-1]] <= self.longest
            if is_open and index and not admits[index - 1] and self._follows_closely(times[index - 1], time):
                # A discharge that was recorded twice does not close an admission that was.
                is_open = not self._follows_closely(admissions[unpaired[-1]], following[unpaired[-1]])
            if is_open:
                spells.append(_Spell(admissions[unpaired.pop()], time, True))
            else:
                discharges_left = len(times) - len(admissions) - discharged
                is_swapped = (
                    discharges_left <= len(admissions) - admitted
                    and admits[index + 1]
                    and self._follows_closely(time, times[index + 1])
                )
                counts[SWAPPED] += is_swapped
                spells.append(_Spell(time, times[index + is_swapped], True))
            discharged += 1
        return spells + [self._undischarged(admissions[index], following[index]) for index in unpaired]

    def _undischarged(self, admission: int, next_admission: int) -> _Spell:
        if self._follows_closely(admission, next_admission):  # the same admission, recorded again
            return _Spell(admission, next_admission, True)
        lapse = admission + self.longest
        end = lapse if admission > self.awaited_from else min(lapse, next_admission)
        return _Spell(admission, end, False)

    def _merged(self, spells: list[_Spell]) -> Iterator[_Spell]:
        stay, *later = sorted(spells)
        for spell in later:
            is_transfer = stay.is_discharged and self._follows_closely(stay.end, spell.start)
            if spell.start >= stay.end and not is_transfer:
                yield stay
                stay = spell
            elif spell.end >= stay.end:
                stay = spell._replace(start=stay.start)
        yield stay


def index_of_stay(stays: np.ndarray, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Which of the stays each time lies in, or -1."""
    if not len(stays):
        return np.full(len(time), -1)
    subjects = max(stays["subject"][-1], subject.max(initial=0)) + 1
    starts = Ragged.from_owners(stays["subject"], subjects, stays["start"])
    begun = starts.count_until(subject, time)
    latest = starts.offsets[subject] + begun - 1
    return np.where((begun > 0) & (time <= stays["end"][latest]), latest, -1)


def stay_at(stays: np.ndarray, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The stay that each time lies in. Where there is none, its `end` is NEVER."""
    none = records_of(STAY, subject=np.array([-1]), start=NEVER, end=NEVER, is_discharged=False)
    return np.concatenate([stays, none])[index_of_stay(stays, subject, time)]


def end_of_visit(stays: np.ndarray, subject: np.ndarray, time: np.ndarray, evening: np.ndarray) -> np.ndarray:
    """The end of the stay at each time, or of one begun by that `evening`, as after the emergency room. Else that."""
    now = stay_at(stays, subject, time)["end"]
    tonight = stay_at(stays, subject, evening)["end"]
    return np.select([now != NEVER, tonight != NEVER], [now, tonight], evening)


class StayCodes:
    """The codes of a data set that open and close stays. `in_use` marks those that some event has."""

    def __init__(self, ontology: Ontology, config: RecordsConfig, in_use: np.ndarray) -> None:
        self.admits = ontology.matching(config.admission_codes)
        self.discharges = ontology.matching(config.discharge_codes) & ~self.admits
        self.bounds = self.admits | self.discharges
        self.have_ends = bool((self.discharges & in_use).any())
        self._have_starts = bool((self.admits & in_use).any())
        self._config = config
        self._codes = ontology.codes
        self._suspects = np.zeros(len(ontology), bool)
        if config.admission_codes and not self._have_starts:
            looks_like_a_stay = ontology.codes.str.contains(_LIKE_A_STAY).to_numpy()
            self._suspects = looks_like_a_stay & ~ontology.matching(config.billing_codes)

    def stays(self, events: Events, data_end: int, counts: Counter[str]) -> np.ndarray:
        bounds = events.where(self.bounds.take(events.code)).dated()
        rules = StayRules.of(self._config, data_end if self.have_ends else NEVER)
        return rules.stays(bounds.subject, bounds.time, self.admits[bounds.code], counts)

    def is_in_hospital(
        self, shard: Shard, subject: np.ndarray, time: np.ndarray, discharged: np.ndarray
    ) -> np.ndarray:
        """`discharged` is the last discharge by each time, or ALWAYS. With no admissions, a record is one stay."""
        if not self._have_starts:
            return discharged == ALWAYS
        stay = stay_at(shard.stays, subject, time)
        # An admission with a date alone is at 23:59, even after that day's discharge. It counts from the first event.
        evening = end_of_day(time)
        tonight = stay_at(shard.stays, subject, evening)
        discharges = shard.history.where(self.discharges[shard.history.code]).times(len(shard))
        left = discharges.last_until(subject, evening, ALWAYS)
        is_swapped = (tonight["end"] == evening) & (tonight["start"] == left)
        has_come = shard.history.times(len(shard)).any_between(subject, time // DAY * DAY - 1, time)
        return np.select(
            [is_swapped, tonight["start"] == evening],
            [has_come & (time < left), has_come],
            (stay["end"] != NEVER) & (time < stay["end"]),
        )

    def once_a_stay(self, stays: np.ndarray, events: Events, kind: np.ndarray) -> np.ndarray:
        """When each event counts as an occurrence of its `kind`, or NEVER.

        Of a kind's admissions in one stay, only the first counts. Its discharges count when that stay ends.
        """
        counted = events.time.copy()
        rows = np.flatnonzero(self.bounds.take(events.code) & (events.time != ALWAYS))
        stay = index_of_stay(stays, events.subject[rows], events.time[rows])
        rows = rows[stay >= 0]
        stay = stay[stay >= 0]
        is_discharge = self.discharges[events.code[rows]]
        ends = np.where(stays["is_discharged"], stays["end"], NEVER)
        counted[rows[is_discharge]] = ends[stay[is_discharge]]
        order = np.lexsort((events.time[rows], stay, kind[rows]))
        order = order[~is_discharge[order]]
        admissions = rows[order]
        opens = firsts(kind[admissions], stay[order])
        earliest = events.time[admissions[opens]][np.cumsum(opens) - 1]
        counted[admissions[events.time[admissions] > earliest]] = NEVER
        return counted

    def moments(self, shard: Shard, events: Events) -> Events:
        """These events as prediction times, so that no transfer is one. They are in order."""
        time = self.once_a_stay(shard.stays, events, np.zeros(len(events.time), int))
        return events._replace(time=time).where((time != NEVER) & (time != ALWAYS)).in_order()

    def require_recognised(self, events: Events, subjects: int, billed: np.ndarray) -> None:
        """Refuses billing codes in what may be a stay that no setting names: they would be seen from the admission."""
        if not self._suspects.any():
            return
        longest = self._config.longest_stay_days * DAY
        alike = events.where(self._suspects[events.code] & (events.time != ALWAYS))
        bills = events.where(billed).in_order().times(subjects)
        is_near = bills.any_between(alike.subject, alike.time - longest, alike.time + longest)
        if len(codes := self._codes.gather(np.unique(alike.code[is_near]))):
            raise MotorError(
                f"The data has billing codes near codes that look like stays ({', '.join(codes[:3])}), but none "
                "matches records.admission_codes. A stay's diagnoses would be seen before they were made. Name its "
                "start and end with --set records.admission_codes and records.discharge_codes. If billing codes are "
                "already dated when they became known, --set 'records.admission_codes=[]'."
            )
