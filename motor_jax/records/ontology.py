"""Codes and their ancestors."""

import fnmatch
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from motor_jax.messages import MotorError, nearest
from motor_jax.ragged import Ragged

# MEDS lists "maps to" and "is a" alike as parent_codes. A link into one of these terminologies from
# outside it is a mapping.
_TERMINOLOGIES = r"^(SNOMED|ICD9CM|ICD9Proc|ICD10|ICD10CM|ICD10PCS|LOINC|RxNorm|CPT4|HCPCS)/"


class Ontology:
    """The given codes and all their ancestors, numbered in alphabetical order."""

    def __init__(self, codes: pl.Series, links: pl.DataFrame) -> None:
        links = links.drop_nulls().filter(pl.col("code") != pl.col("parent")).unique()
        known = found = codes.unique()
        while len(found):
            parents = links.filter(pl.col("code").is_in(found.implode()))["parent"].unique()
            found = parents.filter(~parents.is_in(known.implode()))
            known = pl.concat([known, found])
        self.codes = known.sort().alias("code")
        self.links = links.filter(pl.col("code").is_in(known.implode())).sort("code", "parent")
        self._enum = pl.Enum(self.codes)
        self.child, self.parent = self.index(self.links["code"]), self.index(self.links["parent"])

    def __len__(self) -> int:
        return len(self.codes)

    def index(self, codes: pl.Series) -> np.ndarray:
        """Each code's number, or -1 if it is unknown."""
        return codes.cast(self._enum, strict=False).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()

    @cached_property
    def lineage(self) -> sparse.csr_array:
        """[codes, codes]: 1 for a code itself, 2 for its parents, 3 for theirs, and so on."""
        shape = (len(self), len(self))
        step = sparse.csr_array((np.ones(len(self.child), np.int32), (self.child, self.parent)), shape)
        reached = frontier = sparse.eye_array(len(self), dtype=np.int32, format="csr")
        generation = 1
        while frontier.nnz:  # ends on a cycle too, as only codes not yet reached are followed
            generation += 1
            frontier = ((frontier @ step).sign() > reached.sign()).astype(np.int32)
            reached = reached + frontier * generation
        return reached

    def lineage_among(self, codes: np.ndarray) -> Ragged:
        """For every code, the places in `codes` of itself and its ancestors, nearest first.

        Between equally near ones, the later place comes first. A -1 in `codes` is nobody's ancestor.
        """
        places = np.flatnonzero(codes >= 0)
        found = self.lineage[:, codes[places]].tocoo()
        order = np.lexsort((-found.col, found.data, found.row))
        return Ragged.from_owners(found.row[order], len(self), places[found.col[order]].astype(np.int32))

    def with_descendants(self, chosen: np.ndarray) -> np.ndarray:
        return self.lineage @ chosen.astype(np.int32) > 0

    def matching(self, patterns: Sequence[str]) -> np.ndarray:
        """Marks the codes that a glob matches or spells out, and their descendants."""
        if not patterns:
            return np.zeros(len(self), bool)
        glob = re.compile("|".join(map(fnmatch.translate, patterns)))
        matched = [code in patterns or bool(glob.match(code)) for code in self.codes]
        return self.with_descendants(np.array(matched, bool))

    def require_match(self, patterns: Sequence[str], source: object) -> np.ndarray:
        """`matching`, refusing patterns that together match nothing."""
        matched = self.matching(patterns)
        if not matched.any():
            raise MotorError(
                f"{source}: no code matches {' or '.join(patterns)}. "
                f"The nearest codes: {nearest(patterns[0].strip('*'), self.codes)}."
            )
        return matched

    def with_equivalents(self, chosen: np.ndarray) -> np.ndarray:
        """Adds the codes that chosen ones map to in other terminologies, and their descendants."""
        terminology = self.codes.str.extract(_TERMINOLOGIES).fill_null("").to_numpy()
        maps = (terminology[self.parent] != "") & (terminology[self.parent] != terminology[self.child])
        chosen = chosen.copy()
        while len(added := self.parent[maps & chosen[self.child] & ~chosen[self.parent]]):
            chosen[added] = True
        return self.with_descendants(chosen)
