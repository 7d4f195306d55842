"""Fewer rows that say nearly as much. One subject's rows, an hour or a day apart, are much alike."""

import numpy as np

from motor_jax.labels.file import Labels
from motor_jax.ragged import keyed_uniform

_LEAST_ROWS_EACH = 4  # on average
_SHARE_FOR_EVENTS = 0.5


def thinned(labels: Labels, most_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows to keep, and their weights, under which any weighted mean is unbiased. `labels` are in order.

    Rows with an event are thinned least. Every subject keeps some of each kind, evenly spaced from a random start.
    """
    subject_ids, subject = np.unique(labels.subject_ids, return_inverse=True)
    budget = max(most_rows, _LEAST_ROWS_EACH * len(subject_ids))
    if len(labels) <= budget:
        return np.arange(len(labels)), labels.weight
    has_event = labels.observed if labels.competing is None else labels.observed | labels.competing
    events, others = has_event.sum(), (~has_event).sum()
    for_events = min(events, max(_SHARE_FOR_EVENTS * budget, budget - others))
    rate = np.where(has_event, for_events / max(events, 1), (budget - for_events) / max(others, 1))

    stratum = 2 * subject + has_event
    sizes = np.bincount(stratum)
    place = np.argsort(np.argsort(stratum, kind="stable")) - (np.cumsum(sizes) - sizes)[stratum]
    size = sizes[stratum]
    wanted = np.ceil(rate * size).astype(int)
    start = (keyed_uniform(labels.subject_ids, has_event) * size).astype(int)
    kept = np.flatnonzero((place * wanted + start) % size < wanted)
    weight = (labels.weight * size / wanted)[kept]
    return kept, weight * labels.weight.mean() / weight.mean()
