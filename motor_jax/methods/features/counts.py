"""Count features: how often each code, ancestor, binned value and text occurs by the prediction time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from motor_jax.config.schema import CorpusConfig
from motor_jax.corpus.statistics import CodeCounts, count_codes
from motor_jax.corpus.tokenizer import Tokenizer
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.labels.file import Labels
from motor_jax.model.tokens import PADDING_TOKEN
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import Ragged, spans
from motor_jax.records.clock import DAY, NEVER
from motor_jax.records.dataset import Dataset
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Shard

_MOST_FEATURES = 2**20

RowsJob = Callable[[Shard, np.ndarray, np.ndarray], sparse.csr_array]


@dataclass(frozen=True)
class Matrix:
    """A row for each label. The first `counts` columns are counts, and the rest are measures such as age."""

    values: sparse.csr_array
    counts: int

    def __getitem__(self, rows: np.ndarray) -> "Matrix":
        return replace(self, values=self.values[rows])

    def logged(self) -> sparse.csr_array:
        """With log(1 + count) for each count."""
        values = self.values.astype(float)
        is_count = values.indices < self.counts
        values.data[is_count] = np.log1p(values.data[is_count])
        return values

    def common(self, subject_ids: np.ndarray, min_subjects: int) -> np.ndarray:
        """Marks the measures, and the counts that so many of the rows' subjects have."""
        _, subject = np.unique(subject_ids, return_inverse=True)
        owns = sparse.csr_array((np.ones(len(subject)), (subject, np.arange(len(subject)))))
        subjects = np.bincount((owns @ self.values).indices, minlength=self.values.shape[1])
        return (subjects >= min_subjects) | (np.arange(len(subjects)) >= self.counts)


def count_vocabulary(dataset: Dataset, train: Labels, config: CorpusConfig, min_subjects: int) -> Vocabulary:
    counts = CodeCounts(dataset.ontology, dataset.work.scratch())
    job = partial(count_codes, ontology=dataset.ontology, longest_text=config.longest_text)
    subjects = dataset.find(train.subject_ids, train.path)
    for parts in dataset.until(train.until).map("Counting codes", job, subjects):
        counts.add(parts)
    return Vocabulary.choose(counts, _MOST_FEATURES, min_subjects, config.value_bins, dataset)


def feature_counter(
    vocabulary: Vocabulary, age_knots_years: tuple[float, ...], ontology: Ontology
) -> RowsJob:
    """Gives the columns of counts and of age. An event counts for its token and for each token that implies."""
    relatives = vocabulary.relatives
    size = len(vocabulary)
    implies = sparse.csr_array(
        (np.ones(len(relatives.items)), relatives.items, relatives.offsets), (size, size)
    )
    tokenizer = Tokenizer(vocabulary, ontology)
    knots_decades = np.array(age_knots_years) / 10
    return partial(_shard_features, tokenizer, implies + sparse.eye_array(size), knots_decades)


def sparse_rows(dataset: Dataset, labels: Labels, title: str, job: RowsJob) -> sparse.csr_array:
    """What `job(shard, subject, time)` gives for each label, in their order."""
    blocks = []
    rows = []
    subjects = dataset.find(labels.subject_ids, labels.path)
    for own, parts in dataset.map_rows(title, partial(_as_parts, job), subjects, labels.times):
        blocks.append(
            sparse.csr_array(
                (parts["values"], parts["columns"], parts["offsets"]), (len(own), parts["width"])
            )
        )
        rows.append(own)
    return sparse.vstack(blocks, "csr")[np.argsort(np.concatenate(rows))]


def _as_parts(job: RowsJob, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    features = job(shard, subject, time)
    features.sort_indices()  # so that equal rows sum in the same order, and tie
    return {
        "values": features.data,
        "columns": features.indices,
        "offsets": features.indptr,
        "width": int(features.shape[1]),
    }


def _shard_features(
    tokenizer: Tokenizer,
    implies: sparse.csr_array,
    knots_decades: np.ndarray,
    shard: Shard,
    subject: np.ndarray,
    time: np.ndarray,
) -> sparse.csr_array:
    counts = _token_counts(shard, tokenizer.tokens(shard), implies.shape[0], subject, time)
    return sparse.hstack([counts @ implies, _age_features(shard.birth[subject], time, knots_decades)], "csr")


def _token_counts(
    shard: Shard, token: np.ndarray, size: int, subject: np.ndarray, time: np.ndarray
) -> sparse.csr_array:
    """Counts each event once, at the first row that sees it, then sums down each subject's rows."""
    rows = Ragged.from_owners(subject, len(shard), time)
    events = shard.history
    first_row = rows.offsets[events.subject] + rows.count_until(events.subject, events.time - 1)
    seen = (token != PADDING_TOKEN) & (first_row < rows.offsets[events.subject + 1])
    new = sparse.csr_array((np.ones(seen.sum()), (first_row[seen], token[seen])), (len(time), size))
    row = np.arange(len(time))
    earlier = spans(rows.offsets[subject], row + 1)
    later = np.repeat(row, row + 1 - rows.offsets[subject])
    return sparse.csr_array((np.ones(len(later)), (later, earlier)), (len(time),) * 2) @ new


def _age_features(birth: np.ndarray, time: np.ndarray, knots_decades: np.ndarray) -> sparse.csr_array:
    """Decades past each knot, which a linear model can bend at, and a flag for unknown age."""
    decades = np.where(birth == NEVER, 0, (time - birth) / (3_652.5 * DAY))
    return sparse.csr_array(
        np.column_stack([np.maximum(decades[:, None] - knots_decades, 0), birth == NEVER])
    )
