"""MEDS in and out: subjects, splits, the ontology, corrected events and the simulator."""
