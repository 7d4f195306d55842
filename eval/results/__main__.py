"""Writes every table and figure on records of docs/results.md. Run it again to resume.

    python -m eval.results SOURCES OUT --docs
    python -m eval.results SOURCES OUT headline peers

SOURCES has a folder for each set, as the scripts in data_prep want it. The tables go to OUT/results, which has no
patient data. The parts share their runs and fits, and each job has one thread. The peers are installed with pip.
After changing the code, give a new OUT.

This scores held-out subjects. To try a change, use `python -m eval.real`.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from eval.results.pages import publish
from eval.results.parts import PARTS, write

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "PJRT_NPROC")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"by default all: {', '.join(PARTS)}")
    parser.add_argument("--jobs", type=int, default=2, help="parts at a time")
    parser.add_argument(
        "--docs", action="store_true", help="put the tables and figures in the docs and the README"
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}. The parts are {', '.join(PARTS)}.")
    sources, out = given.sources.resolve(), given.out.resolve()
    os.environ.update(dict.fromkeys(_THREADS, "1"))
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in [pool.submit(write, part, sources, out) for part in given.parts or PARTS]:
            job.result()
    if given.docs:
        publish(out / "results", Path(__file__).parents[2])
    print(f"The tables are in {out / 'results'}")


if __name__ == "__main__":
    main()
