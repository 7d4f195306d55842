"""The state of a subject at a prediction time, from the events at or before it and nothing else."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from flax import nnx

from motor_jax.config.arguments import public
from motor_jax.config.schema import Overrides
from motor_jax.corpus.tokenizer import Timelines
from motor_jax.io import tables
from motor_jax.io.outputs import PathLike, optional_file
from motor_jax.io.tables import TableLike
from motor_jax.io.tables.form import TableFormat
from motor_jax.kernels.compute import Compute
from motor_jax.kernels.products import exactly
from motor_jax.labels.file import Labels, read_labels
from motor_jax.labels.screening import screen
from motor_jax.messages import log
from motor_jax.model.encoder import Encoder, state_width
from motor_jax.model.inputs import Rows, Tokens
from motor_jax.parallel.cores import in_threads
from motor_jax.predictions.curves import list_column
from motor_jax.predictions.file import with_reasons
from motor_jax.records.dataset import Dataset, working_on
from motor_jax.records.maps import read_map
from motor_jax.runs.run import Run, as_run

_NUMBERS_AT_ONCE = 2**22


@public
def embed(
    run: Run | PathLike,
    data: TableLike,
    labels: TableLike,
    embeddings: PathLike | None = None,
    *,
    code_map: TableLike | None = None,
    overrides: Overrides | None = None,
    table_format: TableFormat | None = None,
    overwrite: bool = False,
) -> pa.Table:
    """Gives the run's state at each prediction time, from the events at or before it.

    Parameters
    ----------
    run
        A run, or its folder.
    data
        A MEDS folder, or a table of events.
    labels
        A file or table with `subject_id` and `prediction_time`.
    embeddings
        The Parquet file to write.
    code_map
        A file or table of `code` and `to_code`, as `map` writes, to read the data through.
    overrides
        Records settings for another site's export.
    table_format
        How to read a CSV or Excel file that is ambiguous.
    overwrite
        Whether to replace an earlier output.

    Returns
    -------
    pyarrow.Table
        The keys and `embedding`, in the order of `labels`.

    Examples
    --------
    >>> motor_jax.embed("run", "DATA", "labels.parquet")["embedding"]
    """
    if embeddings is not None:
        tables.require_parquet_name(embeddings, "embeddings are lists, which CSV cannot hold")
    with (
        optional_file(embeddings, overwrite, [run, data, labels, code_map]) as scratch,
        working_on(data, embeddings, None, "embed", [labels, code_map]) as work,
    ):
        rows = read_labels(labels, need_outcomes=False, form=table_format)
        mapped = read_map(code_map, table_format)
        run = as_run(run, overrides, mapped)
        dataset = run.open_data(data, work).checked_against(mapped)
        screened = screen(dataset, rows)
        table = rows.keys.with_columns(list_column("embedding", states_at(run, dataset, screened.labels)))
        table = with_reasons(table, screened.rows["reason"], rows.keys.columns)
        predictor = run.predictor(dataset)
        if predictor.coverage.needs_age and (ageless := int((~screened.rows["has_birth"]).sum())):
            log.warning(
                f"{ageless:,} rows have no birth, and the run has hardly met such subjects. Give their births."
            )
        share = screened.known_share(predictor.known_codes)
        if share is not None:
            report = log.warning if share < 0.5 else log.info
            report(f"The run knows the codes of {share:.0%} of these subjects' events.")
        if scratch is not None:
            tables.write_table(table, scratch)
    return table.to_arrow()


def states_at(run: Run, dataset: Dataset, labels: Labels) -> np.ndarray:
    """[labels, width]"""
    states = np.empty((len(labels), state_width(run.config.model)), np.float32)
    tokens = np.empty(len(labels), np.int64)
    for rows, timelines, subject in run.timelines_of(dataset, labels):
        states[rows] = encode(run, timelines, subject, labels.times[rows])
        tokens[rows] = timelines.last_token_at(subject, labels.times[rows])
    log.info(history_seen(tokens, run.network.encoder))
    return states


def history_seen(tokens: np.ndarray, encoder: Encoder) -> str:
    """In words, for moments with so many tokens before them."""
    if encoder.receptive_field is None:
        return "The blocks see the whole history."
    most = encoder.receptive_field + 1
    share = np.minimum(tokens, most).sum() / tokens.sum() if tokens.any() else 1
    rest = (
        "Each code's latest token carries the rest."
        if encoder.config.carries_history
        else "The model sees no more."
    )
    return (
        f"Attention reaches the last {most:,} tokens: the whole history at {np.mean(tokens <= most):.0%} of "
        f"these moments, and {share:.0%} of their tokens. {rest}"
    )


def encode(run: Run, timelines: Timelines, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
    """[queries, width]"""
    packs = run.query_packs(timelines, subject, time)
    compute = forward_pass(run.network.encoder)

    def answer(index: int) -> tuple[np.ndarray, np.ndarray]:
        asked, tokens, rows = packs[index]
        return asked, np.asarray(compute(tokens, rows))[: len(asked)]

    states = np.empty((len(subject), state_width(run.config.model)), np.float32)
    asked, first = answer(0)  # alone, as it may compile
    states[asked] = first
    at_once = packs_at_once(packs.capacity[0] * run.config.model.width)
    for asked, found in in_threads(answer, range(1, len(packs)), at_once):
        states[asked] = found
    return states


def packs_at_once(numbers: int) -> int:
    """For packs whose states have so many numbers. Each holds its own scratch memory.

    XLA does not share a small pack's operations among a CPU's cores. An accelerator needs only the next one laid out.
    """
    return max(_NUMBERS_AT_ONCE // numbers, 1) if jax.default_backend() == "cpu" else 2


def forward_pass(encoder: Encoder) -> Callable[[Tokens, Rows], jax.Array]:
    graph, state = nnx.split(encoder)
    weights, structure = jax.tree.flatten(state)
    return lambda tokens, rows: forward(graph, structure, weights, tokens, rows)


@jax.jit(static_argnums=(0, 1))
@exactly
def forward(
    graph: nnx.GraphDef, structure: Any, weights: list[jax.Array], tokens: Tokens, rows: Rows
) -> jax.Array:
    return nnx.merge(graph, structure.unflatten(weights))(tokens, rows, Compute(jax.default_backend()))
