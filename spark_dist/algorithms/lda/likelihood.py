"""The variational lower bound on a corpus's log likelihood, which MLlib reports.

It is equation 3 of Hoffman, Blei and Bach (2010): a term for each document that is not empty,

    Σ_w n_w log Σ_k exp(E[log θ_k] + E[log β_kw]) − KL(Dirichlet(γ) ‖ Dirichlet(α)),

less KL(Dirichlet(λ_k) ‖ Dirichlet(η)) for each topic.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from spark_dist.algorithms.lda.backends import MakeInference, host_inference
from spark_dist.algorithms.lda.digamma import digamma, expected_log
from spark_dist.algorithms.lda.inference import LEAST_NORM, Inference, TermCounts
from spark_dist.algorithms.lda.topic_model import TopicModel, is_not_empty
from spark_dist.engines.tables import Batch, Vectors
from spark_dist.errors import DataError

_SCRATCH_VALUES = 1 << 18


class Bound(NamedTuple):
    """Some of the bound's terms, and the sum of their documents' counts."""

    log_likelihood: float
    tokens: float

    def merge(self, other: "Bound") -> "Bound":
        return Bound(self.log_likelihood + other.log_likelihood, self.tokens + other.tokens)

    @property
    def log_perplexity(self) -> float:
        with np.errstate(all="ignore"):
            return float(-np.float64(self.log_likelihood) / self.tokens)


def of_batch(model: TopicModel, batch: Batch) -> Bound:
    """The terms of a batch whose one column has the documents."""
    (column,) = batch.values()
    assert isinstance(column, Vectors)
    if column.is_null.any():
        raise DataError("a document is null")
    make = host_inference()
    return Bound(documents_bound(model, column.matrix, make), float(column.matrix.sum()))


@np.errstate(all="ignore")
def documents_bound(
    model: TopicModel, counts: TermCounts | np.ndarray, make: MakeInference = Inference
) -> float:
    """The sum of these documents' terms."""
    bound, alpha = 0.0, model.alpha
    for documents in model.pieces(counts):
        _, own, inference = model.inference_for(documents, make)
        gamma, _, norms = inference.posterior(own)
        log_theta, log_norms = expected_log(gamma), np.log(norms)
        # Sums that all but underflowed are taken again in logarithms.
        faint = np.flatnonzero(norms < 1e20 * LEAST_NORM)
        for some in np.array_split(faint, 1 + len(faint) * len(alpha) // _SCRATCH_VALUES):
            log_beta = digamma(model.topics[documents.indices[some]]) - digamma(model.totals)
            rows = np.searchsorted(documents.indptr, some, "right") - 1
            log_norms[some] = logsumexp(log_theta[rows] + log_beta, axis=1)
        each = ((alpha - gamma) * log_theta + gammaln(gamma) - gammaln(alpha)).sum(axis=1)
        each += gammaln(alpha.sum()) - gammaln(gamma.sum(axis=1))
        present = documents.data != 0
        bound += documents.data[present] @ log_norms[present] + each[is_not_empty(own)].sum()
    return float(bound)


@np.errstate(all="ignore")  # a concentration of 0 gives an infinite bound, as in MLlib
def topics_bound(model: TopicModel) -> float:
    """The topics' terms, which do not depend on the documents."""
    eta, (terms, k) = model.eta, model.topics.shape
    bound = (gammaln(eta * terms) - gammaln(model.totals)).sum()
    for some in np.array_split(model.topics, 1 + terms * k // _SCRATCH_VALUES):
        log_beta = digamma(some) - digamma(model.totals)
        bound += ((eta - some) * log_beta + gammaln(some) - gammaln(eta)).sum()
    return float(bound)
