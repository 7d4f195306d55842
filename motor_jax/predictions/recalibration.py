"""A correction of a model's level and slope (Steyerberg and others, Statistics in Medicine 2004).

    z′ = c + level + slope · (z − c)

z is a log hazard, or the log odds. c is the log of the mean hazard in that piece, so the slope changes how far
subjects differ and not how the hazard changes with time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from motor_jax.predictions.curves import BinaryPredictions, Predicted

HAZARDS = {"outcome": "hazards_per_day", "death": "competing_hazards_per_day"}  # a field of Curves, by event


class Correction(NamedTuple):
    level: float
    slope: float
    centres: Sequence[float]  # c, for each piece

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return np.add(self.centres, self.level) + self.slope * (z - self.centres)

    def inverse(self) -> "Correction":
        return Correction(-self.level / self.slope, 1 / self.slope, self.centres)


def linear_predictor(predicted: Predicted, event: str) -> np.ndarray:
    """z, as [rows, pieces]."""
    if isinstance(predicted, BinaryPredictions):
        return logit(np.clip(predicted.probability.astype(float), 1e-15, 1 - 1e-15))[:, None]
    return np.log(np.maximum(getattr(predicted, HAZARDS[event]).astype(float), np.finfo(np.float32).tiny))


def corrected(
    predicted: Predicted, corrections: Mapping[str, Mapping[str, Any]], undo: bool = False
) -> Predicted:
    """`corrections` has the fields of one for each event."""
    for event, fields in corrections.items():
        correction = Correction(**fields).inverse() if undo else Correction(**fields)
        z = linear_predictor(predicted, event)
        # A gap at the start changes the number of pieces, and the later ones stay as they were.
        centres = np.pad(correction.centres, (z.shape[1], 0), "edge")[-z.shape[1] :]
        z = correction._replace(centres=centres.tolist())(z)
        if isinstance(predicted, BinaryPredictions):
            predicted = BinaryPredictions(expit(z[:, 0]))
        else:
            predicted = replace(
                predicted, **{HAZARDS[event]: np.exp(z) * (getattr(predicted, HAZARDS[event]) > 0)}
            )
    return predicted
