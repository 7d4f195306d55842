"""From events to timelines of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from motor_jax.corpus.vocabulary import Vocabulary
from motor_jax.model.tokens import CHART_TOKEN, PADDING_TOKEN, START_TOKEN
from motor_jax.ragged import Ragged, firsts, lasts, offsets_of, records_of, spans
from motor_jax.records.clock import ALWAYS, DAY, MINUTE, NEVER
from motor_jax.records.ontology import Ontology
from motor_jax.records.shard import Shard

SUBJECT = np.dtype([("origin", "<i8"), ("has_birth", "?"), ("follow_up_end", "<i8"), ("start", "<i8")])
TOKEN = np.dtype([("token", "<i4"), ("time", "<i8"), ("value", "<f4")])  # NaN if the event has no number
FACT = np.dtype([("token", "<i4"), ("value", "<f4")])
UNKNOWN_CODE = "dropped: neither the code nor an ancestor is in the vocabulary"

_MINUTE_LIMIT = 2**30 - 1  # 2,000 years: the difference of any two minutes fits in int32


@dataclass(frozen=True)
class Timelines:
    # Of SUBJECT. The origin is the birth, else the first token. The start is that token, or an earlier entry.
    subjects: np.ndarray
    tokens: Ragged  # of TOKEN, each list opening with START_TOKEN at the time ALWAYS
    facts: Ragged  # of FACT
    measurements: Ragged  # of TOKEN: the bins of the chart's variables. Each of their times has a CHART_TOKEN
    # Where tokens are sets, as FEMR's are: each token's rows of the embedding table.
    sets: Ragged | None = field(default=None, kw_only=True)

    def minutes(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Whole minutes from each subject's origin: the clock that devices get."""
        return whole_minutes(time - self.subjects.take(subject)["origin"])

    def between(self, subject: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> "Timelines":
        """Those subjects' timelines, each cut down to a range of its tokens."""
        first = self.tokens.offsets[subject]
        tokens = Ragged(
            offsets_of(stops - starts), self.tokens.items.take(spans(first + starts, first + stops))
        )
        others = self.facts.take(subject), self.measurements.take(subject)
        return Timelines(self.subjects[subject], tokens, *others, sets=self.sets)

    @staticmethod
    def joined(parts: Sequence["Timelines"]) -> "Timelines":
        lists = (
            Ragged.joined([getattr(part, name) for part in parts])
            for name in ("tokens", "facts", "measurements")
        )
        return Timelines(np.concatenate([part.subjects for part in parts]), *lists, sets=parts[0].sets)

    def last_token_at(self, subject: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The place, in its subject's timeline, of the last token at or before each time."""
        return self.tokens.column("time").count_until(subject, time) - 1


class Tokenizer:
    """Applies a vocabulary to the codes of one data set. What that costs is added to the shard's counts."""

    def __init__(self, vocabulary: Vocabulary, ontology: Ontology) -> None:
        self._vocabulary = vocabulary
        self._chart = vocabulary.chart
        code = ontology.index(vocabulary.table["code"])
        lineage = vocabulary.lineage(ontology)
        self._code_token = np.full(len(ontology), PADDING_TOKEN, np.int32)
        self._code_token[lineage.lengths > 0] = lineage.items[lineage.offsets[:-1][lineage.lengths > 0]]
        self.known_codes = self._code_token != PADDING_TOKEN
        self.exact_codes = code[self._code_token] == np.arange(len(ontology))
        self._family = np.where(
            code >= 0, self._code_token[code], np.arange(len(code))
        )  # a token's bare code
        known = vocabulary.table.with_columns(code=code).with_row_index("token").filter(pl.col("code") >= 0)
        bins = known.drop_nulls("at_least").sort("code", "at_least")
        self._edges = Ragged.from_owners(bins["code"].to_numpy(), len(ontology), bins["at_least"].to_numpy())
        self._texts = known.drop_nulls("text").select("code", "text", "token")

    def tokens(self, shard: Shard) -> np.ndarray:
        """The token of each event of the history, or PADDING_TOKEN where it has none."""
        events = shard.history
        token = self._code_token[events.code]
        measured = np.flatnonzero(~np.isnan(events.number))
        token[measured] += self._edges.count_until(events.code[measured], events.number[measured])
        named = shard.texts_of(events).join(self._texts, on=["code", "text"])
        token[named["event"].to_numpy()] = named["token"].to_numpy()
        shard.counts[UNKNOWN_CODE] += int((token == PADDING_TOKEN).sum())
        shard.counts["kept as an ancestor's token"] += int(
            (~self.exact_codes[events.code] & (token > 0)).sum()
        )
        return token

    def timelines(self, shard: Shard, drop_repeats: bool) -> Timelines:
        token = self.tokens(shard)
        subject = shard.history.subject
        time = shard.history.time
        moment = np.cumsum(firsts(subject, time))
        order = _in_order(moment << 32 | token, shard.history.number)
        token = token.take(order)
        value = shard.history.number.take(order)
        known = token != PADDING_TOKEN
        static = time == ALWAYS
        fact = known & static & firsts(moment, token)
        shard.counts["dropped: a static fact given twice"] += int((known & static & ~fact).sum())
        measured = ~static & self._chart.holds(token)
        kept = known & ~static & ~measured
        if drop_repeats:
            repeats = kept & self.repeats(token, np.cumsum(firsts(subject, time // DAY)))
            shard.counts["dropped: repeats its code's previous token on the same day"] += int(repeats.sum())
            kept &= ~repeats
        shard.counts["kept as tokens or static facts"] += int((kept | fact | measured).sum())

        def lists(chosen: np.ndarray) -> Ragged:
            items = records_of(TOKEN, token=token[chosen], time=time[chosen], value=value[chosen])
            return Ragged.from_owners(subject[chosen], len(shard), items)

        measurements = lists(measured)
        charted = np.flatnonzero(measured)[firsts(moment[measured])]
        token[charted], value[charted], kept[charted] = CHART_TOKEN, np.nan, True
        timed = lists(kept)
        tokenised = shard.history.where(kept)
        first_time = tokenised.first_time(len(shard))
        origin = np.where(shard.birth != NEVER, shard.birth, np.where(first_time != NEVER, first_time, 0))
        return Timelines(
            records_of(
                SUBJECT,
                origin=origin,
                has_birth=shard.birth != NEVER,
                follow_up_end=shard.follow_up_end,
                start=shard.record_start(tokenised),
            ),
            with_starts(timed),
            Ragged.from_owners(
                subject[fact], len(shard), records_of(FACT, token=token[fact], value=value[fact])
            ),
            measurements,
        )

    def in_words(self, shard: Shard, drop_repeats: bool) -> tuple[np.ndarray, np.ndarray]:
        """The model's order of one subject's events, and what becomes of each in turn."""
        events = shard.history
        token = self.tokens(shard)
        order = np.lexsort((token, events.time))
        token = token[order]
        time = events.time[order]
        repeats = self.repeats(token, time // DAY) if drop_repeats else False
        is_charted = self._chart.holds(token) & (time != ALWAYS)
        scores = self._chart.normal_scores(token, np.where(is_charted, events.number[order], 0))
        return order, np.select(
            [token == PADDING_TOKEN, is_charted, np.where(time == ALWAYS, ~firsts(time, token), repeats)],
            [
                "(dropped: not in the vocabulary)",
                np.char.mod("(in the chart, as a normal score of %+.2f)", scores),
                "(dropped: a repeat)",
            ],
            self._vocabulary.names.gather(token).fill_null("").to_numpy(),
        )

    def repeats(self, token: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Marks each token that is the same as its code's previous one that day."""
        by_code = np.sort(self._family[token].astype(np.int64) << 32 | np.arange(len(token))) & 0xFFFFFFFF
        repeats = np.empty(len(token), bool)
        repeats[by_code] = ~firsts(day[by_code], token[by_code])
        return repeats


def whole_minutes(duration: np.ndarray) -> np.ndarray:
    return np.clip(duration // MINUTE, -_MINUTE_LIMIT, _MINUTE_LIMIT).astype(np.int32)


def with_starts(tokens: Ragged) -> Ragged:
    start = np.array((START_TOKEN, ALWAYS, np.nan), TOKEN)
    offsets = tokens.offsets
    return Ragged(offsets + np.arange(len(offsets)), np.insert(tokens.items, offsets[:-1], start))


def _in_order(key: np.ndarray, value: np.ndarray) -> np.ndarray:
    """`np.lexsort((value, key))`, where few keys are tied. So the order of the data's rows makes no difference."""
    order = np.argsort(key)
    ordered = key.take(order)
    tied = np.flatnonzero(~(firsts(ordered) & lasts(ordered)))
    order[tied] = order[tied][np.lexsort((value[order[tied]], ordered[tied]))]
    return order


def values_of(tokens: np.ndarray) -> np.ndarray:
    """The tokens of an earlier release's corpus have none, and are too many to copy as it is opened."""
    return tokens["value"] if tokens.dtype == TOKEN else np.full(len(tokens), np.nan, np.float32)
