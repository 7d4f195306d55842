"""The settings that follow the size of the data, where they are `auto`."""

import math

import numpy as np

from motor_jax.config.schema import AUTO, Config, flatten
from motor_jax.messages import log

_TOKENS_FOR_LEAST_DEPTH = 2_000_000
# On MEPS, each doubling of the width needs about six times the tokens to gain as much. See docs/results.md.
_TOKENS_FOR_WIDTH = {64: 0, 128: 8_000_000, 256: 64_000_000}
_SCORES = 8  # of the tuning loss, over a run
_TYPICAL_SUBJECTS = 100_000
_TYPICAL_TOKENS_EACH = 500


def for_subjects(config: Config, subjects: int) -> Config:
    """The most tokens and tasks. Both grow with the square root of the number of training subjects."""
    return _filled(
        config,
        {
            "corpus.vocabulary_size": _power_of_two(128 * subjects**0.5, 8_192, 65_536),
            "corpus.tasks": _power_of_two(2 * subjects**0.5, 64, 8_192),
        },
    )


def for_records(config: Config, lengths: np.ndarray) -> Config:
    """The network's shape and the length of training, from each training subject's number of tokens."""
    tokens = int(lengths.sum())
    width = max(width for width, least in _TOKENS_FOR_WIDTH.items() if tokens >= least)
    layers = int(np.clip(2 + math.log(tokens / _TOKENS_FOR_LEAST_DEPTH, 4) // 1, 2, 6))
    config = _filled(config, {"model.width": width, "model.layers": layers})
    model = config.model
    shape = {
        "model.mlp_width": 2 * model.width,
        "model.piece_width": model.width,
        "model.window": _power_of_two(np.quantile(lengths, 0.9) / model.layers, 64, 512),
    }
    return _for_tokens(_filled(config, shape), tokens)


def _for_tokens(config: Config, tokens: int) -> Config:
    """The length of training. A small corpus bears many passes, and a large one gets at least one."""
    train = config.train
    one_pass = tokens / (train.pack_tokens * train.packs_per_step)
    steps = _SCORES * math.ceil(max(one_pass, 70 * one_pass**0.5) / _SCORES)
    config = _filled(config, {"train.steps": steps})
    return _filled(config, {"train.tune_every": math.ceil(config.train.steps / _SCORES)})


def for_typical_data(
    config: Config, subjects: int = _TYPICAL_SUBJECTS, tokens_each: int = _TYPICAL_TOKENS_EACH
) -> Config:
    """For planning and benchmarks, which are given none. `subjects` are those that are trained on."""
    return for_records(for_subjects(config, subjects), np.broadcast_to(tokens_each, subjects))


def for_devices(config: Config, devices: int) -> Config:
    """A step grows until each device has an equal share."""
    packs = config.train.packs_per_step
    if packs % devices == 0:
        return config
    packs += -packs % devices
    log.info(f"train.packs_per_step is raised to {packs}, which {devices} devices can share equally.")
    return config.updated({"train.packs_per_step": packs})


def with_sizes_of(config: Config, sized: Config, section: str) -> Config:
    """With the values that `sized` found for that section."""
    return _filled(config, flatten({section: sized.as_json()[section]}))


def _filled(config: Config, values: dict[str, int]) -> Config:
    def is_auto(name: str) -> bool:
        section, key = name.split(".")
        return getattr(getattr(config, section), key) == AUTO

    return config.updated({name: value for name, value in values.items() if is_auto(name)})


def _power_of_two(size: float, least: int, most: int) -> int:
    return 2 ** round(math.log2(np.clip(size, least, most)))
