"""The `motor` command: argument parsing and progress only."""
