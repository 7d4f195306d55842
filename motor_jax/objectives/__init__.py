"""What pretraining predicts. Each objective is one file, and one line of this list."""

from pkgutil import resolve_name

from motor_jax.messages import MotorError
from motor_jax.objectives.objective import Objective

OBJECTIVES = {
    "time_to_event": "time_to_event:TimeToEvent",
    "next_code": "next_code:NextCode",
    "next_value": "next_value:NextValue",
}


def objective_named(name: str) -> type[Objective]:
    if name not in OBJECTIVES:
        raise MotorError(f"There is no objective {name!r}. The objectives are {', '.join(OBJECTIVES)}.")
    return resolve_name(f"{__name__}.{OBJECTIVES[name]}")
