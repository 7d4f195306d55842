"""Tables of notes, as clean texts with their labels and splits."""
