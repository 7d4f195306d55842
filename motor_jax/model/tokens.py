"""What a vocabulary and the network agree on. It needs no JAX, so neither does preparing data."""

from typing import NamedTuple

import numpy as np

PADDING_TOKEN = 0
START_TOKEN = 1  # opens every record, so that an empty history has a state too
CHART_TOKEN = START_TOKEN  # a moment's measurements share one position, which likewise has no code

SUMMARIES = ("last", "change", "recent mean", "mean", "lowest", "highest", "count")
CHART_FEATURES = (*SUMMARIES, "since", "now")
VALUE_TARGETS = ("next", "coming mean")


class TokenComposition(NamedTuple):
    """Each token's embedding as a weighted sum of rows of the table. It comes from the vocabulary."""

    rows: np.ndarray  # [vocabulary, parts]
    weights: np.ndarray  # [vocabulary, parts]
    codes: np.ndarray  # [vocabulary]: the same for all of a code's bins and texts
    variables: int = 0  # of the chart
    chart_share: float = 0.0  # of the codes that a subject has, those that are variables
    has_sets: bool = False  # if so, each pack lists its own tokens' rows, as FEMR's tokens need
