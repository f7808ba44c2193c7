"""Word2Vec's compiled loops.

A model is one float32 matrix: a row for each word, and then one for each inner node of the Huffman
tree. Rows are padded with zeros to whole wide SIMD vectors.
"""

import numpy as np

from spark_dist.engines.cpu.jit.intrinsics import prefetch
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import WIDE_LANES, load_wide, multiply_add, store
from spark_dist.engines.cpu.jit.types import F32, F32_2D, I32, I64, U8
from spark_dist.engines.cpu.vectors import four, four_dots

MAX_LOGIT = 6.0
"""As in MLlib, a node whose logit is this far from 0 is not updated."""
_RELAXATION = 1.5
_AHEAD = 6


def sigmoid_table(size: int = 1024) -> np.ndarray:
    """The logistic function in the middle of each of `size` equal steps, and one step more."""
    logits = ((np.arange(size + 1) + 0.5) / size * 2 - 1) * MAX_LOGIT
    return (1 / (1 + np.exp(-logits))).astype(np.float32)


@compiled()
def skip_gram(
    words: I32,
    starts: I64,
    reaches: I32,
    first_rate: float,
    rate_per_word: float,
    parents: I32,
    branches: U8,
    sigmoids: F32,
    model: F32_2D,
    touched: U8,
    path: I64,
    targets: F32,
    steps: F32,
    moved: F32,
) -> None:
    """SGD over sentences: each word within a word's reach learns to predict that word's path.

    `touched` marks the rows that may have changed. The last four arrays are scratch space.
    """
    stride, vocabulary = model.shape[1], (len(parents) + 1) // 2
    for sentence in range(len(starts) - 1):
        first, end = starts[sentence], starts[sentence + 1]
        for center in range(first, end):
            rate = np.float32(first_rate + rate_per_word * (center - starts[0]))
            node, depth = np.uintp(words[center]), 0
            touched[node] = 1
            while node < 2 * vocabulary - 2:
                targets[np.uintp(depth)], node = branches[node], np.uintp(parents[node])
                path[np.uintp(depth)], touched[node] = np.intp(node) * stride, 1
                depth += 1
            for at in range(depth, depth + 3):  # nodes are taken in fours
                path[at] = words[center] * stride
            _prefetch_ahead(words, center, parents, model)
            for other in range(
                max(first, center - reaches[center]), min(end, center + reaches[center] + 1)
            ):
                if other != center:
                    row = words[np.uintp(other)] * stride
                    _find_steps(model, row, path, depth, targets, sigmoids, rate, steps)
                    _take_steps(model, row, path, depth, steps, moved)


@subroutine
def _prefetch_ahead(words: np.ndarray, center: int, parents: np.ndarray, model: np.ndarray) -> None:
    """Rare words' rows, and the nodes near them, are not in the cache."""
    last = len(words) - 1
    parent = parents[words[min(center + 1, last)]]
    for row in (words[min(center + _AHEAD, last)], parent, parents[parent]):
        _prefetch_row(model, row)


@subroutine
def _prefetch_row(model: np.ndarray, row: int) -> None:
    for lane in range(0, model.shape[1], WIDE_LANES):
        prefetch(model, row * model.shape[1] + lane)


@subroutine
def _find_steps(
    model: np.ndarray,
    row: int,
    path: np.ndarray,
    depth: int,
    targets: np.ndarray,
    sigmoids: np.ndarray,
    rate: np.float32,
    steps: np.ndarray,
) -> None:
    """The rate times each node's error in predicting its branch from the row."""
    bins, limit = np.float32((len(sigmoids) - 1) / (2 * MAX_LOGIT)), np.float32(MAX_LOGIT)
    for at in range(0, depth, 4):
        logits = four_dots(model, four(path, at), model, row, WIDE_LANES)
        for one in range(4):
            node, logit = np.uintp(at + one), logits[one]
            is_used = (abs(logit) < limit) & (at + one < depth)
            chance = sigmoids[np.uint32(((logit if is_used else limit) + limit) * bins)]
            steps[node] = (targets[node] - chance) * rate if is_used else np.float32(0)


@subroutine
def _take_steps(
    model: np.ndarray, row: int, path: np.ndarray, depth: int, steps: np.ndarray, moved: np.ndarray
) -> None:
    """Moves each node by its step times the row, and the row by the steps times the nodes."""
    for at in range(0, depth, 4):
        nodes, sizes = four(path, at), four(steps, at)
        for lane in range(0, model.shape[1], WIDE_LANES):
            before = load_wide(model, row + lane)
            after = load_wide(moved, lane) if at else before
            for one in range(4):
                weights = load_wide(model, nodes[one] + lane)
                after = multiply_add(sizes[one], weights, after)
                store(model, nodes[one] + lane, multiply_add(sizes[one], before, weights))
            if at + 4 < depth:
                store(moved, lane, after)
            else:
                store(model, row + lane, after)


@compiled(reorders=True)
def add_changes(rows: I64, touched: U8, replica: F32_2D, base: F32_2D, sums: F32_2D) -> None:
    """Adds the replica's change in these rows to `sums`, and its square to the last column."""
    width = base.shape[1]
    for at in range(len(rows)):
        row, coming = np.uintp(rows[at]), rows[min(at + _AHEAD, len(rows) - 1)]
        _prefetch_row(replica, coming)
        _prefetch_row(base, coming)
        if touched[row]:
            square = np.float32(0)
            for column in range(width):
                change = replica[row, column] - base[row, column]
                sums[at, column] += change
                square += change * change
            sums[at, width] += square


@compiled(reorders=True)
def apply_changes(rows: I64, sums: F32_2D, base: F32_2D) -> None:
    """Adds each row's summed changes, scaled as `replicas.py` describes."""
    width = base.shape[1]
    for at in range(len(rows)):
        row, square = np.uintp(rows[at]), np.float32(0)
        for column in range(width):
            square += sums[at, column] * sums[at, column]
        allowed = np.float32(_RELAXATION) * sums[at, width]
        scale = allowed / square if square > allowed else np.float32(1)
        for column in range(width):
            base[row, column] += scale * sums[at, column]


@compiled()
def copy_rows(rows: I64, source: F32_2D, target: F32_2D) -> None:
    stride = source.shape[1]
    for at in range(len(rows)):
        for lane in range(rows[at] * stride, (rows[at] + 1) * stride, WIDE_LANES):
            store(target, lane, load_wide(source, lane))


@compiled()
def join_nodes(weights: I64, parents: I32, branches: U8) -> None:
    """Builds a Huffman tree. `weights` has the words' counts in descending order, and then room."""
    vocabulary = (len(weights) + 1) // 2
    leaf, inner = vocabulary - 1, vocabulary
    for node in range(vocabulary, len(weights)):
        weights[node] = 0
        for branch in range(2):
            if leaf >= 0 and (inner == node or weights[leaf] < weights[inner]):
                child, leaf = leaf, leaf - 1
            else:
                child, inner = inner, inner + 1
            weights[node] += weights[child]
            parents[child], branches[child] = node, branch
