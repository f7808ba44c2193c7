import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spark_dist.engines.cpu.jit import simd
from spark_dist.engines.cpu.jit.kernel import compiled
from spark_dist.engines.cpu.jit.types import DenseRows


@compiled()
def operate(given: DenseRows, lanes: DenseRows, numbers: DenseRows) -> None:
    size = given.shape[1]
    a, b = simd.load_wide(given, 0), simd.load_wide(given, size)
    simd.store(lanes, 0, (2 - a) * b / 3.0 + a)
    simd.store(lanes, size, simd.where_less(a, b, simd.floor(a * 9), simd.minimum(b, 0.25)))
    numbers[0, 0], numbers[0, 1], numbers[0, 2], numbers[0, 3] = simd.totals(a, b, a * a, b * b)
    bits = simd.at_most(a, b)
    numbers[1, 0], numbers[1, 1] = simd.total(a), simd.least(b)
    numbers[1, 2], numbers[1, 3] = bits, simd.first_lane(bits)


@pytest.mark.parametrize(("dtype", "size"), [("f4", simd.WIDE_LANES), ("f8", simd.LANES)])
def test_vectors_compute_what_numpy_does(dtype, size):
    a, b = given = np.random.default_rng(3).random((2, size)).astype(dtype)
    lanes, numbers = np.empty_like(given), np.empty((2, 4), dtype)
    operate(given, lanes, numbers)
    assert_allclose(lanes[0], (2 - a) * b / 3 + a, rtol=1e-6)
    assert_array_equal(lanes[1], np.where(a < b, np.floor(a * 9), np.minimum(b, 0.25)))
    assert_allclose(numbers[0], np.sum([a, b, a * a, b * b], axis=1), rtol=1e-6)
    bits = (a <= b) @ 2 ** np.arange(size)
    assert_array_equal(numbers[1], [numbers[0, 0], b.min(), bits, np.argmax(a <= b)])
