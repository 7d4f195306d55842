import numpy as np

from motor_jax.ragged import Ragged, keyed_uniform


def test_searching_many_lists_equals_searching_each():
    rng = np.random.default_rng(0)
    lists = [np.sort(rng.integers(20, size=size)) for size in [0, 1, 2, 3, 4, 7, 8, 0, 33, 0]]
    ragged = Ragged(np.cumsum([0, *map(len, lists)]), np.concatenate(lists))
    owner = rng.integers(len(lists), size=2_000)
    value = rng.integers(-1, 22, size=2_000)
    expected = [np.searchsorted(lists[o], v, "right") for o, v in zip(owner, value, strict=True)]
    assert ragged.count_until(owner, value).tolist() == expected


def test_keyed_numbers_are_uniform_and_independent_between_keys():
    first, second = (keyed_uniform(np.arange(-10_000, 10_000), seed) for seed in (0, 1))
    assert np.abs(np.histogram(first, 10, (0, 1))[0] - 2_000).max() < 150
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
