"""Metrics, their bootstrap and the report. Knows labels and curves, never a model."""
