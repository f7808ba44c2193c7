"""Saves the estimators that MLlib lacks, and their models. docs/site/saving.md has the format."""

import posixpath

from pyspark.ml.param import Params
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader

from spark_dist.bridge.persistence.files import (
    VERSION_MARK,
    Writer,
    check_saved,
    context_for,
    require_part,
)
from spark_dist.cluster.backends.classic.durable import pinned


class NativeWriter(Writer):
    """The writer of such an estimator or model: JSON metadata, and Parquet for each table."""

    def saveImpl(self, path: str) -> None:
        for name, table in getattr(self.instance, "tables", {}).items():
            table.write.parquet(posixpath.join(path, name))
        extras = {**VERSION_MARK, "facts": getattr(self.instance, "facts", {})}
        DefaultParamsWriter.saveMetadata(self.instance, path, context_for(self), extras)


class NativeReader(MLReader):
    """The reader of what `NativeWriter` wrote."""

    def __init__(self, cls: type) -> None:
        super().__init__()
        self._class = cls

    def load(self, path: str) -> Params:
        spark, names = self.sparkSession, getattr(self._class, "table_names", ())
        require_part(spark, path, "metadata")
        metadata = DefaultParamsReader.loadMetadata(path, context_for(self))
        check_saved(metadata, path, self._class)
        stage = self._class()._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        if names or metadata.get("facts"):
            stage.facts = metadata["facts"]
        if names:
            for name in names:
                require_part(spark, path, name)
            # Read now, so that the folder may be overwritten.
            stage.tables = {n: pinned(spark.read.parquet(posixpath.join(path, n))) for n in names}
        return stage
