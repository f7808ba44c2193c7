"""Ranks as threads, over real loopback sockets."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse

from spark_dist.collective import Credentials, Endpoint, Group, PeerLost
from spark_dist.engines import Budget, Device, HostBlock, Rows, create_engine
from spark_dist.utils.snapshots import Snapshots

DEVICE = os.environ.get("SPARK_DIST_TEST_DEVICE", "cpu")


def outcomes(work, size, hosts=None, encrypted=False, **options):
    """What `work(group)` returned or raised on each rank. `hosts` numbers each rank's host."""
    credentials = Credentials.new(encrypted=encrypted)
    endpoints = [Endpoint(f"127.0.0.{1 + host}", credentials) for host in hosts or [0] * size]
    addresses = [endpoint.address for endpoint in endpoints]

    def rank(number):
        try:
            with Group.connect(endpoints[number], number, addresses, **options) as group:
                return work(group)
        except Exception as error:
            return error

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(rank, range(size)))


def on_ranks(work, size, timeout=60, **options):
    results = outcomes(work, size, timeout=timeout, **options)
    errors = [result for result in results if isinstance(result, Exception)]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, PeerLost))
    return results


def make_engine(name):
    """`cuda` is the torch engine with its CUDA kernels, emulated unless `DEVICE` is a GPU."""
    if name == "cuda":
        from tests.support.cuda_emulator import emulated_engine

        return emulated_engine() if DEVICE == "cpu" else make_engine("torch")
    return create_engine(name, Device(DEVICE))


def blocks_of(x, y=None, w=None, layout="dense", height=97, **more):
    """`layout` is dense, sparse, or mixed: each in turn. `more` are other row columns."""
    given = {"label": y, "weight": w, **more}
    whole = HostBlock(x, {name: values for name, values in given.items() if values is not None})
    for number, start in enumerate(range(0, x.shape[0], height)):
        block = whole.select(slice(start, start + height))
        if layout == "sparse" or (layout == "mixed" and number % 2):
            block = HostBlock(sparse.csr_matrix(block.features), block.columns)
        yield block


def fit(algorithm, x, y=None, w=None, *, engine="numpy", ranks=1, layout="dense", **options):
    """Rank 0's result. Of three or more ranks, the first has no rows.

    The option `columns` has the row columns other than the label and the weight. `budget` gives
    each rank's, and the list `engines` collects the ranks' engines.
    """
    threads, height = options.pop("threads", 1), options.pop("height", 97)
    progress = options.pop("progress", lambda *_: None)
    snapshots = options.pop("snapshots", lambda rank: Snapshots())
    more = options.pop("columns", {})
    every_rank = options.pop("every_rank", False)
    budget = options.pop("budget", lambda rank: Budget())
    engines = options.pop("engines", [])
    empty = int(ranks > 2)
    cuts = np.r_[[0] * empty, np.linspace(0, x.shape[0], ranks - empty + 1)].astype(int)
    given = {"label": y, "weight": w}
    columns = {name: np.asarray(one, float) for name, one in given.items() if one is not None}

    def work(group):
        own = HostBlock(x, columns | more).select(slice(*cuts[group.rank : group.rank + 2]))
        with contextlib.closing(make_engine(engine)) as made:
            made.use_threads(threads)
            made.budget = budget(group.rank)
            engines.append(made)
            blocks = blocks_of(own.features, layout=layout, height=height, **own.columns)
            rows = Rows.load(made, x.shape[1], blocks)
            return algorithm.fit(
                rows, group, algorithm.Options(**options), progress, snapshots(group.rank)
            )

    results = on_ranks(work, ranks)
    return results if every_rank else results[0]
