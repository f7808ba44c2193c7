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
from spark_dist.engines.cpu.jit.simd import LANES, load, multiply_add, padded, splat, store, total
from spark_dist.engines.cpu.jit.types import F64, F64_2D, I32, I64

_LOG_2 = math.log(2)
_LEAST_EXPONENT = -708.0
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
_PIECES_PER_THREAD = 4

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
            scratch = np.zeros(stride), np.zeros(stride), np.empty(np.diff(own).max(initial=0))
            found = gamma[first:end], theta[first:end], norms
            _infer(own, terms, amounts, self._weights, alpha, *found, *scratch)

        self._engine.run_threads([partial(infer, *ends) for ends in self._pieces(len(gamma))])
        return Posterior(gamma, theta, norms)

    def _term_weights(self, topics: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        given = np.require(topics, float, ["C", "W"])
        weights = np.zeros((len(topics), padded(len(offsets))))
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
def _exp(x: float) -> float:
    """Unlike a call of the C library's, this vectorizes."""
    bounded = max(x, _LEAST_EXPONENT)
    twos = np.floor(bounded * (1 / _LOG_2) + 0.5)
    r, c = bounded - twos * _LOG_2, _TAYLOR
    r2 = r * r
    low = c[0] + r * c[1] + r2 * (c[2] + r * c[3] + r2 * (c[4] + r * c[5]))
    high = c[6] + r * c[7] + r2 * (c[8] + r * c[9] + r2 * (c[10] + r * c[11] + r2 * c[12]))
    power = np.int64(np.int64(np.int32(twos) + 1023) << 52).view(np.float64)
    return (low + r2 * r2 * r2 * high) * power if x > _LEAST_EXPONENT else 0.0


@subroutine
def _less_log(x: float) -> float:
    return _digamma_less_log(x, x + max(np.ceil(SERIES_FROM - x), 0.0))


@compiled(reorders=True)
def _fill_weights(topics: F64_2D, offsets: F64, weights: F64_2D) -> None:
    for term in range(len(topics)):
        for topic in range(len(offsets)):
            x = topics[term, topic]
            weights[term, topic] = (x + SHIFT) * _exp(_less_log(x) - offsets[topic])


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
    theta: F64,
    sums: F64,
    ratios: F64,
) -> None:
    """Takes `gammas` from their starts to convergence. The last three arrays are scratch space."""
    k, stride = len(alpha), weights.shape[1]
    for document in range(len(gammas)):
        first, length = starts[document], starts[document + 1] - starts[document]
        mass, is_moving = 0.0, True
        for topic in range(k):
            mass += gammas[document, topic]
        while True:
            offset = math.log(mass + SHIFT) + _less_log(mass)
            for topic in range(k):
                sums[topic] = gammas[document, topic]
            for topic in range(stride):  # whole vectors. The weights of the padding are 0.
                x = sums[topic]
                theta[topic] = (x + SHIFT) * _exp(_less_log(x) - offset)
            for at in range(length):
                entry = np.uintp(first + at)
                row, products = terms[entry] * stride, splat(0.0)
                for lane in range(0, stride, LANES):
                    products = multiply_add(load(weights, row + lane), load(theta, lane), products)
                norms[entry] = total(products) + LEAST_NORM
                ratios[at] = amounts[entry] / norms[entry]
            if not is_moving:
                break
            for lane in range(0, stride, LANES):
                products = splat(0.0)
                for at in range(length):
                    part = load(weights, terms[np.uintp(first + at)] * stride + lane)
                    products = multiply_add(part, splat(ratios[at]), products)
                store(sums, lane, products)
            mass = change = 0.0
            for topic in range(k):
                updated = alpha[topic] + theta[topic] * sums[topic]
                change += abs(updated - gammas[document, topic])
                mass += updated
                gammas[document, topic] = updated
            is_moving = change > max(k * TOLERANCE, RELATIVE_TOLERANCE * mass)
        for topic in range(k):
            thetas[document, topic] = theta[topic]
