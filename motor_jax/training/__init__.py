"""One jitted step, one loop and its checkpoints, for any model and loss."""
