"""Sizes past which data is refused at once, before it can exhaust a machine. docs/scale.md lists them."""

MOST_EVENTS_PER_SUBJECT = 5_000_000
MOST_CODES = 2_000_000
MOST_CODE_BYTES = 4_096
MOST_VALUE_BYTES = 10_000_000

LONGEST_TOKEN_TEXT = 256  # no longer text can be a token, so readers need not hold it
