"""A table of every type that a stage reads, with a pipeline whose outputs depend on those types."""

from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyspark.ml import Pipeline
from pyspark.ml import feature as f
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql.types import StructType

import spark_dist
from tests.support.serving import assert_same_frame, records_of, saved, table_of

FIRST_ID = 900000000000000001
TYPES = {
    "id": "bigint",
    "account": "decimal(20,0)",
    "wide": "decimal(38,10)",
    "rate": "decimal(20,10)",
    "serial": "bigint",
    "size": "float",
    "visits": "int",
    "tiny": "tinyint",
    "total": "bigint",
    "price": "decimal(10,2)",
    "Member": "boolean",
    "code": "string",
    "level": "double",
}
_INDEXED = ["account", "wide", "rate", "serial", "size", "visits", "code", "level"]
_IMPUTED = ["visits", "tiny", "total", "price", "size"]


def _row(at):
    def unless(every, value):
        return None if at % every == every - 1 else value

    return (
        at,
        unless(7, Decimal(FIRST_ID + at % 5)),
        unless(6, Decimal(FIRST_ID + at % 3)),
        unless(5, Decimal(["0", "0.0000001", "2.5"][at % 3])),
        FIRST_ID + at % 4,
        unless(11, (40 + at % 8) / 10),
        unless(5, 1 + at % 4),
        unless(9, at % 3),
        unless(4, 2**40 + at * at),
        unless(7, Decimal(at * at) / 100),
        unless(5, at % 3 == 0),
        unless(8, str(1 + at % 3)),
        unless(9, [0.0, 1.0, 1e10, 1e-4][at % 4]),
        Vectors.sparse(2, {1: at}) if at % 2 else Vectors.dense(at, 1),
    )


ROWS = [dict(zip([*TYPES, "more"], _row(at), strict=True)) for at in range(24)]
"""As a user writes them: `size` is 4.1, and not the float that Spark stores."""


def frame_of(spark, rows=ROWS):
    columns = ", ".join(map(" ".join, TYPES.items()))
    schema = spark.createDataFrame([], columns).schema
    schema = StructType([*schema]).add("more", VectorUDT(), True, {"ml_attr": {"num_attrs": 2}})
    return spark.createDataFrame(rows, schema).coalesce(1)


def stages():
    def each(stage, names, suffix, **params):
        return stage(inputCols=names, outputCols=[f"{one}_{suffix}" for one in names], **params)

    splits = [0, *((40 + at) / 10 for at in range(8)), 9]
    assembled = ["Member", "total", "price", "size", "level", "more"]
    return [
        each(f.StringIndexer, _INDEXED, "index", handleInvalid="keep"),
        each(f.Imputer, _IMPUTED, "filled"),
        f.StringIndexer(inputCol="price_filled", outputCol="filled_index", handleInvalid="keep"),
        f.Bucketizer(inputCol="size", outputCol="bucket", splits=splits),
        f.VectorAssembler(inputCols=assembled, outputCol="all", handleInvalid="keep"),
    ]


@dataclass
class Typed:
    """The pipeline as we and stock Spark save it, stock's outputs, and forms of the rows."""

    ours: Path
    stocks: Path
    expected: list[dict]
    records: list[dict]
    table: pa.Table
    frame: pd.DataFrame
    json_lines: list[str]

    @classmethod
    def of(cls, spark, folder):
        spark.conf.set("spark.sql.ansi.enabled", "false")  # a decimal zero's label is 0E-10
        frame = frame_of(spark).localCheckpoint()
        stocks = Pipeline(stages=stages()).fit(frame)
        assert "0E-10" in stocks.stages[0].labelsArray[_INDEXED.index("rate")]
        return cls(
            saved(spark_dist.Pipeline(stages=stages()).fit(frame), folder),
            saved(stocks, folder),
            records_of(stocks.transform(frame)),
            records_of(frame),
            table_of(frame, folder),
            frame.toPandas(),
            [row[0] for row in frame.selectExpr("to_json(struct(*))").collect()],
        )

    @property
    def outputs(self):
        return [name for name in self.expected[0] if name not in ROWS[0]]

    def assert_as_spark(self, found, rows=slice(None)):
        ids = [row["id"] for row in self.expected[rows]]
        assert_same_frame(found.reset_index(drop=True), self.expected[rows], ids, self.outputs)
