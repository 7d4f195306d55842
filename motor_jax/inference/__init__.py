"""What a run gives with no labels: states and forecasts."""
