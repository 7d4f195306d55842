"""A classifier that adds up its members' log odds: linear models of words and of states, and attention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from scipy import special

from motor_jax.io.arrays import read_archive
from motor_jax.messages import reading
from motor_jax.notes.ensemble.attention import attend
from motor_jax.notes.ensemble.spans import Spans
from motor_jax.notes.ensemble.words import VIEWS, Terms

STATES = "states"  # the view that is the mean of a note's spans
_FILE = "stack.npz"


@dataclass(frozen=True)
class Stack:
    terms: Mapping[str, Terms]  # by view
    weights: Mapping[str, np.ndarray]  # by view, as [features, labels]
    biases: np.ndarray
    # [labels, width], if it has attention
    queries: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    attention_weight: float = 0.0

    def logits(self, texts: Sequence[str], spans: Spans | None = None) -> np.ndarray:
        """[texts, labels]"""
        logits = np.tile(self.biases, (len(texts), 1))
        for view, terms in self.terms.items():
            logits += terms(texts) @ self.weights[view]
        if spans is not None:
            attended, _ = attend(spans, self.queries)
            logits += spans.means() @ self.weights[STATES] + self.attention_weight * attended
        return logits

    def probabilities(self, texts: Sequence[str], spans: Spans | None = None) -> np.ndarray:
        return special.expit(self.logits(texts, spans))

    def save(self, folder: Path) -> None:
        arrays = {"biases": self.biases, "queries": self.queries}
        arrays["attention_weight"] = np.array(self.attention_weight)
        arrays |= {f"{view}.weights": weights for view, weights in self.weights.items()}
        for view, terms in self.terms.items():
            arrays[f"{view}.terms"] = np.frombuffer("\n".join(terms.terms).encode(), np.uint8)
            arrays[f"{view}.idf"] = terms.idf
        np.savez_compressed(folder / _FILE, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with reading(folder / _FILE, "Copy the folder again."):
            arrays = read_archive(folder / _FILE)
            terms = {}
            for view in VIEWS:
                if f"{view}.terms" in arrays:
                    words = arrays[f"{view}.terms"].tobytes().decode().splitlines()
                    terms[view] = Terms(view, words, arrays[f"{view}.idf"])
            weights = {name.split(".")[0]: arrays[name] for name in arrays if name.endswith(".weights")}
            return cls(terms, weights, arrays["biases"], arrays["queries"], float(arrays["attention_weight"]))
