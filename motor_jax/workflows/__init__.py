"""Jobs that chain several steps."""
