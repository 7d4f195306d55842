"""The vocabulary and the tokens of FEMR 0.1, in which an event is a set of entries. docs/femr.md has the rules."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.config.schema import ModelConfig
from motor_jax.corpus.tokenizer import FACT, SUBJECT, TOKEN, UNKNOWN_CODE, Timelines, Tokenizer, with_starts
from motor_jax.corpus.vocabulary import RESERVED_TOKENS, Vocabulary
from motor_jax.model.tokens import PADDING_TOKEN, TokenComposition
from motor_jax.ragged import Ragged, firsts, offsets_of, records_of
from motor_jax.records import meds
from motor_jax.records.clock import ALWAYS, DAY, NEVER, end_of_day
from motor_jax.records.dataset import Dataset
from motor_jax.records.numbers import numbers_in
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import ABOVE, BELOW, NO_TEXT, Events, Shard

SETS_FILE = "code_sets.parquet"

_BIRTHS = ("SNOMED/3950001", "SNOMED/184099003", "Birth/Birth", meds.BIRTH)  # the first that is known
_BIRTH_CONCEPT = 4_083_587
# As `convert omop` spells them when no vocabulary table names them.
_DEMOGRAPHICS = {
    "OMOP/8507": "Gender/M",
    "OMOP/8532": "Gender/F",
    "OMOP/8657": "Race/1",
    "OMOP/8515": "Race/2",
    "OMOP/8516": "Race/3",
    "OMOP/8557": "Race/4",
    "OMOP/8527": "Race/5",
    "OMOP/38003563": "Ethnicity/Hispanic",
    "OMOP/38003564": "Ethnicity/Not Hispanic",
}


@dataclass(frozen=True, eq=False)
class FemrVocabulary(Vocabulary):
    """`table` has the dictionary's entries. `sets` has the `entries` of each `code` that FEMR's ontology had."""

    sets: pl.DataFrame = field(kw_only=True)

    @property
    def known(self) -> pl.DataFrame:
        with_entries = self.sets.filter(pl.col("entries").list.len() > 0).select("code")
        listed = pl.concat([self.table.select("code", "subjects"), with_entries], how="diagonal")
        return listed.drop_nulls("code").unique("code", maintain_order=True)

    def lineage(self, ontology: Ontology) -> Ragged:
        """A code that FEMR never met has all the entries of its parents in `ontology`."""
        codes = ontology.codes.replace(_DEMOGRAPHICS).to_frame()
        entries = codes.join(self.sets, "code", "left", maintain_order="left")["entries"]
        own = _lists(entries)
        is_new = entries.is_null().to_numpy()
        above = Ontology(ontology.codes, ontology.links.filter(is_new[ontology.child])).implies
        has = sparse.csr_array(
            (np.ones(len(own.items), bool), own.items, own.offsets), (len(codes), len(self))
        )
        inherited = (above @ has).sorted_indices()
        return Ragged(inherited.indptr.astype(np.int64), inherited.indices.astype(np.int32))

    def composition(self, config: ModelConfig) -> TokenComposition:
        """The sets depend on the data's ontology, so they come with each pack."""
        nothing = np.zeros((len(self), 0))
        return TokenComposition(nothing, nothing, self.code_numbers, has_sets=True)

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.sets.write_parquet(folder / SETS_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**vars(Vocabulary.load(folder)), sets=pl.read_parquet(folder / SETS_FILE, glob=False))


def _lists(column: pl.Series) -> Ragged:
    lengths = column.list.len().fill_null(0).to_numpy()
    return Ragged(offsets_of(lengths), column.explode().drop_nulls().to_numpy())


class FemrTokenizer(Tokenizer):
    """A value's token is its entry. After the entries come a token for each of the data's codes, and one for birth."""

    def __init__(self, vocabulary: FemrVocabulary, dataset: Dataset) -> None:
        ontology = dataset.ontology
        self._vocabulary = vocabulary
        self._concept_ids = dataset.concept_ids
        of_codes = vocabulary.lineage(ontology)
        births = pl.DataFrame({"code": _BIRTHS}).join(vocabulary.sets, "code", maintain_order="left")
        of_birth = _lists(births["entries"].head(1)).items
        entries = np.arange(len(vocabulary), dtype=np.int32)
        self._sets = Ragged.joined(
            [
                Ragged(offsets_of(entries >= RESERVED_TOKENS), entries[RESERVED_TOKENS:]),
                of_codes,
                Ragged(np.array([0, len(of_birth)]), of_birth),
            ]
        )
        self._code_token = np.where(
            of_codes.lengths > 0, len(vocabulary) + np.arange(len(ontology)), PADDING_TOKEN
        ).astype(np.int32)
        self._birth_token = len(vocabulary) + len(ontology) if len(of_birth) else PADDING_TOKEN

        codes = ontology.codes.replace(_DEMOGRAPHICS)
        self.exact_codes = codes.is_in(vocabulary.table["code"].drop_nulls().implode()).to_numpy()
        self.known_codes = self.exact_codes | (of_codes.lengths > 0)
        table = vocabulary.table.with_columns(code=ontology.index(vocabulary.table["code"]))
        table = table.with_row_index("token").filter(pl.col("code") >= 0)
        self._bins = table.filter(pl.col("at_least") < pl.col("below")).sort("code", "at_least")
        self._edges = Ragged.from_owners(
            self._bins["code"].to_numpy(), len(ontology), self._bins["at_least"].to_numpy()
        )
        texts = table.drop_nulls("text").select("code", "text", "token")
        self._texts = texts.unique(["code", "text"], keep="first", maintain_order=True)
        self._answers = self._answers_of(dataset.path)
        number, side = numbers_in(texts["text"])
        bounds = texts.with_columns(number=number, side=side.astype(np.int32)).filter(side != NO_TEXT)
        self._bounds = bounds.unique(["code", "number", "side"], keep="first")

    def _answers_of(self, data: Path) -> pl.DataFrame:
        """Each `text` that is an OMOP concept's code, with its `name`. FEMR has the words of the source for it."""
        named = meds.read_concept_ids(data).join(meds.read_descriptions(data), "code", "left")
        return named.select(text="code", name=pl.col("description").str.to_lowercase())

    def tokens(self, shard: Shard) -> np.ndarray:
        """An event with a value never gets its code's entries."""
        events = shard.history
        has_number = ~np.isnan(events.number)
        token = np.where(has_number | (events.text != NO_TEXT), PADDING_TOKEN, self._code_token[events.code])
        measured = np.flatnonzero(has_number)
        token[measured] = self._bins_of(events.code[measured], events.number[measured])
        bounded = np.flatnonzero(np.isin(events.text, [BELOW, ABOVE]))
        bounds = pl.DataFrame(events.where(bounded)._asdict() | {"event": bounded}).rename({"text": "side"})
        texts = shard.texts_of(events)
        answers = texts.join(self._answers, "text")
        token[answers["event"].to_numpy()] = self._code_token[answers["code"].to_numpy()]
        by_name = self._texts.select("code", "token", name=pl.col("text").str.to_lowercase())
        for found in (
            answers.join(by_name.unique(["code", "name"], keep="first"), ["code", "name"]),
            texts.join(self._texts, ["code", "text"]),
            bounds.join(self._bounds, ["code", "number", "side"]),
        ):
            token[found["event"].to_numpy()] = found["token"].to_numpy()
        shard.counts[UNKNOWN_CODE] += int((token == PADDING_TOKEN).sum())
        return token

    def _bins_of(self, code: np.ndarray, number: np.ndarray) -> np.ndarray:
        """The dictionary may have been cut short in the middle of a code's bins."""
        place = self._edges.count_until(code, number)
        bin_ = np.where(place > 0, self._edges.offsets[code] + place - 1, -1)
        is_inside = number < np.append(self._bins["below"].to_numpy(), -np.inf)[bin_]
        return np.where(is_inside, np.append(self._bins["token"].to_numpy(), 0)[bin_], PADDING_TOKEN)

    def timelines(self, shard: Shard, drop_repeats: bool) -> Timelines:
        events, token, _ = self._in_order(shard)
        is_kept = self._is_news(events, token)
        shard.counts["dropped: all its entries came earlier that day"] += int(
            (~is_kept & (token != PADDING_TOKEN)).sum()
        )
        shard.counts["kept as tokens, with the births"] += int(is_kept.sum())
        items = records_of(
            TOKEN, token=token[is_kept], time=events.time[is_kept], value=events.number[is_kept]
        )
        first_time = events.dated().first_time(len(shard))
        subjects = records_of(
            SUBJECT,
            origin=np.where(first_time == NEVER, 0, first_time // DAY * DAY),
            has_birth=shard.birth != NEVER,
            follow_up_end=shard.follow_up_end,
            start=shard.record_start(shard.history),
        )
        nobody = np.zeros(len(shard) + 1, np.int64)
        return Timelines(
            subjects,
            with_starts(Ragged.from_owners(events.subject[is_kept], len(shard), items)),
            Ragged(nobody, np.zeros(0, FACT)),
            Ragged(nobody, np.zeros(0, TOKEN)),
            sets=self._sets,
        )

    def in_words(self, shard: Shard, drop_repeats: bool) -> tuple[np.ndarray, np.ndarray]:
        events, token, order = self._in_order(shard)
        sets = self._sets.take(token)
        names = self._vocabulary.names.gather(sets.items).to_list()
        spelt = [
            " + ".join(names[start:stop]) for start, stop in zip(sets.offsets, sets.offsets[1:], strict=False)
        ]
        seen = np.select(
            [token == PADDING_TOKEN, ~self._is_news(events, token)],
            ["(dropped: not in the vocabulary)", "(dropped: a repeat)"],
            np.array(spelt, object),
        )
        is_history = order < len(shard.history.code)
        return order[is_history], seen[is_history]

    def _in_order(self, shard: Shard) -> tuple[Events, np.ndarray, np.ndarray]:
        """The history and then the births, as FEMR would order them: the events, their tokens, and their places."""
        history = shard.history
        born = np.flatnonzero(shard.birth != NEVER)
        birth = shard.birth[born]
        of_facts = np.full(len(shard), ALWAYS)
        of_facts[born] = np.where(birth % DAY == 0, end_of_day(birth), birth)
        dated = history._replace(
            time=np.where(history.time == ALWAYS, of_facts[history.subject], history.time)
        )
        births = Events(born, birth, *(np.full(len(born), fill) for fill in (0, np.nan, NO_TEXT)))
        events = Events.joined(dated, births)
        if self._concept_ids is None:
            rows = history.times(len(shard)).index_after(born, birth - 1) + shard.before_birth[born]
            rank = np.append(np.arange(len(history.code)), rows - 0.5)
        else:
            rank = np.append(self._concept_ids[history.code], np.full(len(born), _BIRTH_CONCEPT))
        order = np.lexsort((rank, events.time, events.subject))
        token = np.append(self.tokens(shard), np.full(len(born), self._birth_token))
        return events.where(order), token[order], order

    def _is_news(self, events: Events, token: np.ndarray) -> np.ndarray:
        """Marks the events that have an entry which no earlier one of that day has."""
        day = np.cumsum(firsts(events.subject, events.time // DAY))
        candidates = np.sort(np.unique(day << 32 | token, return_index=True)[1])
        sets = self._sets.take(token[candidates])
        owners = candidates[sets.owners]
        is_news = np.zeros(len(token), bool)
        is_news[owners[np.unique(day[owners] << 32 | sets.items, return_index=True)[1]]] = True
        return is_news
