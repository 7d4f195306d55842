"""Matches by the similarity of descriptions: of their letters, and with a sentence encoder, of their meaning.

The constants were chosen on MEPS's ICD-10 and ICD-9 categories, against the General Equivalence Mappings.
"""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer

from motor_jax.io.outputs import PathLike
from motor_jax.mapping.known import MATCHES, Known
from motor_jax.messages import log

WORDS = "words"
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CANDIDATES = 5

_MEANING_SHARE = 0.7
_HUB_PENALTY = 0.5  # for a known description that is like many (Conneau and others, 2018)
_PER_LOG_SUBJECTS = 0.015
# The similarity at which half the matches are right, and the log odds that each unit adds.
_CALIBRATION = {"words": (0.52, 6.5), "description": (0.6, 9.0)}
_PAIRS_AT_ONCE = 2**23
_SHORT_FORMS = {
    "dis": "disease",
    "dx": "diagnosis",
    "fx": "fracture",
    "hx": "history",
    "nec": "other",
    "nos": "unspecified",
    "oth": "other",
    "w": "with",
    "wo": "without",
}
# A code of one of these is never matched to one of another.
_DOMAINS = [
    r"(?i)^(ICD(9|10)(CM)?|DIAGNOSIS|CONDITION|DX)/",
    r"(?i)^(ICD9Proc|ICD10PCS|CPT4?|HCPCS|PROCEDURE)/",
    r"(?i)^(RxNorm[^/]*|NDC|ATC|MEDICATION|DRUG|RX)/",
    r"(?i)^(LOINC|LAB|MEASUREMENT)/",
]


def by_description(codes: pl.DataFrame, known: Known, encoder: PathLike | None) -> pl.DataFrame:
    """A few candidates for each `code`, the best first, from its `description` or else the words in the code itself."""
    codes = _worded(codes)
    # An imported run also reads many codes that have no token of their own, and has no counts of subjects.
    targets = _worded(
        known.codes.join(known.catalogue.vocabulary.table, "code", "semi", maintain_order="left")
    )
    if codes.is_empty() or targets.is_empty():
        return MATCHES.to_frame()
    if encoder is None:
        has_bert = all(map(find_spec, ("huggingface_hub", "safetensors", "tokenizers")))
        encoder = DEFAULT_ENCODER if has_bert else WORDS
    log.info(f"Comparing {len(codes):,} descriptions with {len(targets):,}, by {encoder}")
    similarity = _Similarity(codes, targets, encoder)
    nearest = np.zeros((0, len(targets)), np.float32)
    for _, part in similarity.parts():
        nearest = np.sort(np.vstack([nearest, np.maximum(part, 0)]), axis=0)[-CANDIDATES:]
    bonus = _PER_LOG_SUBJECTS * np.log(
        targets["subjects"].fill_null(1).to_numpy()
    ) - _HUB_PENALTY * nearest.mean(axis=0)
    method = WORDS if encoder == WORDS else "description"
    middle, slope = _CALIBRATION[method]
    found = []
    for rows, part in similarity.parts():
        best = np.argsort(-(part + bonus + (part > 0.999)), axis=1, kind="stable")[:, :CANDIDATES]
        alike = np.take_along_axis(part, best, axis=1).ravel()
        matches = {
            "code": codes["code"].gather(np.repeat(rows, best.shape[1])),
            "to_code": targets["code"].gather(best.ravel()),
            "method": method,
            "confidence": expit(slope * (alike - middle)),
        }
        found.append(pl.DataFrame(matches, MATCHES).filter(alike > 0))
    return pl.concat(found)


def _worded(codes: pl.DataFrame) -> pl.DataFrame:
    """With `words` and `domain`. A code with a number in it says too little of itself."""
    code = pl.col("code")
    code_words = pl.when(~code.str.contains(r"\d")).then(code.str.replace(r"^[^/]*/", ""))
    domains = [pl.when(code.str.contains(pattern)).then(number) for number, pattern in enumerate(_DOMAINS, 1)]
    codes = codes.with_columns(words=pl.coalesce("description", code_words), domain=pl.coalesce(*domains, 0))
    return codes.filter(pl.col("words").str.contains(r"\p{L}"))


def spelt_out(texts: Sequence[str], others: Sequence[str]) -> list[str]:
    """In lower case. A word that the others lack, such as malig, becomes their commonest one that it begins."""

    def words_of(text: str) -> list[str]:
        return re.findall(r"[^\W_]+", text.casefold())

    counts = Counter(word for text in others for word in words_of(text))
    ordered = sorted(counts)

    def whole(word: str) -> str:
        if word in _SHORT_FORMS or word in counts or len(word) < 3 or not word.isalpha():
            return _SHORT_FORMS.get(word, word)
        longer = ordered[bisect(ordered, word) : bisect(ordered, word + "\U0010ffff")]
        return max(
            (full for full in longer if len(full) > len(word) + 1), key=counts.__getitem__, default=word
        )

    return [" ".join(map(whole, words_of(text))) for text in texts]


class _Similarity:
    def __init__(self, codes: pl.DataFrame, targets: pl.DataFrame, encoder: PathLike) -> None:
        ours = codes["words"].to_list()
        theirs = targets["words"].to_list()
        texts = spelt_out(ours, theirs) + spelt_out(theirs, ours)
        letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, dtype=np.float32)
        self._letters = letters.fit_transform(texts)
        self._domains = np.concatenate([codes["domain"], targets["domain"]])
        self._codes = len(codes)
        self._meanings = None
        if encoder != WORDS:
            from motor_jax.notes.bert.sentences import encode_sentences  # it needs the notes extra

            self._meanings = encode_sentences(encoder, texts)

    def parts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the codes' rows, and their similarity to each target."""
        targets = slice(self._codes, None)
        letters = self._letters[targets].T.tocsr()
        size = max(_PAIRS_AT_ONCE // letters.shape[1], 1)
        for rows in np.split(np.arange(self._codes), range(size, self._codes, size)):
            part = (self._letters[rows] @ letters).toarray()
            if self._meanings is not None:
                part += _MEANING_SHARE * (self._meanings[rows] @ self._meanings[targets].T - part)
            ours = self._domains[rows, None]
            theirs = self._domains[targets]
            yield rows, np.where((ours == theirs) | (ours == 0) | (theirs == 0), part, np.float32(-1))
