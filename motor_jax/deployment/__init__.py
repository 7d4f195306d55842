"""Putting a model to use: scoring current patients, watching for drift, and handing it to another team."""
