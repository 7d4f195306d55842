"""Proposing a map from one site's codes to those that a run knows."""
