"""The first and the last day of an export, from how many events each day has.

Booked visits and mistyped years lie after it, and history that patients recalled lies before it. Such rows only
trickle.
"""

import numpy as np
from scipy import special

_STRAY_SHARE = 0.01
_STRAY_DAYS = 90
_BULK_SHARE = 0.85  # of the events, which lie before the end whatever comes after it
_STRETCHES = 8  # of whole weeks, that show the usual rate
_EVENTS_A_STRETCH = 5
_TRICKLE = 0.25  # of the usual rate
_EARLY_TRICKLE = 0.05  # records often grow, so it is lower at the start
_LEAST_EVENTS = 200
_LEAST_TO_GO_ON = 20  # events
_USUAL_RATE = (0.6, 3)  # as a ratio


def first_day(day: np.ndarray, count: np.ndarray) -> int:
    """From which events come at a twentieth of the rate of their second quarter, by the same CUSUM as `abrupt_end`."""
    through = np.cumsum(count)
    if through[-1] < _LEAST_EVENTS:
        return int(day[0])
    quarter, half = np.searchsorted(through, [through[-1] / 4, through[-1] / 2])
    per_day = through[-1] / 4 / (day[half] - day[quarter] + 1)
    excess = through - count - _EARLY_TRICKLE * per_day * day
    return int(day[np.argmin(excess[: quarter + 1])])


def abrupt_end(day: np.ndarray, count: np.ndarray) -> int | None:
    """The last day of a steady flow of events, if only a trickle comes after it. The days rise.

    It is the day that maximises the events so far less a quarter of those expected: Page's CUSUM. Each weekday has its
    own rate, so a quiet weekend is no end. Records that thin out slowly, as shifted dates do, have no such day.
    """
    if not len(day):
        return None
    through = np.cumsum(count)

    def events_by(days: np.ndarray) -> np.ndarray:
        return np.append(0, through)[np.searchsorted(day, days, "right")]

    bulk = int(np.searchsorted(through, _BULK_SHARE * through[-1]))
    enough = np.searchsorted(through, through[bulk] - _STRETCHES * _EVENTS_A_STRETCH)
    weeks = 1 + (day[bulk] - day[enough]) // (7 * _STRETCHES)
    window = 7 * weeks * _STRETCHES
    is_recent = (day > day[bulk] - window) & (day <= day[bulk])
    by_weekday = np.bincount(day[is_recent] % 7, count[is_recent], 7) / (weeks * _STRETCHES)
    expected = day // 7 * by_weekday.sum() + np.cumsum(by_weekday)[day % 7]
    end = bulk + int(np.argmax((through - _TRICKLE * expected)[bulk:]))

    if day[-1] - day[end] < 2:  # an export may hold a part of its last day
        return None
    is_a_trickle = special.pdtr(through[-1] - through[end], expected[-1] - expected[end]) < 1e-3
    before = np.diff(events_by(day[end] - 7 * weeks * np.arange(_STRETCHES, -1, -1)))
    was_steady = np.median(before) > before.mean() / 2 and np.sort(before)[1] > 0
    after = events_by(day[end] + window) - through[end]
    return int(day[end]) if is_a_trickle and was_steady and after < before.sum() * _TRICKLE else None


def goes_on_after(end: int, day: np.ndarray, count: np.ndarray) -> bool:
    """Whether these events keep their rate after that day, for a year or as long as they last. Bookings thin out."""
    is_later = day > end
    through = np.cumsum(count[is_later])
    if not is_later.any() or through[-1] < _LEAST_TO_GO_ON:
        return False
    window = min(day[is_later][np.searchsorted(through, 0.9 * through[-1])] - end, 365)
    before = count[(day > end - window) & ~is_later].sum()
    after = count[is_later & (day <= end + window)].sum()
    return bool(before and _USUAL_RATE[0] <= after / before <= _USUAL_RATE[1])


def last_day_but_strays(day: np.ndarray, count: np.ndarray, continuing: np.ndarray) -> int:
    """The day by which nearly all are counted, and from there on as long as the `continuing` days follow closely."""
    through = np.cumsum(count)
    bulk = day[np.searchsorted(through, (1 - _STRAY_SHARE) * through[-1])]
    later = np.unique([bulk, *continuing[continuing > bulk]])
    return int(later[np.argmax(np.diff(later, append=later[-1] + 2 * _STRAY_DAYS) > _STRAY_DAYS)])
