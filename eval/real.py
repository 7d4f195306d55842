"""Tries a change on the real sets, against the strongest baselines, with paired intervals.

    python -m eval.real SOURCES OUT --quick --set model.layers=4
    python -m eval.real SOURCES OUT --sets hourly --methods probe finetune --seeds 2

SOURCES has a folder for each set, as the scripts in data_prep want it. It scores none of the subjects that
docs/results.md reports on, so its figures may be used to choose.

Run it again to resume. Baselines are kept whatever `--set` says, so a screening of pretraining pays for them once.
After changing the code, delete what it affects under OUT/SET/work: `runs` or `fits`.
"""

import argparse
from pathlib import Path

from eval.results.benchmark import Benchmark, Scores
from eval.results.headline import METHODS, rows_of
from eval.results.sets import SETS, data_of, for_development
from eval.results.split import Split
from motor_jax.cli.options import overrides
from motor_jax.cli.process import keep_compiled_programs
from motor_jax.cli.progress import show_messages
from motor_jax.io.pages.grids import as_markdown
from motor_jax.parallel.memory import reuse_freed_memory
from motor_jax.studies.paper.results import grid


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--quick", action="store_true", help="the probe and the trees, on MEPS and NAFLD")
    parser.add_argument("--sets", nargs="+", choices=SETS)
    parser.add_argument("--methods", nargs="+", help="as the table names them")
    parser.add_argument("--seeds", type=int, default=1, help="of pretraining")
    parser.add_argument("--percent", type=int, default=100, help="of the labels, for every method")
    parser.add_argument(
        "--set", action="append", metavar="SECTION.KEY=VALUE", help="for all but the baselines"
    )
    given = parser.parse_args()
    show_messages()
    keep_compiled_programs()
    reuse_freed_memory()
    methods = given.methods or (["probe", "trees"] if given.quick else METHODS)
    columns: dict[str, Scores] = {}
    for name in given.sets or (["meps", "nafld"] if given.quick else SETS):
        real = for_development(SETS[name])
        split = Split(real, data_of(real, given.sources, given.out), overrides(given.set))
        columns |= Benchmark(split, given.seeds).columns(methods, given.percent)
    print(as_markdown(grid(["Mean C-index, or AUROC", *columns], rows_of(columns, methods))))


if __name__ == "__main__":
    main()
