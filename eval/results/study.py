"""Where the parts find their data, and leave their tables and figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from eval.results.benchmark import Benchmark
from eval.results.sets import SETS, RealSet, data_of
from eval.results.split import Split
from motor_jax.io.pages.figures import published
from motor_jax.io.pages.grids import Cell, as_markdown
from motor_jax.studies.paper.results import grid


@dataclass(frozen=True)
class Study:
    sources: Path
    out: Path

    def folder(self, name: str) -> Path:
        (self.out / name).mkdir(parents=True, exist_ok=True)
        return self.out / name

    @property
    def results(self) -> Path:
        """It has no patient data."""
        return self.folder("results")

    def split(self, real: str | RealSet) -> Split:
        real = SETS[real] if isinstance(real, str) else real
        return Split(real, data_of(real, self.sources, self.out))

    def benchmark(self, name: str) -> Benchmark:
        return Benchmark(self.split(name))

    def table(self, name: str, heading: Sequence[str], rows: Mapping[str, Sequence[Cell]]) -> None:
        (self.results / f"{name}.md").write_text(as_markdown(grid(heading, rows)), "utf-8")

    def figure(self, name: str, draw: Callable[[], Figure]) -> None:
        published(draw, self.results / name)
