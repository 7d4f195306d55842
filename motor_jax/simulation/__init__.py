"""Simulated records whose true hazards are known."""
