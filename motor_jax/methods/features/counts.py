"""Count features: how often each code, ancestor, binned value and text occurs by the prediction time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from motor_jax.config.schema import CorpusConfig
from motor_jax.corpus.statistics import CodeCounts, count_codes
from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.labels.file import Labels
from motor_jax.model.tokens import PADDING_TOKEN
from motor_jax.parallel.journal import Parts
from motor_jax.ragged import Ragged, firsts, lasts, offsets_of, spans
from motor_jax.records.clock import ALWAYS, DAY, NEVER
from motor_jax.records.dataset import Dataset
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
        rows_of_subject = sparse.csr_array((np.ones(len(subject)), (subject, np.arange(len(subject)))))
        subjects = np.bincount((rows_of_subject @ self.values).indices, minlength=self.values.shape[1])
        return (subjects >= min_subjects) | (np.arange(len(subjects)) >= self.counts)


def count_vocabulary(dataset: Dataset, train: Labels, config: CorpusConfig, min_subjects: int) -> Vocabulary:
    counts = CodeCounts(dataset.ontology, dataset.work.scratch())
    job = partial(count_codes, ontology=dataset.ontology, longest_text=config.longest_text)
    subjects = dataset.find(train.subject_ids, train.path)
    for parts in dataset.view(until=train.until).map("Counting codes", job, subjects):
        counts.add(parts)
    every = replace(config, vocabulary_size=_MOST_FEATURES, min_subjects=min_subjects, required_tokens=())
    return Vocabulary.choose(counts, every, dataset)


class TokenCounter:
    """An event counts for its token and for each token that implies."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        relatives = vocabulary.relatives
        size = len(vocabulary)
        implies = sparse.csr_array(
            (np.ones(len(relatives.items)), relatives.items, relatives.offsets), (size, size)
        )
        self._implies = implies + sparse.eye_array(size)
        self._implies_codes = self._implies[:, np.flatnonzero(vocabulary.is_code)]

    def __call__(
        self,
        shard: Shard,
        token: np.ndarray,
        subject: np.ndarray,
        time: np.ndarray,
        windows_days: Sequence[float],
    ) -> list[sparse.csr_array]:
        """Each token's count; then each code's within each window, and the totals, if there are windows."""
        size = self._implies.shape[0]
        whole = _token_counts(shard, token, size, subject, time)
        if not windows_days:
            return [whole @ self._implies]
        starts = [time - round(days * DAY) for days in windows_days]
        recent = [whole - _token_counts(shard, token, size, subject, start) for start in starts]
        totals = [counts.sum(axis=1) for counts in (whole, *recent)]
        totals += [(counts @ self._implies_codes > 0).sum(axis=1) for counts in (whole, *recent)]
        events = shard.history.where(firsts(shard.history.subject, shard.history.time))
        moments = Ragged.from_owners(events.subject, len(shard), events.time)
        so_far = moments.count_until(subject, time)
        for start in (np.full(len(time), ALWAYS), *starts):
            totals.append(so_far - moments.count_until(subject, start))
        by_code = [counts @ self._implies_codes for counts in recent]
        return [whole @ self._implies, *by_code, sparse.csr_array(np.column_stack(totals))]


def sparse_rows(dataset: Dataset, labels: Labels, title: str, job: RowsJob) -> sparse.csr_array:
    """What `job(shard, subject, time)` gives for each label, in their order."""
    blocks = []
    rows = []
    subjects = dataset.find(labels.subject_ids, labels.path)
    for shard_rows, parts in dataset.map_rows(title, partial(_as_parts, job), subjects, labels.times):
        shape = (len(shard_rows), parts["width"])
        blocks.append(sparse.csr_array((parts["values"], parts["columns"], parts["offsets"]), shape))
        rows.append(shard_rows)
    return sparse.vstack(blocks, "csr")[np.argsort(np.concatenate(rows))]


def _as_parts(job: RowsJob, shard: Shard, subject: np.ndarray, time: np.ndarray) -> Parts:
    features = job(shard, subject, time)
    features.sort_indices()  # so that equal rows sum in the same order, and tie
    columns, offsets = sparse.safely_cast_index_arrays(features, np.int32)
    return {
        "values": features.data,
        "columns": columns,
        "offsets": offsets,
        "width": int(features.shape[1]),
    }


def _token_counts(
    shard: Shard, token: np.ndarray, size: int, subject: np.ndarray, time: np.ndarray
) -> sparse.csr_array:
    """Counts each event once, at the first row that sees it, then carries each count down to the subject's last row."""
    rows = Ragged.from_owners(subject, len(shard), time)
    events = shard.history
    first_row = rows.offsets[events.subject] + rows.count_until(events.subject, events.time - 1)
    seen = (token != PADDING_TOKEN) & (first_row < rows.offsets[events.subject + 1])
    new = sparse.csc_array((np.ones(seen.sum()), (first_row[seen], token[seen])), (len(time), size))
    new.sum_duplicates()
    column = np.repeat(np.arange(size), np.diff(new.indptr))
    owner = subject[new.indices]
    opens = firsts(column, owner)
    through = np.cumsum(new.data)
    counts = through - (through - new.data)[opens][np.cumsum(opens) - 1]
    stops = np.where(lasts(column, owner), rows.offsets[owner + 1], np.roll(new.indices, -1))
    lengths = stops - new.indices
    carried = np.repeat(counts, lengths)
    carried_rows = spans(new.indices.astype(np.int64), stops)
    offsets = offsets_of(lengths)[new.indptr]
    return sparse.csc_array((carried, carried_rows, offsets), (len(time), size)).tocsr()


def age_features(birth: np.ndarray, time: np.ndarray, knots_years: Sequence[float]) -> sparse.csr_array:
    """Decades past each knot, which a linear model can bend at, and a flag for unknown age."""
    decades = np.where(birth == NEVER, 0, (time - birth) / (3_652.5 * DAY))
    past_knots = np.maximum(decades[:, None] - np.divide(knots_years, 10), 0)
    return sparse.csr_array(np.column_stack([past_knots, birth == NEVER]))
