"""From a hospital's export to a MEDS folder."""
