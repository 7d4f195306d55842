"""What a method predicts, its likelihood in NumPy, and its file."""
