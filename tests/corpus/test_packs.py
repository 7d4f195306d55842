from collections import Counter

import jax
import numpy as np

import motor_jax
from motor_jax.corpus.folder import Corpus
from motor_jax.corpus.packs import Packs
from tests.builders import at, write_meds


def packs_of(corpus, tokens, seed=0):
    corpus = Corpus.open(corpus)
    return corpus.train, Packs(corpus.train, tokens, len(corpus.catalogue.tasks), seed)


def assert_covers(store, packs):
    every = [packs[index] for index in range(len(packs))]
    assert len({str(jax.tree.map(np.shape, pack)) for pack in [*every, packs.empty()]}) == 1
    served = np.concatenate([pack.tokens.token for pack in every])
    assert Counter(served[served > 0].tolist()) == Counter(store.tokens.items["token"].tolist())
    assert sum(np.count_nonzero(pack.targets.follow_up_minutes) for pack in every) == len(store.rows.items)
    return every


def test_packs_hold_every_token_and_row_once_and_are_full(corpus):
    store, packs = packs_of(corpus, 512)
    assert_covers(store, packs)
    assert packs.fill > 0.98


def test_a_row_reads_the_last_token_before_it(corpus):
    _, packs = packs_of(corpus, 128)
    for tokens, rows, targets, _ in map(packs.__getitem__, range(20)):
        real = (targets.follow_up_minutes > 0) & (rows.wait_days >= 0)
        waited = targets.minute - tokens.minute[rows.position]
        np.testing.assert_allclose(waited[real], rows.wait_days[real] * 1_440, atol=1.01, rtol=1e-6)


def test_each_epoch_serves_every_pack_in_a_new_order_and_any_step_can_be_read_first(corpus):
    _, packs = packs_of(corpus, 2_048)
    stream = packs.stream()
    first, second = (
        [stream[epoch * len(packs) + i].tokens.token.tobytes() for i in range(len(packs))] for epoch in (0, 1)
    )
    assert first != second
    assert len(set(first)) == len(packs)
    assert set(first) == set(second)
    assert packs_of(corpus, 2_048)[1].stream()[len(packs) + 3].tokens.token.tobytes() == second[3]


def test_a_very_long_record_and_a_burst_of_occurrences_lose_nothing(tmp_path):
    """Few tokens with many occurrences each: the occurrence list, not the tokens, is what fills up."""
    rows = [(1, at(0, 1, minute), f"C{minute % 2}") for minute in range(100_000)]
    rows += [(2, at(day), code) for day in range(300) for code in ["DEEP", "C0", "C1"]]
    rows += [
        (s, at(day), code)
        for s in (0, 3)
        for day in (1, 2)
        for code in ["C0", *(f"P{i}.x" for i in range(30))]
    ]
    parents = {"DEEP": [f"P{i}" for i in range(30)]} | {f"P{i}.x": [f"P{i}"] for i in range(30)}
    data = write_meds(tmp_path / "data", rows, parents, {0: "tuning", 1: "train", 2: "train", 3: "train"})
    motor_jax.prepare(data, tmp_path / "corpus", config="tiny", overrides={"corpus.drop_repeats": False})
    store, packs = packs_of(tmp_path / "corpus", 512)
    assert store.tokens.lengths.max() == 100_001
    every = assert_covers(store, packs)
    assert len(store.occurrences[1]) > packs.capacity[2]
    listed = sum(int((pack.targets.occurrence_row < packs.capacity[1]).sum()) for pack in every)
    assert listed >= len(store.occurrences.items)
