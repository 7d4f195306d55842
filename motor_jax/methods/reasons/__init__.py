"""The reasons for a risk, found by asking the model about edited copies of a record."""
