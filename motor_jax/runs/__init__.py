"""A run: pretraining it, its files, and embeddings from it."""
