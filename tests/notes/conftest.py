import jax
import pytest


@pytest.fixture(scope="module")
def _unoptimised():
    """A tiny BERT takes far longer to compile than to run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
