"""Presets and task definitions, as YAML files."""
