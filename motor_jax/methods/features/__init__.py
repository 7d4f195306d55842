"""What a method reads from the records: states, counts, and summaries of values."""
