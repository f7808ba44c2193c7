"""Online variational Bayes for LDA (Hoffman, Blei and Bach, 2010), with MLlib's steps.

Step t infers the topics of a mini-batch of the D documents, and moves λ towards what it would be if
the whole corpus were like that batch:

    λ ← (1 − ρ) λ + ρ (η + D / ⌈rate D⌉ · Σ_d n_dw φ_dwk),    ρ = (offset + t)^−decay

Every rank holds all of λ. They exchange only the rows of the terms that are in the batch.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spark_dist.algorithms.distributed import Progress, check_model_size, silent
from spark_dist.algorithms.lda.backends import inference_on
from spark_dist.algorithms.lda.digamma import expected_log, trigamma
from spark_dist.algorithms.lda.inference import Inference
from spark_dist.algorithms.lda.initial_gamma import GAMMA_SHAPE
from spark_dist.algorithms.lda.minibatches import MiniBatches
from spark_dist.algorithms.lda.topic_model import (
    VALUES_PER_PIECE,
    TopicModel,
    is_not_empty,
    split,
)
from spark_dist.collective import Group
from spark_dist.engines import Array, Engine, HostBlock, Rows, require_memory
from spark_dist.engines.cpu.jit.kernel import compiled
from spark_dist.engines.cpu.jit.simd import padded
from spark_dist.engines.cpu.jit.types import F64_2D, I64
from spark_dist.errors import DataError
from spark_dist.stages import Params
from spark_dist.utils.snapshots import NO_SNAPSHOTS, Snapshots

# λ, its update and the batch's sums. B, which is padded, and a checkpoint and its pickle are more.
_COPIES_OF_TOPICS = 3
_BYTES_PER_PIECE_VALUE = 48
_LEAST_LOG = -690.0


@dataclass(frozen=True)
class Options:
    """MLlib's Params. `alpha` has one value or k. It and `eta` are 1 / k by default."""

    k: int = 10
    max_iter: int = 20
    rate: float = 0.05
    offset: float = 1024.0
    decay: float = 0.51
    alpha: tuple[float, ...] | None = None
    eta: float | None = None
    optimizes_alpha: bool = True
    seed: int = 0

    @classmethod
    def of(cls, params: Params) -> "Options":
        alpha, eta = "docConcentration", "topicConcentration"
        return cls(
            k=params.integer("k"),
            max_iter=params.integer("maxIter"),
            rate=params.number("subsamplingRate"),
            offset=params.number("learningOffset"),
            decay=params.number("learningDecay"),
            alpha=tuple(params.numbers(alpha).tolist()) if params.has(alpha) else None,
            eta=params.number(eta) if params.has(eta) else None,
            optimizes_alpha=params.flag("optimizeDocConcentration"),
            seed=params.integer("seed"),
        )


class _State(NamedTuple):
    """A checkpoint. `updates` leaves out the `iterations` whose batch had no documents."""

    iterations: int
    updates: int
    topics: np.ndarray
    alpha: np.ndarray


class _Statistics(NamedTuple):
    """Sums over a batch: n φ for each of its terms, E[log θ], and the documents with terms."""

    expected_counts: np.ndarray
    log_theta: np.ndarray
    documents: float


def fit(
    rows: Rows,
    group: Group,
    options: Options,
    progress: Progress = silent,
    snapshots: Snapshots = NO_SNAPSHOTS,
) -> TopicModel:
    """Every rank returns the model. Counts must not be negative."""
    k, engine, seed = options.k, rows.engine, options.seed % 2**64
    check_model_size(k, "topics", rows.width)
    _require_working_memory(rows, k, _COPIES_OF_TOPICS + 2 * snapshots.is_recording)
    documents = int(group.all_reduce(rows.count))
    scale = documents / max(1, math.ceil(options.rate * documents))
    eta = 1 / k if options.eta is None else options.eta
    batches = MiniBatches(rows, group, options.rate, np.random.default_rng([seed, 0]))
    make = inference_on(engine)
    done, updates, topics, alpha = snapshots.get("state") or _initial(options, rows.width)

    for iteration in range(done + 1, options.max_iter + 1):
        salt = np.random.default_rng([seed, 2, iteration]).integers(2**64, dtype=np.uint64)
        batch = batches.of(salt)
        terms, has_documents = _terms_in(batch(), rows.width, group)
        updates += has_documents
        if len(terms):
            # MLlib draws a start for each partition, which pulls all its documents the same way.
            start = np.ones(k)
            inference = make(topics.take(terms, axis=0), np.einsum("wk->k", topics), alpha, start)
            found = _statistics(batch(), terms, rows.width, inference, engine, group)
            del inference
            step = (options.offset + updates) ** -options.decay
            earlier, topics = topics, np.empty_like(topics)  # a checkpoint holds the old array
            _blend(earlier, step, eta, terms, found.expected_counts, scale, topics)
            del earlier
            if options.optimizes_alpha:
                alpha = _newton_step(alpha, found.log_theta / found.documents, step)
            del found
        progress("train", iteration, None)
        snapshots.save("state", _State(iteration, updates, topics, alpha))
    if not np.isfinite(topics).all():
        raise DataError("the documents' counts are too large: the topics overflowed")
    return TopicModel(topics, alpha, eta)


@compiled()
def _blend(
    old: F64_2D, step: float, eta: float, terms: I64, counts: F64_2D, scale: float, new: F64_2D
) -> None:
    """The update of λ. `counts` are those of the batch's `terms`."""
    for term in range(len(old)):
        for topic in range(old.shape[1]):
            new[term, topic] = (1 - step) * old[term, topic] + step * eta
    for at in range(len(terms)):
        for topic in range(old.shape[1]):
            new[np.uintp(terms[at]), topic] += step * scale * counts[at, topic]


def _require_working_memory(rows: Rows, k: int, copies: int) -> None:
    piece = min(VALUES_PER_PIECE, rows.stored_values + 2 * k * rows.count)
    needed = 8 * (copies * k + padded(k)) * rows.width + _BYTES_PER_PIECE_VALUE * piece
    require_memory(rows.engine.budget, needed, f"LDA with {k:,} topics of {rows.width:,} terms")


def _initial(options: Options, width: int) -> _State:
    draws = np.random.default_rng([options.seed % 2**64, 1])
    topics = draws.gamma(GAMMA_SHAPE, 1 / GAMMA_SHAPE, (width, options.k))
    return _State(0, 0, topics, np.full(options.k, options.alpha or 1 / options.k, float))


def _terms_in(batch: Iterable[HostBlock], width: int, group: Group) -> tuple[np.ndarray, bool]:
    """The terms of all ranks' parts of a batch, and whether it has a document, even if empty."""
    seen = np.zeros(width + 1, np.uint8)
    for block in batch:
        counts: sparse.csr_matrix = block.features
        seen[counts.indices[counts.data != 0]] = seen[width] = 1
    seen = group.all_reduce(seen, "max")
    return np.flatnonzero(seen[:width]), bool(seen[width])


def _statistics(
    batch: Iterable[HostBlock],
    terms: np.ndarray,
    width: int,
    inference: Inference,
    engine: Engine,
    group: Group,
) -> _Statistics:
    k = inference.weights.shape[1]
    places = np.zeros(width, np.int32)
    places[terms] = np.arange(len(terms))
    flat = engine.zeros((len(terms) + 2) * k)
    sums: Array = flat.reshape(-1, k)
    others = np.zeros((2, k))
    for block in batch:
        counts: sparse.csr_matrix = block.features
        first = 0
        for piece in split(counts, k):
            documents = piece._replace(indices=places[piece.indices])
            gamma, theta, norms = inference.posterior(documents)
            has_terms = is_not_empty(documents)
            times = block.columns["weight"][first : first + len(gamma)] * has_terms
            first += len(gamma)
            others[0] += np.einsum("d,dk->k", times[has_terms], _logs(theta, gamma, has_terms))
            theta *= times[:, None]
            theta[~has_terms] = 0
            parts = documents.data / norms, documents.indices, documents.indptr
            ratios = sparse.csr_matrix(parts, shape=(len(gamma), len(terms)))
            engine.matrix(ratios).add_transposed_dot(sums[:-2], engine.array(theta))
            others[1] += times.sum()
    sums[:-2] *= inference.weights
    sums[-2:] = engine.array(others)
    whole = engine.to_host(group.all_reduce(flat) if group.size > 1 else flat).reshape(-1, k)
    return _Statistics(whole[:-2], whole[-2], whole[-1, 0])


@np.errstate(all="ignore")  # an α of 0 gives −∞
def _logs(theta: np.ndarray, gamma: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """E[log θ] of these documents. A logarithm is quicker than ψ, unless θ has underflowed."""
    logs = np.log(theta[wanted])
    return logs if logs.min(initial=0) > _LEAST_LOG else expected_log(gamma[wanted])


def _newton_step(alpha: np.ndarray, mean_log_theta: np.ndarray, step: float) -> np.ndarray:
    """Moves α towards the most likely Dirichlet prior, unless it would not stay positive.

    The Hessian is a diagonal plus a constant, so the Sherman-Morrison formula inverts it.
    """
    with np.errstate(all="ignore"):
        gradient, diagonal = mean_log_theta - expected_log(alpha), -trigamma(alpha)
        shared = (gradient / diagonal).sum() / (1 / trigamma(alpha.sum()) + (1 / diagonal).sum())
        moved = alpha - step * (gradient - shared) / diagonal
    return moved if (moved > 0).all() else alpha
