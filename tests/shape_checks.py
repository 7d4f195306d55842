"""Checks every call in the network against the shapes in its signature. pytest loads this before anything else."""

from beartype import BeartypeConf, beartype
from jaxtyping import install_import_hook

checked = beartype(conf=BeartypeConf(is_pep484_tower=True))  # an int will do for a float
install_import_hook(["motor_jax.model", "motor_jax.objectives"], f"{__name__}.checked")
