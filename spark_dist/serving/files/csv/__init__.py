"""Reads CSV files as people save them, for `spark-dist predict` and for the example job."""

from spark_dist.serving.files.csv.dialect import CsvDialect, is_csv
from spark_dist.serving.files.csv.inference import TypedReader
from spark_dist.serving.files.csv.reader import CsvFile

__all__ = ["CsvDialect", "CsvFile", "TypedReader", "is_csv"]
