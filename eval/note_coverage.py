"""How often the 95% intervals of macro average precision hold the true value.

    python -m eval.note_coverage [--repeats 100] [--notes 250 2000]

Each repeat draws notes with 20 labels, which 2.5 to 20% of them have, and two methods' scores. The true values are
those of 300,000 notes.
"""

import argparse

import numpy as np

from motor_jax.io.pages.grids import Cell, as_markdown
from motor_jax.notes.precision import MACRO, macro_average_precision, score_table

SHARES = np.geomspace(0.025, 0.2, 20)
RESAMPLES = 200


def draw(rng: np.random.Generator, notes: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    answers = rng.random((notes, len(SHARES))) < SHARES
    shared, noise = rng.normal(size=(2, *answers.shape))
    return answers, {"reference": shared + 1.2 * answers, "other": (shared + noise) / 2**0.5 + 1.4 * answers}


def study(notes: list[int], repeats: int) -> str:
    rng = np.random.default_rng(0)
    answers, scores = draw(rng, 300_000)
    reference, truth = (macro_average_precision(answers, score) for score in scores.values())
    rows = [["Notes", "Value minus the truth", "Coverage of the value", "Of a difference"]]
    for count in notes:
        found = []
        for _ in range(repeats):
            answers, scores = draw(rng, count)
            table = score_table(
                answers, np.arange(count), list(map(str, SHARES)), scores, "reference", RESAMPLES
            )
            row = table.filter(metric=MACRO, method="other").row(0, named=True)
            holds_difference = row["difference_low"] <= truth - reference <= row["difference_high"]
            found.append((row["value"] - truth, row["low"] <= truth <= row["high"], holds_difference))
        bias, *coverages = np.mean(found, axis=0)
        rows.append([f"{count:,}", f"{bias:+.3f}", *(f"{coverage:.2f}" for coverage in coverages)])
    return as_markdown([list(map(Cell, row)) for row in rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--notes", type=int, nargs="+", default=[250, 2_000])
    parser.add_argument("--repeats", type=int, default=100)
    print(study(**vars(parser.parse_args())))
