"""Compares `spark_dist.serving` with Spark's `transform`."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from pyspark.ml.linalg import Vector

from spark_dist import serving
from tests.support.scoring import assert_compiles_as_mllib


def saved(model, folder):
    path = folder / uuid.uuid4().hex
    model.save(str(path))
    return path


def records_of(frame):
    """Its rows as dicts, in order of `id`."""
    return [row.asDict(True) for row in sorted(frame.collect(), key=lambda row: row.id)]


def table_of(frame, folder):
    """Its rows as Arrow reads them from Spark's Parquet, in order of `id`."""
    path = folder / uuid.uuid4().hex
    frame.write.parquet(str(path))
    return parquet.read_table(path).sort_by("id")


def assert_same_column(found, expected, name):
    """Within 1e-9. A null number is NaN in pandas."""
    assert len(found) == len(expected), name
    for one, other in zip(found, expected, strict=True):
        other = other.toArray() if isinstance(other, Vector) else other
        if other is None:
            assert one is None or np.isnan(one), name
        elif isinstance(other, str) or (isinstance(other, list) and not _is_numeric(other)):
            assert (one if isinstance(one, str) else list(one)) == other, name
        else:
            one, other = np.asarray(one, float), np.asarray(other, float)
            is_close = one.shape == other.shape and np.allclose(one, other, 1e-9, 1e-9, True)
            assert is_close, (name, one, other)


def _is_numeric(values):
    return bool(values) and isinstance(values[0], float | int | list)


def assert_same_frame(found, expected, ids, names):
    """`expected` are Spark's records, and `ids` those of the rows that were scored."""
    assert sorted(found.columns) == sorted(names)
    assert [ids[at] for at in found.index] == [row["id"] for row in expected]
    for name in names:
        assert_same_column(found[name], [row[name] for row in expected], name)


def assert_serves_as_spark(model, frame, folder, replaced=(), rows=None, single_rows=3):
    """Checks the saved model on the whole frame, and on some rows alone. Returns the predictor.

    `replaced` are the input columns that it overwrites. Compiled scoring is checked on the way.
    """
    predictor, scored = serving.load(saved(model, folder)), assert_compiles_as_mllib(model, frame)
    added = [name for name in scored.columns if name not in frame.columns]
    found = [name for name in predictor.output_columns if name not in replaced]
    assert found == added, (found, added)
    names, expected = [*added, *replaced], records_of(scored)
    rows = records_of(frame) if rows is None else rows
    ids = rows["id"].to_pylist() if isinstance(rows, pa.Table) else list(pd.DataFrame(rows)["id"])
    assert_same_frame(predictor.predict(rows), expected, ids, names)
    for at in range(0, len(ids), len(ids) // single_rows + 1) if single_rows else ():
        own = [row for row in expected if row["id"] == ids[at]]
        assert_same_frame(predictor.predict(rows[at : at + 1]), own, ids[at:], names)
    return predictor
