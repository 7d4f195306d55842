"""Checking, timing and planning for a machine. It needs no data."""
