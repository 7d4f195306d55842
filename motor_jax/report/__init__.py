"""Tables, plots and pages of results. They know labels and predictions, and never a model."""
