"""Findings in radiology reports, by phrases and rules."""
