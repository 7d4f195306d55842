"""Methods that need no pretraining."""
