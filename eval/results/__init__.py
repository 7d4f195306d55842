"""The evidence of docs/results.md. `python -m eval.results --help` says how to make it."""
