"""BERT: the network, its files, and the examples that it trains on."""

from importlib.util import find_spec

from motor_jax.messages import MotorError

if _missing := [name for name in ("huggingface_hub", "safetensors", "tokenizers") if not find_spec(name)]:
    raise MotorError(f"BERT needs {', '.join(_missing)}: install motor-jax with its `notes` extra.")
