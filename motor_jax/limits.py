"""Sizes past which data is refused at once, before it can exhaust a machine. docs/scale.md lists them."""

MOST_EVENTS_PER_SUBJECT = 5_000_000
MOST_TIMES_PER_SUBJECT = 100_000  # prediction times
MOST_CODES = 2_000_000
MOST_CODE_BYTES = 4_096
MOST_VALUE_BYTES = 10_000_000
MOST_GENERATIONS = 200  # of an ontology, from a code up to its furthest ancestor
MOST_OUTCOMES = 20_000  # of one command
MOST_HORIZONS = 1_000
MOST_THRESHOLDS = 1_000
MOST_SUBGROUPS = 200  # of one variable
MOST_BOOTSTRAPS = 100_000
MOST_LAYERS = 1_000
MOST_YAML_VALUES = 1_000_000

LONGEST_TOKEN_TEXT = 256  # no longer text can be a token, so readers need not hold it
