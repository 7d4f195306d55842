"""The first, last, least, greatest and mean value of each measured code by the prediction time."""

from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.methods.features.counts import Matrix, RowsJob
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Shard

_NEAR_ZERO = 1e-30  # a sparse matrix's 0 says that there is no value


def summariser(vocabulary: Vocabulary, summaries: tuple[str, ...], ontology: Ontology) -> RowsJob:
    """Gives [rows, codes with bins × summaries]."""
    codes = vocabulary.table.drop_nulls("at_least")["code"].unique(maintain_order=True)
    number = ontology.index(codes)
    place = np.full(len(ontology), -1)
    place[number[number >= 0]] = np.flatnonzero(number >= 0)
    return partial(_summarise, place, summaries, len(codes) * len(summaries))


def with_summaries(matrix: Matrix, summaries: sparse.csr_array) -> Matrix:
    return Matrix(sparse.hstack([matrix.values, summaries], "csr"), matrix.counts)


def _summarise(
    place: np.ndarray,
    summaries: tuple[str, ...],
    width: int,
    shard: Shard,
    subject: np.ndarray,
    time: np.ndarray,
) -> sparse.csr_array:
    events = shard.history.where((place[shard.history.code] >= 0) & ~np.isnan(shard.history.number))
    value = pl.col("value")
    keys = ["subject", "code"]
    columns = {"subject": events.subject.astype(np.int64), "code": place[events.code], "time": events.time}
    running = (
        pl.DataFrame(columns | {"value": events.number.astype(float)})
        .sort("time", "value")
        .with_columns(
            first=value.first().over(keys),
            last=value,
            min=value.cum_min().over(keys),
            max=value.cum_max().over(keys),
            mean=(value.cum_sum() / value.cum_count()).over(keys),
        )
    )
    found = (
        pl.DataFrame({"subject": subject.astype(np.int64), "time": time})
        .with_row_index("row")
        .join(running.select(keys).unique(), "subject")
        .sort("time")
        .join_asof(running, on="time", by=keys, check_sortedness=False)
        .drop_nulls("value")
    )
    values = found.select(summaries).to_numpy().ravel()
    column = found["code"].to_numpy()[:, None] * len(summaries) + np.arange(len(summaries))
    places = np.repeat(found["row"].to_numpy(), len(summaries)), column.ravel()
    return sparse.csr_array((np.where(values == 0, _NEAR_ZERO, values), places), (len(time), width))
