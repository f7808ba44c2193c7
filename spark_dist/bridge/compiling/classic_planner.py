"""The planner of a classic session, which calls `Planner.java` through py4j."""

import json
import tempfile
from collections.abc import Sequence

import numpy as np
from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark.ml import Transformer
from pyspark.ml.clustering import BisectingKMeansModel, KMeansModel
from pyspark.ml.wrapper import JavaTransformer
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from spark_dist.bridge.compiling.contents import distance_measure
from spark_dist.bridge.compiling.fitted import fitted_of
from spark_dist.bridge.compiling.jvm_params import synchronized
from spark_dist.bridge.compiling.planner import Layout, PlannedColumn, Transform
from spark_dist.bridge.params import extras_of, plain_params
from spark_dist.cluster.backends.classic.jvm import from_java, java_frame, scratch_folder
from spark_dist.compiler import encode
from spark_dist.stages import Fitted, Params
from spark_dist.stages.java import NotCompilable


class ClassicPlanner:
    """A `Planner`. `java` is the frame's own."""

    def __init__(self, frame: DataFrame, java: JavaObject) -> None:
        self.frame, self._java, self._spark = frame, java, frame.sparkSession

    def of(self, frame: DataFrame) -> "ClassicPlanner":
        return ClassicPlanner(frame, self._java.of(java_frame(frame)))

    def params(self, stage: Transformer) -> Params:
        own = plain_params(stage, self._spark)
        return synchronized(stage, own, self._java) if isinstance(stage, JavaTransformer) else own

    def fitted(self, stage: Transformer, params: Params) -> Fitted:
        # A Param map changes only the Param, and MLlib's load of k-means loses the measure.
        is_kmeans = isinstance(stage, KMeansModel | BisectingKMeansModel)
        if (
            is_kmeans
            and distance_measure(vars(stage)["_java_obj"]) != params.text("distanceMeasure").lower()
        ):
            raise NotCompilable("MLlib predicts by another distance than its Param says")
        return fitted_of(stage, params)

    def describe(self, frame: DataFrame) -> list[PlannedColumn]:
        return self._describe(java_frame(frame))

    def probe(
        self, stage: Transformer, transform: Transform, fields: Sequence[int]
    ) -> list[PlannedColumn]:
        empty = self._java.empty(encode([np.array(fields, np.int32)]))
        if isinstance(stage, JavaTransformer) and not extras_of(stage):
            assert stage._java_obj
            return self._describe(stage._java_obj.transform(empty))  # quicker, but refuses more
        return self.describe(transform(DataFrame(empty, self._spark)))

    def field(self, number: int) -> StructField:
        return StructType.fromJson(json.loads(self._java.schemaOf(number)))[0]

    def labels(self, field: int) -> list[str]:
        return from_java(self._java.labels(field))

    def scored(self, program: bytes, layout: Layout) -> DataFrame:
        # py4j would send the program as text.
        with tempfile.NamedTemporaryFile(dir=scratch_folder(self._spark.sparkContext)) as file:
            file.write(program)
            file.flush()
            try:
                return DataFrame(self._java.scored(file.name, layout.encoded()), self._spark)
            except Py4JError as error:
                raise NotCompilable("this build of Spark refuses the plan") from error

    def _describe(self, frame: JavaObject) -> list[PlannedColumn]:
        return [PlannedColumn(**one) for one in json.loads(self._java.describe(frame))]
