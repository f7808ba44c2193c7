"""The engines' kernels and whole algorithms on one device, with no Spark."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from spark_dist.algorithms import kmeans, linear_regression, logistic_regression, pca
from spark_dist.algorithms.moments import local_moments
from spark_dist.algorithms.nearest import CentreSearch
from spark_dist.algorithms.teamwork import sum_over_rows
from spark_dist.benchmark.data import sample
from spark_dist.cluster.report import table
from spark_dist.cluster.threads import thread_limit, usable_cores
from spark_dist.collective import Group
from spark_dist.engines import Array, Block, Device, HostBlock, Rows, create_engine

_VALUES_PER_BLOCK = 1 << 19
_CENTRES = 100


def measure(
    engine_name: str, device: str, count: int, width: int, dtype: str, repeats: int
) -> dict[str, Any]:
    step = max(1, _VALUES_PER_BLOCK // width)
    parts = (sample(min(step, count - at), width, at, dtype) for at in range(0, count, step))
    blocks = [HostBlock(part.features, part.label) for part in parts]
    threads = usable_cores()[1]
    engine = create_engine(engine_name, Device(device))
    engine.use_threads(threads)

    def best_time(work: Callable[[], object]) -> float:
        seconds = []
        for _ in range(1 + repeats):  # the first warms up
            start = time.perf_counter()
            work()
            engine.to_host(engine.zeros(1))  # waits for the device
            seconds.append(time.perf_counter() - start)
        return min(seconds[1:])

    with contextlib.closing(engine), thread_limit(threads):
        seconds = {"load": best_time(lambda: Rows.load(engine, width, blocks))}
        cases = _cases(Rows.load(engine, width, blocks))
        seconds |= {name: best_time(work) for name, work in cases.items()}
    return {
        **{"engine": engine_name, "device": device, "threads": threads},
        **{"rows": count, "features": width, "dtype": dtype},
        "data_bytes": sum(block.features.nbytes for block in blocks),
        "seconds": seconds,
    }


def _cases(rows: Rows) -> dict[str, Callable[[], object]]:
    vector = rows.engine.array(np.ones(rows.width))
    search = CentreSearch(rows.engine, sample(_CENTRES, rows.width, 0).features)
    squares = rows.map(lambda block: block.features.row_squares())

    def gradient(block: Block, total: Array) -> None:
        features = block.features.ready()
        total += features.transposed_dot(features.dot(vector))

    def fit(algorithm: Any, **options: Any) -> Callable[[], object]:
        return lambda: algorithm.fit(rows, Group(), algorithm.Options(**options))

    return {
        "gradient pass": lambda: sum_over_rows(rows, None, [(rows.width,)], gradient),
        "covariance pass": lambda: local_moments(rows, full=True),
        f"nearest of {_CENTRES}": lambda: rows.map(
            lambda block: search.find(block.features, squares[block.index])
        ),
        "linear regression": fit(linear_regression, reg_param=1e-3),
        "PCA": fit(pca, k=min(3, rows.width)),
        "logistic regression": fit(logistic_regression, reg_param=1e-4),
        "k-means": fit(kmeans, k=_CENTRES, tol=0.0),
    }


def describe(results: dict[str, Any]) -> str:
    title = "{rows:,} x {features:,} {dtype}; {engine} engine on {device}, {threads} host threads"
    body = [
        [name, f"{seconds:.4f}", f"{results['data_bytes'] / seconds / 1e9:.2f}"]
        for name, seconds in results["seconds"].items()
    ]
    return f"{title.format(**results)}\n\n{table(['', 'seconds', 'GB of data / s'], body)}"
