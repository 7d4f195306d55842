"""The members of a stack. Each learns from train, and takes the penalty that does best on tuning."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn.feature_selection import chi2
from sklearn.linear_model import LogisticRegression, Ridge

from motor_jax.io.arrays import read_array
from motor_jax.messages import MotorError, show_progress
from motor_jax.notes.ensemble import attention
from motor_jax.notes.ensemble.spans import Spans, read_spans, unit
from motor_jax.notes.ensemble.stack import STATES
from motor_jax.notes.ensemble.words import Terms
from motor_jax.notes.precision import macro_average_precision
from motor_jax.notes.reading.table import Notes
from motor_jax.parallel.cores import one_thread_each
from motor_jax.parallel.journal import Parts, Work

if TYPE_CHECKING:
    from motor_jax.notes.bert.sentences import FrozenBert

_NOTES_AT_ONCE = 200
_TFIDF_INVERSE_PENALTIES = (0.1, 1.0, 10.0, 100.0, 1_000.0)
_KEYWORD_INVERSE_PENALTIES = (0.1, 0.3, 1.0)
_RIDGE_PENALTIES = (0.3, 1.0, 3.0)
_ATTENTION_PENALTY = 0.05
_RIDGE_SHARES = {"pairs": 1.0, "opening": 0.2, "headings": 0.2, STATES: 0.2}  # of a row's squared length
_TELLING_WORDS = 3


class BaseLearner(NamedTuple):
    weights: Mapping[str, np.ndarray]  # by view
    scores: np.ndarray  # [tuning notes, labels]
    setting: float  # the penalty, or its inverse, that it was fitted with
    queries: np.ndarray | None = None


class Splits:
    """The train and tuning notes, and each view of them once it is asked for."""

    def __init__(self, train: Notes, tuning: Notes) -> None:
        self.train = train
        self.tuning = tuning
        self.answers = train.answers
        self.prior = special.logit((self.answers.sum(axis=0) + 0.5) / (len(train) + 1))
        self.terms: dict[str, Terms] = {}

    def seen_as(self, view: str) -> tuple[Any, Any]:
        terms = self.terms[view] = self.terms.get(view) or Terms.learnt_from(view, self.train.texts)
        return terms(self.train.texts), terms(self.tuning.texts)

    @one_thread_each()
    def best(self, title: str, fit: Callable[[float], BaseLearner], settings: Sequence[float]) -> BaseLearner:
        def tried() -> Iterable[BaseLearner]:
            for done, setting in enumerate(settings, 1):
                yield fit(setting)
                show_progress(title, done, len(settings))

        answers = self.tuning.answers
        return max(tried(), key=lambda member: macro_average_precision(answers, member.scores))


def tfidf(splits: Splits) -> BaseLearner:
    """The baseline: a logistic regression on the TF-IDF of the whole note's words."""
    member = _logistic("Fitting TF-IDF", splits, "words", _TFIDF_INVERSE_PENALTIES, l1_ratio=0)
    if not splits.terms["words"].terms:
        raise MotorError(f"{splits.train.source}: its train notes have no words. Check the column text.")
    return member


def keywords(splits: Splits) -> BaseLearner:
    """A lasso on which words are present. TF-IDF waters down the one word that names a diagnosis in a long note."""
    return _logistic("Fitting keywords", splits, "present", _KEYWORD_INVERSE_PENALTIES, l1_ratio=1)


def _logistic(
    title: str, splits: Splits, view: str, inverse_penalties: Sequence[float], l1_ratio: int
) -> BaseLearner:
    features, asked = splits.seen_as(view)

    def fit(inverse: float) -> BaseLearner:
        weights = np.zeros((features.shape[1], splits.answers.shape[1]))
        for label, is_positive in enumerate(splits.answers.T):
            if len(weights) and is_positive.any() and not is_positive.all():
                model = LogisticRegression(C=inverse, l1_ratio=l1_ratio, solver="liblinear", random_state=0)
                weights[:, label] = model.fit(features, is_positive).coef_[0]
        return BaseLearner({view: weights}, asked @ weights, inverse)

    return splits.best(title, fit, inverse_penalties)


def ridge(splits: Splits, views: Sequence[str], means: Sequence[np.ndarray] = ()) -> BaseLearner:
    """Least squares on several views at once. `means` are the states of train and of tuning."""
    pairs = {view: splits.seen_as(view) for view in views}
    scales = {view: _RIDGE_SHARES[view] ** 0.5 for view in views}
    if means:
        pairs[STATES] = sparse.csr_matrix(means[0]), sparse.csr_matrix(means[1])
        scales[STATES] = (_RIDGE_SHARES[STATES] / max(float(means[0].var(axis=0).sum()), 1e-6)) ** 0.5
    edges = np.cumsum([train.shape[1] for train, _ in pairs.values()])
    features, asked = (
        sparse.hstack([scales[view] * pairs[view][split] for view in pairs], "csr", np.float64)
        for split in (0, 1)
    )
    del pairs

    def fit(penalty: float) -> BaseLearner:
        model = Ridge(penalty, solver="sparse_cg", copy_X=False).fit(features, splits.answers.astype(float))
        weights = model.coef_.reshape(-1, edges[-1]).T
        parts = zip(scales, np.split(weights, edges[:-1]), strict=True)
        return BaseLearner({view: scales[view] * part for view, part in parts}, asked @ weights, penalty)

    return splits.best("Fitting a ridge", fit, _RIDGE_PENALTIES)


def first_queries(
    splits: Splits, descriptions: Sequence[str], encode: Callable[[Sequence[str]], np.ndarray]
) -> np.ndarray:
    """Between each label's description and the words that mark it most in train, as a name such as R52 says nothing."""
    present, _ = splits.seen_as("present")
    terms = np.array(splits.terms["present"].terms, object)
    telling = []
    for description, is_positive in zip(descriptions, splits.answers.T, strict=True):
        if not len(terms) or is_positive.all() or not is_positive.any():
            telling.append(description)
            continue
        is_commoner = (
            present.T @ is_positive / is_positive.sum() > present.T @ ~is_positive / (~is_positive).sum()
        )
        telling.append(
            " ".join(terms[np.argsort(-chi2(present, is_positive)[0] * is_commoner)[:_TELLING_WORDS]])
        )
    return unit(encode(descriptions) + encode(telling)).astype(float)


def frozen_members(
    splits: Splits, bert: "FrozenBert", descriptions: Sequence[str], views: Sequence[str], work: Work
) -> dict[str, BaseLearner]:
    """A ridge on a frozen BERT's mean state beside those `views` of the words, and attention."""
    train, tuning = (_on_disk(bert, notes, work) for notes in (splits.train, splits.tuning))
    start = first_queries(splits, descriptions, bert.means)
    means = [np.concatenate([block.means() for block in blocks()]) for blocks in (train, tuning)]
    queries = attention.fit_queries(train, splits.answers, splits.prior, start, _ATTENTION_PENALTY)
    attending = BaseLearner({}, attention.scores_of(tuning, queries), _ATTENTION_PENALTY, queries)
    return {"ridge": ridge(splits, views, means), "attention": attending}


def _on_disk(bert: "FrozenBert", notes: Notes, work: Work) -> attention.Blocks:
    """The spans are computed once, and kept."""
    folder = work.scratch()
    texts = notes.texts

    def encode(first: int) -> Parts:
        spans, _ = read_spans(bert, texts[first : first + _NOTES_AT_ONCE])
        if not np.isfinite(spans.vectors).all():
            raise MotorError(
                f"{bert.stored.name}: gives states that are not finite. Copy or download it again."
            )
        np.save(folder / f"{first}.npy", spans.vectors.astype(np.float16))
        return {"counts": spans.counts}

    firsts = range(0, len(texts), _NOTES_AT_ONCE)
    done = work.map_here(f"Reading {notes.table['split'][0]} notes", encode, firsts)
    files = {folder / f"{first}.npy": parts["counts"] for first, parts in zip(firsts, done, strict=True)}

    def blocks() -> Iterator[Spans]:
        return (Spans(read_array(file).astype(np.float32), counts) for file, counts in files.items())

    return blocks
