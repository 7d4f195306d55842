"""What every method has."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from motor_jax.methods.features.cache import Features
from motor_jax.methods.features.reader import Reader
from motor_jax.methods.fitted import Choice, Member
from motor_jax.methods.predictors import Importance
from motor_jax.methods.problem import Problem, Search


class Combination(NamedTuple):
    readers: Sequence[Reader]
    members: Sequence[Member]
    choice: Choice


class Method(NamedTuple):
    reader: Callable[[Features, Problem], Reader]  # chooses what it reads from the records
    fit_head: Callable[[Any, Problem], Search]  # from what the reader gives for the problem's labels
    # A dataclass of arrays, called on features. A MODEL stores its fields by name, so a new name needs a migration.
    head: type
    sections: tuple[str, ...] = ()  # of the settings, beside `fit`
    times: bool = True  # whether it takes time-to-event labels
    yes_no: bool = False
    needs_run: bool = False
    # Trains the encoder with the outcome's head, in place of `reader` and `fit_head`. Its best is a pair of the two.
    adapt: Callable[[Features, Problem, Path], Search] | None = None
    combine: Callable[[Features, Problem], Combination] | None = (
        None  # fits other methods, in place of its own
    )
    uses_pretrained_weights: bool = True  # if it needs a run
    importance: Importance | None = None  # if it reads columns, and can say how much each matters

    def takes(self, is_binary: bool) -> bool:
        """Whether it fits yes/no labels, or else times to an event."""
        return self.yes_no if is_binary else self.times
