import numpy as np
import pytest

from eval.results import intervals


@pytest.mark.parametrize(("of_seeds", "of_subjects"), [(0, 1), (1, 1), (3, 1), (1, 0.01)])
def test_an_interval_covers_the_mean_of_all_seeds_and_subjects(of_seeds, of_subjects):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(1_000):
        seeds = of_seeds * rng.normal(size=(3, 1))
        resamples = of_subjects * (rng.normal() + np.append(0, rng.normal(size=300)))
        _, low, high = intervals.estimate(seeds + resamples)
        covered.append(low < 0 < high)
    assert 0.9 < np.mean(covered) < 0.97


def test_a_difference_is_paired_and_bold_only_if_it_is_sure():
    rng = np.random.default_rng(0)
    shared = 0.7 + np.append(0, rng.normal(0, 0.02, 300))
    baseline = shared[None]
    steady, unsteady = (
        shared + np.array(leads)[:, None] for leads in ([0.009, 0.01, 0.011], [-0.01, 0.01, 0.03])
    )
    assert str(intervals.difference(steady - baseline)) == "+0.010 (+0.008, +0.012)"
    assert intervals.difference(steady - baseline).bold
    assert not intervals.difference(unsteady - baseline).bold
