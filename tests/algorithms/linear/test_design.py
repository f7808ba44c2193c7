import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from spark_dist.algorithms.linear.design import DenseDesign, SparseDesign
from tests.support.ranks import make_engine


@pytest.mark.parametrize("kind", [DenseDesign, SparseDesign])
def test_products_are_those_of_the_standardized_rows(engine, kind):
    engine, draws = make_engine(engine), np.random.default_rng(0)
    x = sparse.random(200, 30, 0.1, "csr", random_state=0)
    offset, factors, weights = draws.normal(size=30), draws.random(30), draws.random(200)
    chances = special.softmax(draws.normal(size=(200, 3)), axis=1)
    z = np.c_[(x.toarray() + offset) * factors, np.ones(200)]
    standard = (engine.array(offset), engine.array(factors)) if kind is DenseDesign else ()
    design = kind(engine, engine.matrix(x), *standard)
    placed, total = engine.array(weights), engine.zeros(93 * 93).reshape(93, 93)

    def finished(hessian, outputs):
        hessian = engine.to_host(hessian)
        if kind is SparseDesign:
            kind.finish(hessian, outputs, offset, factors)
        return hessian

    bordered = engine.zeros(32 * 32).reshape(32, 32)  # as for a loss with one more variable
    bordered[:-1, :-1] = design.gram(placed)
    bordered[-1, :-1] = bordered[:-1, -1] = design.transposed_dot(placed)
    bordered = finished(bordered, 1)
    assert_allclose([bordered[-1, :-1], bordered[:-1, -1]], [weights @ z] * 2)
    assert_allclose(bordered[:-1, :-1], z.T * weights @ z)
    design.add_softmax_gram(engine.array(chances), placed, total)
    expected = sum(
        weight * np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row))
        for weight, p, row in zip(weights, chances, z, strict=True)
    )
    assert_allclose(finished(total, 3), expected, atol=1e-10)
