"""What the `mapInArrow` tasks of a Connect session run.

It imports little, since each Python worker would take a second to load the client or pandas.
"""

import base64
import json
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from spark_dist.cluster.control.failures import GRACE_SECONDS, Failure
from spark_dist.cluster.control.result_chunks import as_pieces
from spark_dist.collective import PeerSilent


def partition_number() -> int:
    task = TaskContext.get()
    assert task
    return task.partitionId()


def blocks_in(batches: Iterable[pa.RecordBatch]) -> Iterator[np.ndarray]:
    """The values of the column `block`. They are copied, so that doubles are aligned."""
    for batch in batches:
        for value in batch["block"]:
            if value.is_valid:
                yield np.frombuffer(value.as_buffer(), np.uint8).copy()


def unpickled(batches: Iterable[pa.RecordBatch]) -> Iterator:
    return (pickle.loads(block.data) for block in blocks_in(batches))


def nothing(batches: Iterable[pa.RecordBatch]) -> tuple[()]:
    return ()


def as_batches(read: Callable, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table, block in as_pieces(read(batches)):
        # `pa.array` would import pandas.
        data = pa.py_buffer(block)
        number, ends = (pa.py_buffer(np.array(one, np.int32)) for one in ([table], [0, data.size]))
        columns = [
            pa.Array.from_buffers(pa.int32(), 1, [None, number]),
            pa.Array.from_buffers(pa.binary(), 1, [None, ends, data]),
        ]
        yield pa.RecordBatch.from_arrays(columns, ["table", "block"])
    for _ in batches:  # Spark would not reuse a worker that left some unread
        pass


def end_job(keeps_shards: bool, failure: Failure) -> None:
    """Raises a rank's failure, so that Spark ends the other ranks. `explained` recovers it.

    Raising would also make Spark rerun a stage that keeps shards, so there only a silent peer is
    raised.
    """
    if keeps_shards and failure.kind != PeerSilent.__name__:
        return
    if failure.is_symptom or failure.peer is not None:
        time.sleep(GRACE_SECONDS)  # so that the root cause reaches Spark first
    encoded = base64.b64encode(json.dumps(astuple(failure)).encode()).decode()
    raise RuntimeError(f"spark_dist failure <{encoded}>")
