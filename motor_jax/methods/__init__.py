"""Ways to fit a task from labels, behind one `fit` and `predict`."""
