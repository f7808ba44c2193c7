import os

import pytest
from pyspark.sql import SparkSession

SETTINGS = {
    "spark.dist.fallback": "error",
    "spark.dist.progress": "false",
    "spark.dist.numWorkers": 1,
    "spark.dist.scoring": "compiled",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.codegen.wholeStage": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": 1,
    # Two catalogs of one warehouse. Each read through `fresh` loads its table again.
    "spark.sql.catalog.cached": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.cached.type": "hadoop",
    "spark.sql.catalog.fresh": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.fresh.type": "hadoop",
    "spark.sql.catalog.fresh.cache-enabled": "false",
}


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    iceberg = str(tmp_path_factory.mktemp("iceberg"))
    places = {
        "spark.driver.extraClassPath": f"{os.environ['TABLE_JARS']}/*",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("delta")),
        "spark.sql.catalog.cached.warehouse": iceberg,
        "spark.sql.catalog.fresh.warehouse": iceberg,
    }
    return SparkSession.builder.master("local[2]").config(map=SETTINGS | places).getOrCreate()
