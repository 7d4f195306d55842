"""Settings: their schema, loading them, and the sizes that follow the data."""
