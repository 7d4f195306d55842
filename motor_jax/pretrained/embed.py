"""The state of a subject at a prediction time, from the events at or before it and nothing else."""

from collections.abc import Iterator

import jax
import numpy as np
import pyarrow as pa
from flax import nnx

from motor_jax import tables
from motor_jax.corpus.layout import lay_out_rows, lay_out_tokens
from motor_jax.corpus.segments import first_fit
from motor_jax.corpus.tokenizer import UNKNOWN_CODE, Timelines, Tokenizer
from motor_jax.curves import list_column
from motor_jax.kernels.compute import Compute
from motor_jax.labels.file import Labels, read_labels, require_same_corrections
from motor_jax.messages import log
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.outputs import PathLike, new_file
from motor_jax.pretrained.run import Run, as_run, open_data
from motor_jax.ragged import firsts, offsets_of, spans
from motor_jax.records.dataset import Dataset, working_on
from motor_jax.tables.form import TableFormat


def embed(
    run: Run | PathLike,
    data: PathLike,
    labels: PathLike,
    embeddings: PathLike,
    *,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Writes, and returns, the final normalised state for each row of `labels`, in its order."""
    with (
        new_file(embeddings, overwrite, [labels]) as scratch,
        working_on(data, embeddings, None, "embed", [labels]) as work,
    ):
        tables.require_parquet_name(embeddings, "embeddings are lists, which CSV cannot hold")
        rows, run = read_labels(labels, need_outcomes=False, form=table_format), as_run(run)
        states = states_at(run, open_data(run, data, work), rows)
        table = rows.keys.with_columns(list_column("embedding", states))
        tables.write_table(table, scratch)
    return table.to_arrow()


def states_at(run: Run, dataset: Dataset, labels: Labels) -> np.ndarray:
    """[labels, width]"""
    require_same_corrections(labels, dataset.config)
    subjects, times = dataset.find(labels.subject_ids, labels.path), labels.times
    encoder = run._model.encoder
    graph, weights = nnx.split(encoder)
    tokenizer = Tokenizer(run._catalogue.vocabulary, dataset.ontology)
    room = max(run.config.train.pack_tokens, 2 * encoder.reach + 2)
    states = np.empty((len(labels), run.config.model.width), np.float32)
    events = unknown = 0
    for shard in dataset.shards(subjects, "Embedding"):
        here, subject = shard.holds(subjects)
        timelines = tokenizer.timelines(shard, run.config.corpus.drop_repeats)
        events, unknown = events + len(shard.history.code), unknown + shard.counts[UNKNOWN_CODE]
        for asked, tokens, rows in _packs(timelines, subject, times[here], room, encoder.reach):
            states[here[asked]] = np.asarray(_encode(graph, weights, tokens, rows))[: len(asked)]
    if unknown:
        report = log.warning if unknown > events / 2 else log.info
        report(f"{unknown:,} of these subjects' {events:,} events have a code that the run does not know.")
    return states


@jax.jit(static_argnums=0)
def _encode(graph: nnx.GraphDef, weights: nnx.State, tokens: Tokens, rows: Rows) -> jax.Array:
    return nnx.merge(graph, weights)(tokens, rows, Compute(jax.default_backend()))


def _packs(
    timelines: Timelines, subject: np.ndarray, time: np.ndarray, room: int, reach: int
) -> Iterator[tuple[np.ndarray, Tokens, Rows]]:
    """Packs that answer each query once, with the indices of the queries that each answers.

    A segment starts `reach` tokens before its first query, so no state can feel where it was cut.
    """
    token = timelines.last_token_at(subject, time)
    order = np.lexsort((token, subject))
    new_stretch = firsts(subject[order], token[order] // (room - reach))
    place_in_stretch = np.arange(len(order)) - np.flatnonzero(new_stretch)[np.cumsum(new_stretch) - 1]
    starts = np.flatnonzero(place_in_stretch % room == 0)
    stops = np.append(starts[1:], len(order))
    owner = subject[order[starts]]
    ranges = np.stack([np.maximum(token[order[starts]] - reach, 0), token[order[stops - 1]] + 1], axis=1)
    sizes = np.stack([ranges[:, 1] - ranges[:, 0], stops - starts, timelines.facts.lengths[owner]], axis=1)
    fact_room = max(room, int(sizes[:, 2].max()))
    plan = first_fit(sizes, np.array([room, room, fact_room]))
    for segments in np.split(plan.items, plan.offsets[1:-1]):
        asked = order[spans(starts[segments], stops[segments])]
        shift = offsets_of(sizes[segments, 0])[:-1] - ranges[segments, 0]
        position = np.repeat(shift, sizes[segments, 1]) + token[asked]
        yield (
            asked,
            lay_out_tokens(timelines, owner[segments], ranges[segments], room, fact_room),
            lay_out_rows(timelines, subject[asked], token[asked], time[asked], position, room),
        )
