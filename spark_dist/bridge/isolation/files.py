"""Saves and loads an isolation forest's model. docs/site/saving.md has the format."""

import posixpath

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml.param import Params

from spark_dist.algorithms.isolation.forest import Forest, Tree
from spark_dist.bridge.persistence.files import require_part
from spark_dist.bridge.persistence.native_files import NativeReader, NativeWriter
from spark_dist.errors import SparkDistError

_PART = "trees"
_SCHEMA = (
    "treeID int, feature array<int>, threshold array<double>, `left` array<int>, size array<int>"
)


class ForestWriter(NativeWriter):
    """The writer of a model: a Parquet table with a row for each tree, beside the metadata."""

    def saveImpl(self, path: str) -> None:
        trees = enumerate(vars(self.instance)["forest"].trees)
        rows = [(number, *(part.tolist() for part in tree)) for number, tree in trees]
        table = self.sparkSession.createDataFrame(rows, _SCHEMA)
        table.coalesce(1).write.parquet(posixpath.join(path, _PART))
        super().saveImpl(path)


class ForestReader(NativeReader):
    """The reader of what `ForestWriter` wrote."""

    def load(self, path: str) -> Params:
        model = super().load(path)
        require_part(self.sparkSession, path, _PART)
        facts = vars(model)["facts"]
        try:
            table = self.sparkSession.read.parquet(posixpath.join(path, _PART))
            rows = sorted(table.select("treeID", *Tree._fields).collect())
            if len(rows) != facts["params"]["numTrees"]:
                raise ValueError(f"it has {len(rows)} trees")
            vars(model)["forest"] = Forest([Tree(*row[1:]) for row in rows], facts["width"])
        except (Py4JJavaError, PySparkException, TypeError, ValueError) as error:
            raise SparkDistError(
                f"{path} is not a whole model: its '{_PART}' part is damaged"
            ) from error
        return model
