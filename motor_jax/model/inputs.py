"""The fixed-shape arrays that the network reads."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from motor_jax.kernels.targets import Targets
from motor_jax.model.tokens import PADDING_TOKEN

UNKNOWN_DAYS = -1.0


class Readings(NamedTuple):
    """The measurements behind the chart, by variable and then by position, and then padding."""

    counts: Int[Array, " variables"]
    position: Int[Array, " readings"]  # the first that knows of it. Padding has the number of tokens
    summary: Float[Array, "readings summaries"]  # of its variable so far: see SUMMARIES
    minute: Int[Array, " readings"]
    second: Float[Array, " readings"]


class Tokens(NamedTuple):
    """Segments of records, end to end, then padding as a segment of its own."""

    token: Int[Array, " tokens"]
    segment: Int[Array, " tokens"]  # rises from 0
    minute: Int[Array, " tokens"]  # from an origin per subject
    second: Float[Array, " tokens"]  # past that minute
    age_days: Float[Array, " tokens"]  # or UNKNOWN_DAYS
    gap_days: Float[Array, " tokens"]  # since the token before, or UNKNOWN_DAYS
    record_days: Float[Array, " tokens"]  # since the record began
    static_token: Int[Array, " facts"]
    static_segment: Int[Array, " facts"]  # padding has the number of tokens
    is_earlier: Bool[Array, " facts"]  # not a static fact, but a code's latest token from before its segment
    value: Float[Array, " tokens"]  # the event's number as it was recorded, or NaN
    static_value: Float[Array, " facts"]
    readings: Readings
    # Where tokens are sets: each of their rows of the embedding table, and its token's position, which rises.
    set_row: Int[Array | np.ndarray, " members"] = np.zeros(0, np.int32)
    # Padding has the number of tokens.
    set_position: Int[Array | np.ndarray, " members"] = np.zeros(0, np.int32)

    @property
    def size(self) -> Float[Array, ""]:
        """How many are not padding."""
        return jnp.sum(self.token != PADDING_TOKEN, dtype=jnp.float32)


class Rows(NamedTuple):
    """Moments to predict from."""

    position: Int[Array, " rows"]  # of the last token at or before the moment
    age_days: Float[Array, " rows"]  # or UNKNOWN_DAYS
    wait_days: Float[Array, " rows"]  # since that token, or UNKNOWN_DAYS for an empty history
    record_days: Float[Array, " rows"]


class Pack(NamedTuple):
    tokens: Tokens
    rows: Rows
    targets: Targets
    # See VALUE_TARGETS. NaN where there is none, and of no variables unless a head `needs_next_values`.
    next_values: Float[Array, "rows variables targets"]

    @property
    def has_row(self) -> Bool[Array | np.ndarray, " rows"]:
        """False for padding, whose position is that of a real token."""
        return self.targets.follow_up_minutes > 0
