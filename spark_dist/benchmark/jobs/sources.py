"""The public data sets as the jobs read them: Parquet folders of raw records."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types as T

from spark_dist.benchmark.datasets import public
from spark_dist.benchmark.jobs.programs import PRODUCTS
from spark_dist.bridge.models.formats import SPARK_SCHEMA_KEY
from spark_dist.cluster.data.arrow_packer import as_column

_FILES = 8


def flights() -> pa.Table:
    records = public.flight_records()
    late = (records["arr_delay"] > public.LATE_MINUTES) * 1.0
    return pa.Table.from_pandas(records.assign(late=late), preserve_index=False)


def flight_products() -> pa.Table:
    records = flights()
    products = {
        name: compute.multiply(records[a].cast(pa.float64()), records[b])
        for name, (a, b) in PRODUCTS.items()
    }
    return pa.table({**products, "late": records["late"]})


def images() -> pa.Table:
    rows = public.images().rows
    pixels = as_column(rows.features.astype(np.float64), vectors=True)
    return pa.table({"pixels": pixels, "label": rows.label})


def words() -> pa.Table:
    return pa.Table.from_pandas(public.definitions(), preserve_index=False)


def write_source(
    load: Callable[[], pa.Table], folder: Path, most_rows: int | None, copies: int
) -> None:
    """Shuffled, with an `id`, and with a fifth of the records marked as `held_out`."""
    table = load()
    order = np.random.default_rng(0).permutation(len(table))[:most_rows]
    ids = np.tile(np.arange(len(order)), copies)
    folder.mkdir()
    for number, some in enumerate(np.array_split(ids, _FILES)):
        part = table.take(order[some]).append_column("id", [some])
        part = part.append_column("held_out", [some % 5 == 0])
        parquet.write_table(
            part.replace_schema_metadata(_footer(part)), folder / f"{number}.parquet"
        )


def _footer(table: pa.Table) -> dict[str, str]:
    """Spark needs its own schema to recognize vectors."""
    if "pixels" not in table.column_names:
        return {}
    schema = T.StructType().add("pixels", VectorUDT()).add("label", "double")
    return {SPARK_SCHEMA_KEY: schema.add("id", "long").add("held_out", "boolean").json()}
