from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from motor_jax.notes.bert.chunks import Chunks
from motor_jax.notes.bert.pairs import FOLLOWS, NO_PAIR, RANDOM, Pairs, Sentences, pair_capacity
from motor_jax.notes.bert.wordpiece import WordPiece
from tests.notes.berts import SPECIAL

WORDS = WordPiece([*SPECIAL, ".", *map(str, range(20_000))], {})
STOP = len(SPECIAL)
FIRST_NUMBER = len(SPECIAL) + 1


def counting(start, stop):
    return " ".join(map(str, range(start, stop)))


@pytest.fixture(scope="module")
def examples():
    """Note n counts up from 500 n, in sentences of random length. Each example comes with its words put back."""
    rng = np.random.default_rng(0)
    texts = []
    for note in range(40):
        ends = 500 * note + np.r_[0, np.cumsum(rng.integers(2, 24, 20))]
        texts.append(" ".join(f"{counting(*pair)}." for pair in pairwise(ends)))
    pairs = Pairs(Sentences.of(texts, WORDS, pair_capacity(128)), WORDS, 128)
    made = []
    for window in [*range(len(pairs))] * 12:
        row = pairs.example(window, rng)
        ids = row.text.ids.copy()
        places = row.positions[row.positions > 0]
        ids[places] = row.words[: len(places)]
        made.append((row, places, ids[: row.text.length]))
    return made


def test_15_percent_of_words_are_asked_for_and_80_10_10_of_those_are_hidden_changed_or_kept(examples):
    fates = Counter()
    words = 0
    for row, places, ids in examples:
        assert ids[places].min() >= STOP
        assert set(np.flatnonzero(row.text.ids[: len(ids)] != ids)) <= set(places)
        shown = row.text.ids[places]
        fates.update(np.select([shown == WORDS.mask, shown != ids[places]], [0, 1], 2).tolist())
        words += (ids >= STOP).sum()
    assert fates.total() / words == pytest.approx(0.15, abs=0.002)
    assert [fates[kind] / fates.total() for kind in range(3)] == pytest.approx([0.8, 0.1, 0.1], abs=0.008)


def test_half_the_pairs_follow_and_the_rest_are_whole_sentences_of_another_note(examples):
    for row, _, ids in examples:
        first = ids[1 : row.text.second_from - 1]
        second = ids[row.text.second_from : -1]
        assert (ids[0], ids[row.text.second_from - 1], ids[-1]) == (
            WORDS.first,
            WORDS.separator,
            WORDS.separator,
        )
        assert first[-1] == STOP
        assert not len(second) or second[-1] == STOP
        if row.follows == FOLLOWS:
            assert second[0] == first[-2] + 1
        if row.follows == RANDOM:
            assert (second[0] - FIRST_NUMBER) // 500 != (first[0] - FIRST_NUMBER) // 500
    kinds = Counter(int(row.follows) for row, _, _ in examples)
    assert kinds[FOLLOWS] / (kinds[FOLLOWS] + kinds[RANDOM]) == pytest.approx(0.5, abs=0.04)
    assert kinds[NO_PAIR] < 0.1 * len(examples)


@pytest.mark.parametrize("most", [1, 7, 8, 30, 53, None])
def test_a_corpus_is_cut_to_the_token_and_a_long_sentence_is_split(most):
    texts = ["1 2.\n3 4\n5.", "", counting(0, 45), " ", "7"]
    sentences = Sentences.of(texts, WORDS, 13, most)
    assert sentences.tokens.items.tolist() == WORDS(texts).items[:most].tolist()
    assert (
        sentences.tokens.lengths.tolist()[:-1] == [3, 4, 13, 13, 13, 6][: len(sentences.tokens.lengths) - 1]
    )
    pairs = Pairs(sentences, WORDS, 16)
    rng = np.random.default_rng(0)
    assert all(3 <= pairs.example(window, rng).text.length <= 16 for window in range(len(pairs)))


def test_chunks_hold_the_first_tokens_in_order_and_count_what_is_cut():
    chunks = Chunks([counting(0, 7), "", counting(0, 18), "9 " * 500_000], WORDS, 8, 3)
    rows = [chunks.text(chunk) for chunk in range(len(chunks))]
    assert chunks.note.tolist() == [0, 0, 1, 2, 2, 2, 3, 3, 3]
    assert [(row.ids[1 : row.length - 1] - FIRST_NUMBER).tolist() for row in rows[:4]] == [
        [0, 1, 2, 3, 4, 5],
        [6],
        [],
        [0, 1, 2, 3, 4, 5],
    ]
    assert {(row.ids[0], row.ids[row.length - 1]) for row in rows} == {(WORDS.first, WORDS.separator)}
    assert chunks.cut_short == 1


def test_a_notes_probability_weighs_its_top_chunk_against_its_mean():
    chunks = Chunks(["1", counting(0, 12), counting(0, 24)], WORDS, 8, 10)
    pooled = chunks.pooled(np.array([[0.3], [0.2], [0.8], [0.9], [0.1], [0.1], [0.1]]))
    assert pooled[:, 0] == pytest.approx([0.3, (0.8 + 0.5) / 2, (0.9 + 0.3 * 2) / 3])
