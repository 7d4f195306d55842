"""From a corpus to a run, and what shows whether it is learning."""
