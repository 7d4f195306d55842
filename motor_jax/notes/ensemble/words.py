"""A note as sparse vectors of its words, in several views."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

_HEADING = re.compile(r"(?:[^\W\d]| ){2,40}(?=:)")
_OPENING_WORDS = 40
_MOST_NOTES_FOR_PAIRS = 5_000  # the number of distinct pairs of words grows nearly as fast as the text


class View(NamedTuple):
    part: Callable[[str], str] = str
    longest: int = 1  # words in a term
    least_notes: int = 1
    is_weighted: bool = True  # by TF-IDF. If not, a term is 1 wherever it is present

    def counter(self, **options: Any) -> CountVectorizer:
        return CountVectorizer(strip_accents="unicode", ngram_range=(1, self.longest), **options)


VIEWS = {
    "words": View(),
    "present": View(least_notes=2, is_weighted=False),
    "pairs": View(longest=2, least_notes=2),
    "opening": View(lambda text: " ".join(text.split(maxsplit=_OPENING_WORDS)[:_OPENING_WORDS])),
    "headings": View(lambda text: " ".join(_HEADING.findall(text)), longest=2),
}


@dataclass(frozen=True)
class Terms:
    """The columns of one view. A stored classifier names its views, so what one means must never change."""

    view: str
    terms: Sequence[str]
    idf: np.ndarray

    @classmethod
    def learnt_from(cls, view: str, texts: Sequence[str]) -> Self:
        settings = VIEWS[view]
        stride = -(-len(texts) // _MOST_NOTES_FOR_PAIRS) if settings.longest > 1 else 1
        counter = settings.counter(min_df=settings.least_notes)
        try:
            counts = counter.fit_transform(settings.part(texts[at]) for at in range(0, len(texts), stride))
        except ValueError:  # there is no term
            return cls(view, [], np.zeros(0))
        notes_with = np.bincount(counts.indices, minlength=counts.shape[1])
        idf = 1 + np.log((1 + counts.shape[0]) / (1 + notes_with))
        return cls(view, counter.get_feature_names_out().tolist(), idf)

    def __call__(self, texts: Sequence[str]) -> sparse.csr_matrix:
        if not self.terms:
            return sparse.csr_matrix((len(texts), 0))
        settings = VIEWS[self.view]
        counts = settings.counter(vocabulary=self.terms, dtype=np.float64).transform(
            map(settings.part, texts)
        )
        if not settings.is_weighted:
            return counts.sign()
        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return normalize(counts, copy=False)
