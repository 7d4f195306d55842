"""Codes and their ancestors."""

import fnmatch
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from operator import itemgetter

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.limits import MOST_GENERATIONS
from motor_jax.messages import MotorError
from motor_jax.ragged import Ragged, firsts
from motor_jax.records.icd import ICD

# MEDS lists "maps to" and "is a" alike as parent_codes. A link into one of these terminologies from
# outside it is a mapping.
_TERMINOLOGIES = (*ICD, "SNOMED", "LOINC", "RxNorm", "CPT4", "HCPCS")
_FEW_CODES = 2_000  # as one subject has. A join would take longer to start than a dict to answer


def _generations() -> Iterator[int]:
    yield from range(1, MOST_GENERATIONS + 3)
    raise MotorError(
        f"A code has over {MOST_GENERATIONS} generations of ancestors, which is the limit. Check parent_codes in "
        "metadata/codes.parquet: real terminologies have under 50."
    )


class Ontology:
    """The given codes and all their ancestors, numbered in alphabetical order."""

    def __init__(self, codes: pl.Series, links: pl.DataFrame) -> None:
        links = links.drop_nulls().filter(pl.col("code") != pl.col("parent")).unique()
        known = found = codes.unique()
        for _ in _generations():
            if not len(found):
                break
            parents = links.filter(pl.col("code").is_in(found.implode()))["parent"].unique()
            found = parents.filter(~parents.is_in(known.implode()))
            known = pl.concat([known, found])
        self.codes = known.sort().alias("code")
        self.links = links.filter(pl.col("code").is_in(known.implode())).sort("code", "parent")
        self.child = self.index(self.links["code"])
        self.parent = self.index(self.links["parent"])

    def __len__(self) -> int:
        return len(self.codes)

    def index(self, codes: pl.Series) -> np.ndarray:
        """Each code's number, or -1 if it is unknown."""
        if len(self) + len(codes) < _FEW_CODES:
            return np.array([self._number_of.get(code, -1) for code in codes.to_list()], np.int32)
        found = codes.to_frame("code").join(self._numbers, on="code", how="left", maintain_order="left")
        return found["number"].fill_null(-1).to_numpy()

    @cached_property
    def _number_of(self) -> dict[str, int]:
        return {code: number for number, code in enumerate(self.codes.to_list())}

    @cached_property
    def _numbers(self) -> pl.DataFrame:
        return self.codes.to_frame().with_columns(number=pl.int_range(pl.len(), dtype=pl.Int32))

    @cached_property
    def lineage(self) -> sparse.csr_array:
        """[codes, codes]: 1 for a code itself, 2 for its parents, 3 for theirs, and so on."""
        shape = (len(self), len(self))
        step = sparse.csr_array((np.ones(len(self.child), np.int32), (self.child, self.parent)), shape)
        reached = frontier = sparse.eye_array(len(self), dtype=np.int32, format="csr")
        for generation in _generations():
            if not frontier.nnz:  # on a cycle too, as only codes not yet reached are followed
                break
            frontier = ((frontier @ step).sign() > reached.sign()).astype(np.int32)
            reached = reached + frontier * (generation + 1)
        return reached

    @cached_property
    def implies(self) -> sparse.csr_array:
        """`lineage`, as true or false."""
        return self.lineage.astype(bool)

    def lineage_among(self, codes: np.ndarray) -> Ragged:
        """For every code, the indices in `codes` of itself and its ancestors, nearest first.

        Between equally near ones, the later index comes first. A -1 in `codes` is nobody's ancestor.
        """
        indices = np.flatnonzero(codes >= 0)
        found = self.lineage[:, codes[indices]].tocoo()
        order = np.lexsort((-found.col, found.data, found.row))
        return Ragged.from_owners(found.row[order], len(self), indices[found.col[order]].astype(np.int32))

    def redundant(self, used: np.ndarray) -> np.ndarray:
        """Of the unused codes that have the very same `used` ones under them, marks all but the deepest."""
        keys = np.random.default_rng(0).integers(2**63, size=len(self), dtype=np.uint64)
        cover = (keys * used) @ self.implies  # a hash of the set
        order = np.lexsort((-np.diff(self.implies.indptr), cover))
        order = order[~used[order]]
        redundant = np.zeros(len(self), bool)
        redundant[order] = ~firsts(cover[order])
        return redundant

    def with_descendants(self, chosen: np.ndarray, barred: np.ndarray | None = None) -> np.ndarray:
        """Adds what lies under the chosen codes, going through no `barred` one."""
        chosen = chosen.copy()
        open_links = np.ones(len(self.child), bool) if barred is None else ~barred[self.child]
        for _ in _generations():
            if not len(added := self.child[open_links & chosen[self.parent] & ~chosen[self.child]]):
                break
            chosen[added] = True
        return chosen

    def named(self, patterns: Sequence[str]) -> np.ndarray:
        """Marks the codes that a glob matches or spells out."""
        named = np.zeros(len(self), bool)
        for pattern in map(partial(unicodedata.normalize, "NFC"), patterns):
            start = re.split(r"[*?[]", pattern)[0]
            first = bisect_left(self.codes, start)
            stop = bisect_right(self.codes, start, first, key=itemgetter(slice(len(start))))
            if first < stop:
                glob = re.compile(fnmatch.translate(pattern))
                found = [
                    code == pattern or bool(glob.match(code)) for code in self.codes[first:stop].to_list()
                ]
                named[first:stop] |= found
        return named

    def matching(self, patterns: Sequence[str]) -> np.ndarray:
        """Marks those codes and their descendants."""
        return self.with_descendants(self.named(patterns))

    def with_equivalents(self, chosen: np.ndarray) -> np.ndarray:
        """Adds every code that chosen ones map to in other terminologies, and their descendants."""
        _, maps = self._mappings()
        chosen = chosen.copy()
        while len(added := self.parent[maps & chosen[self.child] & ~chosen[self.parent]]):
            chosen[added] = True
        return self.with_descendants(chosen)

    def with_mapped(self, named: np.ndarray) -> np.ndarray:
        """Adds descendants, and the concepts that the named codes map to, with theirs.

        A code that maps to several concepts means them all at once, so none of them stands for it. And a
        concept can be broader than its code: what the terminology's other codes map to is left out, as
        an old infarct (I25.2) is from the infarcts (I21).
        """
        terminology, maps = self._mappings()
        maps = self._sole(terminology, maps)
        classified = (terminology != 0) & (terminology <= len(ICD))
        subtree = self.with_descendants(named & (classified | (terminology == 0)))
        rivals = np.isin(terminology, terminology[named & classified]) & ~subtree
        wanted = named | subtree
        barred = rivals.copy()
        wanted[self.parent[maps & (named | (subtree & classified))[self.child]]] = True
        barred[self.parent[maps & rivals[self.child]]] = True
        return self.with_descendants(wanted, barred)

    def sole_mappings(self) -> pl.DataFrame:
        """The links by which a code of one terminology maps to a single concept of another."""
        return self.links.filter(self._sole(*self._mappings()))

    def _sole(self, terminology: np.ndarray, maps: np.ndarray) -> np.ndarray:
        has_one = np.bincount(self.child[maps], minlength=len(self)) == 1
        return maps & ((terminology != 0) & has_one)[self.child]

    def _mappings(self) -> tuple[np.ndarray, np.ndarray]:
        """Each code's terminology as a number, 0 for none, and which links are mappings."""
        names = self.codes.str.extract(f"^({'|'.join(_TERMINOLOGIES)})/").cast(pl.Enum(_TERMINOLOGIES))
        terminology = (names.to_physical() + 1).fill_null(0).to_numpy()
        to = terminology[self.parent]
        return terminology, (to != 0) & (to != terminology[self.child])
