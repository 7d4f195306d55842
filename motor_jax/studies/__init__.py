"""Whole studies: the demo, comparisons of methods, and those of both papers."""
