"""The inference of `inference.py` as compiled loops, one document at a time."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from spark_dist.algorithms.lda.digamma import SERIES_FROM, SHIFT, digamma_less_log
from spark_dist.algorithms.lda.inference import (
    LEAST_NORM,
    RELATIVE_TOLERANCE,
    TOLERANCE,
    Inference,
    Posterior,
    TermCounts,
)
from spark_dist.engines.cpu.jit.kernel import compiled, subroutine
from spark_dist.engines.cpu.jit.simd import (
    LANES,
    Vector,
    floor,
    load,
    minimum,
    multiply_add,
    padded,
    splat,
    store,
    total,
)
from spark_dist.engines.cpu.jit.types import F64, F64_2D, I32, I64
from spark_dist.engines.cpu.vectors import add_four, aligned_zeros, exp, four, four_dots

_PIECES_PER_THREAD = 4
# After a document's first step, only rounding changes the sum of its γ.
_SAME_MASS = 1e-14

_digamma_less_log = subroutine(digamma_less_log)


class CompiledInference(Inference):
    """`Inference` on the threads of an engine on the host."""

    def posterior(self, counts: TermCounts) -> Posterior:
        starts = counts.indptr.astype(np.int64)
        terms, amounts = counts.indices.astype(np.int32), counts.data.astype(float)
        stride = self._weights.shape[1]
        gamma = np.tile(self._start, (len(starts) - 1, 1))
        theta, norms = np.empty_like(gamma), np.empty(len(amounts))
        alpha = np.array(self._alpha, float)

        def infer(first: int, end: int) -> None:
            own = starts[first : end + 1]
            room = np.diff(own).max(initial=0) + 3
            scratch = aligned_zeros((4, stride)), np.empty(room, np.int64), np.empty((2, room))
            found = gamma[first:end], theta[first:end], norms
            _infer(own, terms, amounts, self._weights, alpha, *found, *scratch)

        self._engine.run_threads([partial(infer, *ends) for ends in self._pieces(len(gamma))])
        return Posterior(gamma, theta, norms)

    def _term_weights(self, topics: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        given = np.require(topics, float, ["C", "W"])
        weights = aligned_zeros((len(topics), padded(len(offsets))))
        offsets = np.append(offsets, np.full(-len(offsets) % LANES, np.inf))
        self._engine.run_threads(
            [
                partial(_fill_weights, given[first:end], offsets, weights[first:end])
                for first, end in self._pieces(len(topics))
            ]
        )
        return weights

    def _pieces(self, count: int) -> list[tuple[int, int]]:
        threads = self._engine.num_threads
        pieces = 1 if threads == 1 else threads * _PIECES_PER_THREAD
        return list(pairwise(count * piece // pieces for piece in range(pieces + 1)))


@subroutine
def _exp_digamma(x: Vector, offset: "Vector | float") -> Vector:
    """exp(ψ(x) − offset)."""
    stepped = x - minimum(floor(x - SERIES_FROM), 0.0)
    return (x + SHIFT) * exp(_digamma_less_log(x, stepped) - offset)


@compiled(reorders=True)
def _fill_weights(topics: F64_2D, offsets: F64, weights: F64_2D) -> None:
    """The `offsets` of the padding are infinite, so its weights are 0."""
    for term in range(len(topics)):
        for topic in range(len(offsets)):
            weights[term, topic] = topics[term, topic] if topic < topics.shape[1] else 1.0
    for term in range(len(topics)):
        for lane in range(0, len(offsets), LANES):
            at = term * len(offsets) + lane
            store(weights, at, _exp_digamma(load(weights, at), load(offsets, lane)))


@compiled(reorders=True)
def _infer(
    starts: I64,
    terms: I32,
    amounts: F64,
    weights: F64_2D,
    alpha: F64,
    gammas: F64_2D,
    thetas: F64_2D,
    norms: F64,
    work: F64_2D,
    rows: I64,
    by_term: F64_2D,
) -> None:
    """Takes `gammas` from their starts to convergence. The last three arrays are scratch space.

    `work` starts as zeros, and the padding of its γ stays so.
    """
    k, stride = len(alpha), weights.shape[1]
    prior, gamma, theta, sums = work[0], work[1], work[2], work[3]
    counts, found = by_term[0], by_term[1]
    for topic in range(k):
        prior[topic] = alpha[topic]
    for document in range(len(gammas)):
        first, length = starts[document], starts[document + 1] - starts[document]
        for at in range(length + 3 * (length > 0)):  # terms are taken in fours
            rows[at] = terms[first + min(at, length - 1)] * stride
            counts[at] = amounts[first + at] if at < length else 0.0
        mass, offset_mass, offset, is_moving = 0.0, -1.0, 0.0, True
        for topic in range(k):
            gamma[topic] = gammas[document, topic]
            mass += gamma[topic]
        while True:
            if abs(mass - offset_mass) > _SAME_MASS * mass:
                stepped = mass + max(np.ceil(SERIES_FROM - mass), 0.0)
                offset, offset_mass = (
                    math.log(mass + SHIFT) + _digamma_less_log(mass, stepped),
                    mass,
                )
            for lane in range(0, stride, LANES):
                store(theta, lane, _exp_digamma(load(gamma, lane), offset))
                store(sums, lane, splat(0.0))
            for at in range(0, length, 4):
                some, (a, b, c, d) = four(rows, at), four(counts, at)
                p, q, r, s = four_dots(weights, some, theta, 0, LANES)
                p, q, r, s = p + LEAST_NORM, q + LEAST_NORM, r + LEAST_NORM, s + LEAST_NORM
                if is_moving:
                    add_four(weights, some, (a / p, b / q, c / r, d / s), sums, 0, LANES)
                else:
                    found[at], found[at + 1], found[at + 2], found[at + 3] = p, q, r, s
            if not is_moving:
                break
            masses = changes = splat(0.0)
            for lane in range(0, stride, LANES):
                updated = multiply_add(load(theta, lane), load(sums, lane), load(prior, lane))
                move = updated - load(gamma, lane)
                masses, changes = masses + updated, changes - minimum(move, 0.0 - move)
                store(gamma, lane, updated)
            mass = total(masses)
            is_moving = total(changes) > max(k * TOLERANCE, RELATIVE_TOLERANCE * mass)
        for topic in range(k):
            gammas[document, topic], thetas[document, topic] = gamma[topic], theta[topic]
        for at in range(length):
            norms[first + at] = found[at]
