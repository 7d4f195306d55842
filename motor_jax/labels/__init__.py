"""Outcomes, prediction times and the labels file."""
