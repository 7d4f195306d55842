"""The baseline for notes: a logistic regression for each label, on the TF-IDF of the whole note's words."""

from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from motor_jax.messages import MotorError, show_progress
from motor_jax.notes.precision import macro_average_precision
from motor_jax.notes.table import Notes, train_and_tuning

_INVERSE_PENALTIES = (0.1, 1.0, 10.0, 100.0, 1_000.0)


def tfidf_probabilities(notes: Notes, scored: Notes) -> tuple[np.ndarray, float]:
    """For `scored`, from the train split, and the inverse penalty C that did best on tuning."""
    train, tuning = train_and_tuning(notes)
    words = TfidfVectorizer(sublinear_tf=True, strip_accents="unicode")
    try:
        features = words.fit_transform(train.texts)
    except ValueError as error:
        raise MotorError(f"{notes.source}: its train notes have no words. Check the column text.") from error
    asked = words.transform(tuning.texts + scored.texts)
    tried = {}
    for done, inverse in enumerate(_INVERSE_PENALTIES, 1):
        tried[inverse] = np.stack([_one(features, own, inverse, asked) for own in train.answers.T], axis=1)
        show_progress("Fitting TF-IDF", done, len(_INVERSE_PENALTIES))
    best = max(tried, key=lambda own: macro_average_precision(tuning.answers, tried[own][: len(tuning)]))
    return tried[best][len(tuning) :], best


def _one(features: Any, answers: np.ndarray, inverse_penalty: float, asked: Any) -> np.ndarray:
    if answers.all() or not answers.any():
        return np.full(asked.shape[0], answers.mean())
    model = LogisticRegression(C=inverse_penalty, solver="liblinear", random_state=0)
    return model.fit(features, answers).predict_proba(asked)[:, 1]
