"""Times are int64 microseconds since 1970, which alone decide what is earlier and later."""

import datetime

import numpy as np

MINUTE = 60_000_000
HOUR = 60 * MINUTE
MINUTES_PER_DAY = 1_440
DAY = MINUTES_PER_DAY * MINUTE

# Far enough out to order before and after every real time, near enough that differences fit in int64.
ALWAYS = -(2**61)  # the time of a static fact
NEVER = 2**61  # the time of something that did not happen, or is not known


def end_of_day(time: np.ndarray) -> np.ndarray:
    """23:59 on the same day, or the time itself within that last minute."""
    return np.maximum(time, time // DAY * DAY + DAY - MINUTE)


def date_of(time: int) -> datetime.date:
    return datetime.date(1970, 1, 1) + datetime.timedelta(int(time // DAY))


def end_of_date(date: datetime.date) -> int:
    return (date - datetime.date(1970, 1, 1)).days * DAY + DAY - MINUTE
