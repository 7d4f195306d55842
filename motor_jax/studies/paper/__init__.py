"""The studies of the MOTOR paper, on any MEDS folder."""
