"""Why a model gave one prediction."""
