"""Clinical text."""
