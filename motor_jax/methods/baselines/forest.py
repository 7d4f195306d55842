"""The random survival forest. scikit-survival grows each tree, by the log-rank rule on a grid of times.

A leaf keeps its events and days at risk in each piece of that grid, and no curve over all distinct times. A
row's hazard is the events over the days at risk of the leaves that it falls in, each leaf weighing the same.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from motor_jax.labels.file import Labels
from motor_jax.messages import show_progress
from motor_jax.methods.baselines.grids import quantile_edges
from motor_jax.methods.features.columns import Columns
from motor_jax.methods.features.counts import Matrix
from motor_jax.methods.method import Method, OneHead
from motor_jax.methods.problem import Problem, Search
from motor_jax.parallel.cores import in_threads
from motor_jax.predictions.curves import Curves
from motor_jax.predictions.likelihood import exposure_days
from motor_jax.ragged import keyed_uniform, offsets_of

_SUBJECT_SHARE = 0.632  # in each tree, drawn without replacement
_MOST_LEVELS = 16  # of a feature: the log-rank rule passes over a node's rows for each
_SPLIT_TIMES = 8
_CELLS_AT_ONCE = 2**23
_POOLINGS = (0.0, 0.5, 0.9, 1.0)
_LEAF = -1


@dataclass(frozen=True)
class Forest:
    roots: np.ndarray
    column: np.ndarray  # of each node, or _LEAF
    threshold: np.ndarray  # a row goes right if it has at least this
    children: np.ndarray  # [nodes, 2]; for a leaf, its row of `totals`
    totals: np.ndarray  # [leaves, 2, fine pieces]: events and days at risk, per unit of weight
    prior: np.ndarray  # the same of one average row, so that no hazard is 0 or undefined
    fine_starts_days: np.ndarray
    piece_starts_days: np.ndarray  # some of those
    pooling: np.ndarray  # how far a row's hazard ratio in each piece is drawn toward its ratio over all

    def __call__(self, matrix: Matrix) -> Curves:
        return self.curves(self.mean_totals(matrix))

    def curves(self, totals: np.ndarray) -> Curves:
        first = np.searchsorted(self.fine_starts_days, self.piece_starts_days)
        events, days = np.add.reduceat(totals + self.prior, first, axis=2).swapaxes(0, 1)
        average = np.divide(*np.add.reduceat(self.prior, first, axis=1))
        ratio = events.sum(axis=1, keepdims=True) / (days * average).sum(axis=1, keepdims=True)
        hazards = (1 - self.pooling) * events / days + self.pooling * ratio * average
        return Curves(self.piece_starts_days, hazards)

    def mean_totals(self, matrix: Matrix) -> np.ndarray:
        used, among_used = np.unique(np.maximum(self.column, 0), return_inverse=True)
        values = matrix.values[:, used].astype(np.float32)
        trees = len(self.roots)
        totals = self.totals.reshape(len(self.totals), -1)
        parts = []
        step = max(_CELLS_AT_ONCE // max(len(used), trees), 1)
        for start in range(0, values.shape[0], step):
            rows = values[start : start + step].toarray()
            node = np.tile(self.roots, len(rows))
            moving = np.arange(len(node))
            while len(moving := moving[self.column[node[moving]] != _LEAF]):
                at = node[moving]
                goes_right = rows[moving // trees, among_used[at]] >= self.threshold[at]
                node[moving] = self.children[at, goes_right.astype(int)]
            shares = np.full(len(node), 1 / trees, np.float32)
            offsets = np.arange(len(rows) + 1) * trees
            in_leaves = sparse.csr_array((shares, self.children[node, 0], offsets), (len(rows), len(totals)))
            parts.append(in_leaves @ totals)
        return np.concatenate(parts).reshape(-1, *self.prior.shape)


class _Tree(NamedTuple):
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    totals: np.ndarray


def fit_forest(matrix: Matrix, problem: Problem) -> Search:
    config = problem.config
    train = problem.train
    search = Search(problem.tuning)
    train_matrix, tuning_matrix = problem.split(matrix)
    starts = np.unique(np.concatenate([edges[:-1] for edges in problem.edges.values()]))
    piece = np.searchsorted(starts, train.days) - 1  # an edge is an event time, and closes its piece
    events = train.observed[:, None] * (piece[:, None] == np.arange(len(starts)))
    totals = np.stack([events, exposure_days(train.days, starts)], axis=1).astype(np.float32)
    for least, node_size in product(config.counts.min_subjects, config.rsf.node_sizes):
        columns = np.flatnonzero(train_matrix.common(train.subject_ids, least))
        grower = _Grower(train_matrix, columns, train, totals)
        trees = []
        for tree in in_threads(partial(grower.grow, node_size, config.fit.seed), range(config.rsf.trees)):
            trees.append(tree)
            show_progress("Growing trees", len(trees), config.rsf.trees)
        prior = np.average(totals, axis=0, weights=train.weight) / (config.rsf.trees * node_size) ** 0.5
        forest = _joined(trees, prior, starts)
        reached = forest.mean_totals(tuning_matrix)
        settings = {"min_subjects": least, "node_size": node_size}
        for (size, edges), pooling in product(problem.edges.items(), _POOLINGS):
            head = replace(forest, piece_starts_days=edges[:-1], pooling=np.array(pooling))
            search.add(settings | {"quantiles": size, "pooling": pooling}, head, head.curves(reached))
    return search


class _Grower:
    def __init__(self, matrix: Matrix, columns: np.ndarray, train: Labels, totals: np.ndarray) -> None:
        self._columns = columns
        self._train = train
        self._totals = totals
        values = sparse.csc_array(matrix.values[:, columns], dtype=np.float32)
        self._levels, self._ranks = _ranked(values, train.weight)
        edges = quantile_edges(train, _SPLIT_TIMES)
        # A censored row counts as at risk through the nearer edge.
        nearer_edge = np.interp(train.days, edges, range(len(edges))).round()
        ends = np.where(train.observed, np.searchsorted(edges, train.days), nearer_edge)
        self._outcomes = np.rec.fromarrays([train.observed, ends + 1.0])

    def grow(self, node_size: int, seed: int, number: int) -> _Tree:
        from sksurv.tree import SurvivalTree  # it takes seconds to import

        rows = np.flatnonzero(keyed_uniform(seed, number, self._train.subject_ids) < _SUBJECT_SHARE)
        if not self._train.observed[rows].any():
            rows = np.arange(len(self._train))
        weight = self._train.weight[rows]
        ranks = self._ranks[rows]
        tree = SurvivalTree(
            min_samples_split=2,
            min_samples_leaf=1,
            min_weight_fraction_leaf=min(node_size / len(rows), 0.5),  # of rows, not of weight
            max_features="sqrt",
            random_state=(seed + number) % 2**32,
            low_memory=True,
        ).fit(ranks, self._outcomes[rows], sample_weight=weight)
        nodes = tree.tree_
        is_leaf = nodes.children_left < 0
        leaf_number = np.cumsum(is_leaf) - 1
        members = sparse.csr_array((weight, (leaf_number[tree.apply(ranks)], np.arange(len(rows)))))
        totals = members @ self._totals[rows].reshape(len(rows), -1) / members.sum(axis=1)[:, None]
        feature = np.where(is_leaf, 0, nodes.feature)
        above = np.where(is_leaf, 0, np.floor(nodes.threshold) + 1 + self._levels.zero[feature]).astype(int)
        return _Tree(
            np.where(is_leaf, _LEAF, self._columns[feature]).astype(np.int32),
            self._levels.lowest[feature, above],
            np.where(is_leaf, leaf_number, [nodes.children_left, nodes.children_right]).T,
            totals.reshape(-1, *self._totals.shape[1:]).astype(np.float32),
        )


class _Levels(NamedTuple):
    lowest: np.ndarray  # [columns, levels]: the least value of each level
    zero: np.ndarray  # the level that holds 0


def _ranked(values: sparse.csc_array, weight: np.ndarray) -> tuple[_Levels, sparse.csr_array]:
    """Each value as its level minus that of 0, which keeps the matrix sparse."""
    lowest = np.zeros((values.shape[1], _MOST_LEVELS + 3), np.float32)
    zero = np.zeros(values.shape[1], int)
    ranks = values.copy()
    shares = np.arange(_MOST_LEVELS) / _MOST_LEVELS
    for column in range(values.shape[1]):
        cells = slice(*values.indptr[column : column + 2])
        present = values.data[cells]
        cuts = np.unique(present)
        if len(cuts) > _MOST_LEVELS:
            cuts = np.quantile(present, shares, weights=weight[values.indices[cells]], method="inverted_cdf")
        cuts = np.unique([-np.inf, 0, *cuts]).astype(np.float32)
        lowest[column, : len(cuts)] = cuts
        zero[column] = np.searchsorted(cuts, 0)
        ranks.data[cells] = np.searchsorted(cuts, present, "right") - 1 - zero[column]
    ranks.eliminate_zeros()
    ranks = ranks.tocsr()
    ranks.indices = ranks.indices.astype(np.int32)
    ranks.indptr = ranks.indptr.astype(np.int32)
    return _Levels(lowest, zero), ranks


def _joined(trees: list[_Tree], prior: np.ndarray, starts: np.ndarray) -> Forest:
    roots = offsets_of(np.array([len(tree.column) for tree in trees]))[:-1]
    first_leaves = offsets_of(np.array([len(tree.totals) for tree in trees]))[:-1]
    moved = [
        tree._replace(children=tree.children + np.where(tree.column == _LEAF, leaf, root)[:, None])
        for tree, root, leaf in zip(trees, roots, first_leaves, strict=True)
    ]
    column, threshold, children, totals = map(np.concatenate, zip(*moved, strict=True))
    return Forest(roots, column, threshold, children, totals, prior, starts, starts, np.array(0.0))


RSF = Method(OneHead("rsf", Columns.for_baseline, fit_forest), Forest, ("counts", "rsf"))
