"""Labels and predictions, paired and scored by task, horizon and subgroup. It never knows a model."""
