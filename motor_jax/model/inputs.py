"""The fixed-shape arrays that the network reads."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from motor_jax.kernels.targets import Targets

PADDING_TOKEN = 0
START_TOKEN = 1  # opens every record, so that an empty history has a state too
UNKNOWN_DAYS = -1.0


class Blends(NamedTuple):
    """Each token's embedding as a weighted sum of rows of the table. It comes from the vocabulary."""

    rows: Int[np.ndarray, "vocabulary parts"]
    weights: Float[np.ndarray, "vocabulary parts"]


class Tokens(NamedTuple):
    """Segments of records, end to end, then padding as a segment of its own."""

    token: Int[Array, " tokens"]
    segment: Int[Array, " tokens"]  # rises from 0
    minute: Int[Array, " tokens"]  # from an origin per subject
    age_days: Float[Array, " tokens"]  # or UNKNOWN_DAYS
    gap_days: Float[Array, " tokens"]  # since the token before, or UNKNOWN_DAYS
    static_token: Int[Array, " facts"]
    static_segment: Int[Array, " facts"]  # padding has the number of tokens


class Rows(NamedTuple):
    """Moments to predict from."""

    position: Int[Array, " rows"]  # of the last token at or before the moment
    age_days: Float[Array, " rows"]  # or UNKNOWN_DAYS
    wait_days: Float[Array, " rows"]  # since that token, or UNKNOWN_DAYS for an empty history


class Pack(NamedTuple):
    tokens: Tokens
    rows: Rows
    targets: Targets
