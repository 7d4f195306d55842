"""Fitting a model of one outcome. Each method is a `Method` in its own file, and one line of this list."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from motor_jax.messages import MotorError

if TYPE_CHECKING:  # help text comes from the list, and must not wait for JAX
    from motor_jax.methods.method import Method

METHODS = {
    "probe": "adaptation.probe:PROBE",
    "auto": "auto:AUTO",
    "finetune": "adaptation.finetune:FINETUNE",
    "scratch": "adaptation.finetune:SCRATCH",
    "untrained": "adaptation.untrained:UNTRAINED",
    "cox": "baselines.cox:COX",
    "rsf": "baselines.forest:RSF",
    "deepsurv": "baselines.networks:DEEPSURV",
    "deephit": "baselines.networks:DEEPHIT",
    "dsm": "baselines.networks:DSM",
    "logistic": "baselines.logistic:LOGISTIC",
    "trees": "baselines.trees:TREES",
    "ensemble": "auto:ENSEMBLE",
    "age_sex": "baselines.age_sex:AGE_SEX",
}


def method_named(name: str) -> "Method":
    if name not in METHODS:
        raise MotorError(f"There is no method {name!r}. The methods are {', '.join(METHODS)}.")
    return resolve_name(f"{__name__}.{METHODS[name]}")


def methods_for(is_binary: bool) -> list[str]:
    """Those that take yes/no labels, or else times to an event."""
    return [name for name in METHODS if method_named(name).takes(is_binary)]
