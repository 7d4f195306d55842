"""The tokens that a model knows: codes, codes with a bin of their number, and codes with a text."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from motor_jax.config.schema import CorpusConfig, ModelConfig
from motor_jax.corpus.bins import quantile_bins, ranges_of, shared_by_many
from motor_jax.corpus.chart import NO_VARIABLES, Chart
from motor_jax.corpus.statistics import CodeCounts, kinds_of, required_codes
from motor_jax.io import tables
from motor_jax.io.tables.form import PLAIN
from motor_jax.messages import MotorError, log, nearest
from motor_jax.model.tokens import PADDING_TOKEN, START_TOKEN, TokenComposition
from motor_jax.ragged import Ragged, spans
from motor_jax.records.dataset import CodeMetadata, Dataset
from motor_jax.records.icd import CHAPTER, chapters_of, with_spelt_parents
from motor_jax.records.maps import NO_MAP, overlaid
from motor_jax.records.ontology import Ontology
from motor_jax.records.units import NO_UNITS

RESERVED_TOKENS = START_TOKEN + 1
_TIMED = "timed_codes.parquet"  # there is none if no code is timed
_UNITS = "units.parquet"  # nor this, if none states a unit
_MAP = "map.parquet"  # nor this, without a map
_VARIABLES = "variables.parquet"  # nor this, without a chart
_MOST_LOST_SHARE = 0.05  # of the diagnoses
_EDGES = ["at_least", "below"]
_COLUMNS = ["code", *_EDGES, "text", "subjects"]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Row i of `table` is token i. A code's own token is followed at once by its bins, in rising order."""

    table: pl.DataFrame
    links: pl.DataFrame  # the ontology, as code and parent
    timed_codes: pl.Series  # those for which midnight is a real time
    units: pl.DataFrame  # code, and the unit of its values
    code_map: pl.DataFrame = field(default_factory=NO_MAP.clear)  # that records are read through
    variables: pl.DataFrame = field(default_factory=NO_VARIABLES.clear)  # the codes of the chart

    def __len__(self) -> int:
        return len(self.table)

    @classmethod
    def choose(
        cls, counts: CodeCounts, config: CorpusConfig, dataset: Dataset, for_sharing: bool = False
    ) -> Self:
        """The codes and texts that the most subjects have. A code comes with all its bins or not at all.

        With `for_sharing`, as for a run, each bin has `min_subjects` too, and rare diagnoses may get their chapters.
        """
        min_subjects = config.min_subjects
        ontology = counts.ontology
        codes = pl.DataFrame({"code": np.arange(len(ontology), dtype=np.int32), "subjects": counts.subjects})
        required = required_codes(
            ontology, config.required_tokens, counts.subjects >= min_subjects, "corpus.required_tokens"
        )
        codes = codes.filter(required | ~ontology.redundant(counts.events > 0))
        binned = np.flatnonzero(counts.subjects_with_number >= min_subjects)
        edges = quantile_bins(counts.numbers.total().filter(pl.col("code").is_in(binned)), config.value_bins)
        if for_sharing:
            edges = shared_by_many(edges, counts.sampled.total(), min_subjects)
        bins = ranges_of(edges).join(codes, on="code")
        ranked = (
            pl.concat(
                [codes, bins, counts.texts.at_least(min_subjects).rename({"count": "subjects"})],
                how="diagonal",
            )
            .filter(pl.col("subjects") >= min_subjects)
            .sort(-pl.col("subjects"), "code", "text", "at_least", nulls_last=False)
        )
        ranked = _within_size(ranked, ontology, required, config)
        chosen = ranked.with_columns(ontology.codes.gather(ranked["code"])).select(_COLUMNS)
        if for_sharing:
            room = config.vocabulary_size - RESERVED_TOKENS - len(chosen)
            chosen = pl.concat(
                [chosen, _chapters(counts, chosen, min_subjects).head(room)], how="diagonal_relaxed"
            )
        links = ontology.links.filter(
            counts.subjects[ontology.child] >= min_subjects
        )  # a rare code can name someone
        shared = ontology.codes.filter(counts.subjects >= min_subjects).implode()
        timed_codes = dataset.timed_codes.filter(dataset.timed_codes.is_in(shared))
        units = dataset.units.usual.filter(pl.col("code").is_in(shared))
        table = pl.concat([chosen.clear(RESERVED_TOKENS), chosen])
        return cls(table, links, timed_codes, units, dataset.learnt.code_map)

    @property
    def learnt(self) -> CodeMetadata:
        return CodeMetadata(self.links, self.timed_codes, self.units, self.code_map)

    def reading_as(self, other: "Vocabulary") -> Self:
        """With the other's ontology, midnights and units. An imported vocabulary comes with none."""
        return replace(self, links=other.links, timed_codes=other.timed_codes, units=other.units)

    def through(self, code_map: pl.DataFrame) -> Self:
        """With that map laid over its own."""
        return replace(self, code_map=overlaid(code_map, self.code_map)) if len(code_map) else self

    def warn_of_unknown_targets(self, code_map: pl.DataFrame) -> None:
        targets = code_map["to_code"].drop_nulls().unique(maintain_order=True)
        ontology = Ontology(targets, with_spelt_parents(targets, self.links))
        is_lost = self.lineage(ontology).lengths[ontology.index(targets)] == 0
        if len(lost := targets.filter(~targets.is_in(self.known["code"].implode()) & pl.Series(is_lost))):
            log.warning(
                f"{len(lost):,} of the map's {len(targets):,} to_codes are unknown too (first: {lost[0]}; the nearest "
                f"known: {nearest(lost[0], self.table['code'].drop_nulls().unique())})."
            )

    @cached_property
    def is_code(self) -> np.ndarray:
        """Marks the tokens that stand for a code alone."""
        alone = pl.col("code").is_not_null() & pl.col("at_least").is_null() & pl.col("text").is_null()
        return self.table.select(alone).to_series().to_numpy()

    @property
    def known(self) -> pl.DataFrame:
        """Each `code` that it reads as itself, with its training `subjects`. The commonest come first."""
        return self.table.filter(self.is_code).select("code", "subjects")

    @cached_property
    def chart(self) -> Chart:
        return Chart.of(self.table, self.variables)

    @property
    def _chart_share(self) -> float:
        code, subjects = self.known
        return float(subjects.filter(code.is_in(self.variables["code"].implode())).sum()) / max(
            float(subjects.sum()), 1
        )

    @cached_property
    def names(self) -> pl.Series:
        """Each token in words."""
        low, high = (pl.col(edge).round_sig_figs(4).cast(pl.String).str.strip_suffix(".0") for edge in _EDGES)
        value = (
            pl.when(pl.col("at_least") == -np.inf)
            .then("below " + high)
            .when(pl.col("below") == np.inf)
            .then(low + " or more")
            .otherwise(low + " to " + high)
        )
        return self.table.select(
            pl.concat_str("code", value, "text", separator=": ", ignore_nulls=True)
        ).to_series()

    @cached_property
    def code_numbers(self) -> np.ndarray:
        """Each token's. All of a code's bins and texts have the same."""
        return self.table["code"].rank("dense").fill_null(0).to_numpy()

    def lineage(self, ontology: Ontology) -> Ragged:
        """For each code of `ontology`, the tokens of itself and its ancestors, nearest first, or else its chapter's."""
        lineage = ontology.lineage_among(np.where(self.is_code, ontology.index(self.table["code"]), -1))
        chapters = self.table.with_row_index("token").filter(pl.col("code").str.contains(CHAPTER))
        if chapters.is_empty():
            return lineage
        lost = np.flatnonzero(lineage.lengths == 0)
        token = chapters_of(ontology.codes.gather(lost)).replace_strict(
            *chapters["code", "token"], default=None
        )
        owners = np.append(lineage.owners, lost[token.is_not_null().to_numpy()])
        order = np.argsort(owners, kind="stable")
        items = np.append(lineage.items, token.drop_nulls().cast(pl.Int32).to_numpy())
        return Ragged.from_owners(owners[order], len(ontology), items[order])

    @cached_property
    def relatives(self) -> Ragged:
        """For each token, the other tokens that it implies: its code's, then its code's ancestors'."""
        ontology = Ontology(self.table["code"].drop_nulls(), self.links)
        implied = self.lineage(ontology).take(ontology.index(self.table["code"][RESERVED_TOKENS:]))
        token = implied.owners + RESERVED_TOKENS
        other = implied.items != token
        return Ragged.from_owners(token[other], len(self), implied.items[other])

    def composition(self, config: ModelConfig) -> TokenComposition:
        """A token's own row of the embedding table, plus those of its nearest `ancestors` relatives.

        With `value_slopes`, a code's bins lie near one line, so that what is learnt of one holds for its
        neighbours: the top bin's row is the line's direction, and a bin's own row counts for less.
        """
        token = np.arange(len(self))
        ancestors = config.ancestors
        starts = self.relatives.offsets[:-1]
        kept = np.minimum(self.relatives.lengths, ancestors)
        rows = np.column_stack([token, np.full((len(self), ancestors), PADDING_TOKEN)])
        rows[:, 1:][np.arange(ancestors) < kept[:, None]] = self.relatives.items[spans(starts, starts + kept)]
        weights = (rows != PADDING_TOKEN).astype(float)
        codes = self.code_numbers
        chart = len(self.variables), self._chart_share
        if not config.value_slopes:
            return TokenComposition(rows, weights, codes, *chart)
        is_bin = self.table["at_least"].is_not_null().to_numpy()
        code = np.maximum.accumulate(np.where(is_bin, 0, token))
        bins = np.bincount(code, is_bin)[code].astype(int)
        middle_rank = (token - code - 0.5) / np.maximum(bins, 1)
        weights[is_bin, 0] = config.own_bin_weight
        place = is_bin * (middle_rank - 0.5) * 12**0.5  # a uniform rank, at unit variance
        return TokenComposition(
            np.column_stack([rows, code + bins]), np.column_stack([weights, place]), codes, *chart
        )

    def save(self, folder: Path) -> None:
        self.table.write_parquet(folder / "vocabulary.parquet")
        self.links.write_parquet(folder / "ontology.parquet")
        if len(self.timed_codes):
            self.timed_codes.to_frame("code").write_parquet(folder / _TIMED)
        if len(self.units):
            self.units.write_parquet(folder / _UNITS)
        if len(self.code_map):
            self.code_map.write_parquet(folder / _MAP)
        if len(self.variables):
            self.variables.write_parquet(folder / _VARIABLES)

    @classmethod
    def load(cls, folder: Path) -> Self:
        def read(name: str, if_none: pl.DataFrame | None = None) -> pl.DataFrame:
            if if_none is not None and not (folder / name).exists():
                return if_none
            return with_composed_accents(pl.read_parquet(folder / name, glob=False))

        table = read("vocabulary.parquet")
        return cls(
            table,
            read("ontology.parquet"),
            read(_TIMED, table.clear())["code"],
            read(_UNITS, NO_UNITS),
            read(_MAP, NO_MAP),
            read(_VARIABLES, NO_VARIABLES),
        )


def with_composed_accents(table: pl.DataFrame) -> pl.DataFrame:
    """As records are read. A code that the table has in both forms keeps both, and only the composed one is met."""

    def composed(column: pl.Series) -> pl.Series:
        plain = tables.as_text(column, PLAIN)
        return column.zip_with(plain.is_in(column.implode()).fill_null(True), plain)

    return table.with_columns(composed(column) for column in table if column.dtype == pl.String)


def _chapters(counts: CodeCounts, chosen: pl.DataFrame, min_subjects: int) -> pl.DataFrame:
    """Rows for ICD's chapters, if many diagnoses would have no token, as in a small hospital.

    `subjects` is an upper bound: someone with two such codes counts twice.
    """
    ontology = counts.ontology
    is_lost = ontology.lineage_among(ontology.index(chosen["code"].unique())).lengths == 0
    diagnoses = pl.DataFrame(
        {
            "code": chapters_of(ontology.codes),
            "subjects": counts.subjects,
            "events": counts.events,
            "is_lost": is_lost,
        }
    ).filter(pl.col("code").is_not_null(), pl.col("events") > 0)
    lost = diagnoses.filter("is_lost")
    is_needed = lost["events"].sum() > _MOST_LOST_SHARE * float(diagnoses["events"].sum())
    chapters = lost.group_by("code").agg(pl.col("subjects").sum().clip(upper_bound=counts.subjects.max()))
    return chapters.filter(is_needed, pl.col("subjects") >= min_subjects).sort(-pl.col("subjects"), "code")


def _within_size(
    ranked: pl.DataFrame, ontology: Ontology, required: np.ndarray, config: CorpusConfig
) -> pl.DataFrame:
    """The rows that get a place, in their order. Required codes come first, and then the kinds take turns."""
    kind = kinds_of(ontology.codes).gather(ranked["code"]) if config.share_among_kinds else pl.lit("")
    is_required = pl.Series(required).gather(ranked["code"]) & ranked["text"].is_null()
    ranked = ranked.with_row_index("rank").with_columns(kind=kind, is_required=is_required)
    turn = pl.int_range(pl.len()).over("kind")
    by_turn = (
        ranked.with_columns(turn=turn)
        .sort(~pl.col("is_required"), pl.col("turn").max().over("code", "text"), "rank")
        .with_row_index("place", RESERVED_TOKENS)
    )
    chosen = by_turn.filter(pl.col("place").max().over("code", "text") < config.vocabulary_size)
    if chosen["is_required"].sum() < is_required.sum():
        raise MotorError(
            f"corpus.required_tokens needs {is_required.sum():,} tokens. Raise corpus.vocabulary_size."
        )
    return chosen.sort("rank")
