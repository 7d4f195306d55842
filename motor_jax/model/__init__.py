"""The network, in Flax NNX. Knows no files."""
