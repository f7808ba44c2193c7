"""The planner of a Connect session. It keeps the fields, and calls `Scoring.java` on the server."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import grpc
from pyspark.errors import PySparkException
from pyspark.ml import Transformer
from pyspark.ml.wrapper import JavaTransformer
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_dist.bridge import metadata
from spark_dist.bridge.compiling.fitted import fitted_of
from spark_dist.bridge.compiling.planner import Layout, PlannedColumn, Transform
from spark_dist.bridge.params import extras_of, plain_params
from spark_dist.cluster.backends.connect.jars import on_server
from spark_dist.cluster.backends.connect.session import activated
from spark_dist.compiler import encode
from spark_dist.stages import Fitted, Params
from spark_dist.stages.java import NotCompilable

_PROBE = "probe"
_ATTRIBUTES = "ml_attr"
# The server's time for a chain of stages grows with the square of its length.
_MOST_CHAINED = 16
_INPUT_PARAMS = ("input", "features", "label", "weight", "offset", "censor", "validation")


class ConnectPlanner:
    """A `Planner`. `stages` are the ones to come, with None for each that is not known."""

    def __init__(self, frame: DataFrame, stages: Sequence[Transformer | None]) -> None:
        self.frame, self._spark, self._stages = frame, frame.sparkSession, stages
        self._fields: list[T.StructField] = []
        self._latest: dict[str, T.StructField] = {}
        self._foreseen: dict[Transformer, list[T.StructField]] = {}
        self._foresees, self._holds_filters_back = True, False

    def of(self, frame: DataFrame) -> "ConnectPlanner":
        return ConnectPlanner(frame, self._stages)

    def params(self, stage: Transformer) -> Params:
        return plain_params(stage, self._spark)

    def fitted(self, stage: Transformer, params: Params) -> Fitted:
        with activated(self._spark):
            return fitted_of(stage, params)

    def describe(self, frame: DataFrame) -> list[PlannedColumn]:
        if frame is not self.frame:
            return self._numbered(self._probed(frame))
        try:
            return self._numbered(frame.schema.fields)
        except PySparkException:  # no stage will find its columns, and an action will raise it
            return []

    def probe(
        self, stage: Transformer, transform: Transform, fields: Sequence[int]
    ) -> list[PlannedColumn]:
        if self._foresees and stage not in self._foreseen:
            self._foresee(stage)
        given = [self._fields[number] for number in fields]
        if stage in self._foreseen:
            return self._numbered([*given, *self._foreseen.pop(stage)])
        return self.describe(transform(self._spark.createDataFrame([], T.StructType(given))))

    def field(self, number: int) -> T.StructField:
        return self._fields[number]

    def labels(self, field: int) -> list[str]:
        return self._fields[field].metadata[_ATTRIBUTES]["vals"]

    def scored(self, program: bytes, layout: Layout) -> DataFrame:
        """The plan holds only the hash of an artifact, which lasts as long as the session."""
        read = {place for inputs in layout.inputs for place, _ in inputs}
        given = [
            T.StructField(one.name, one.dataType if place in read else T.NullType())
            for place, one in enumerate(self.frame.schema)
        ]
        made = [self._fields[number] for number, *output in layout.columns if output]
        numbers = itertools.count(len(given))
        columns = [(next(numbers), *one[1:]) if one[1:] else one for one in layout.columns]
        schemas = (T.StructType(fields).json() for fields in (given, made))
        renumbered = replace(layout, columns=columns).encoded()
        artifact = encode([program, renumbered, *schemas, self._holds_filters_back])
        try:
            return on_server("Scoring", self._spark.client.cache_artifact(artifact), self.frame)
        except (PySparkException, grpc.RpcError) as refusal:
            raise NotCompilable("the server refuses its program") from refusal

    def _foresee(self, first: Transformer) -> None:
        """Probes in one round trip as many stages as only add columns, each of a new name."""
        empty = self._spark.createDataFrame([], T.StructType(list(self._latest.values())))
        frame, taken = empty, {name.lower() for name in self._latest}
        makers: dict[str, Transformer] = {}
        self._foreseen = {}
        with contextlib.suppress(PySparkException, NotCompilable):
            for stage in self._stages[self._stages.index(first) :][:_MOST_CHAINED]:
                if not isinstance(stage, JavaTransformer) or extras_of(stage):
                    break
                names = set(_outputs(plain_params(stage)))
                if not (names.isdisjoint(taken) and names.isdisjoint(makers)):
                    break
                frame = JavaTransformer._transform(stage, frame)  # quicker, but refuses more
                makers |= dict.fromkeys(names, stage)
            if not makers:
                return
            self._foresees = False  # unless this succeeds
            fields = self._probed(frame)
            kept, new = fields[: len(self._latest)], fields[len(self._latest) :]
            is_whole = all(one.name.lower() in makers for one in new)
            if is_whole and [one.name for one in kept] == list(self._latest):
                self._foresees, self._foreseen = True, {stage: [] for stage in makers.values()}
                for one in new:
                    self._foreseen[makers[one.name.lower()]].append(one)

    def _probed(self, frame: DataFrame) -> list[T.StructField]:
        try:
            *fields, is_deterministic = on_server("Scoring", _PROBE, frame).schema.fields
        except PySparkException as refusal:  # MLlib raises it later, at the first action
            raise NotCompilable("the server refuses it") from refusal
        self._holds_filters_back |= is_deterministic.name != "true"
        return fields

    def _numbered(self, fields: Sequence[T.StructField]) -> list[PlannedColumn]:
        columns = []
        for number, field in enumerate(fields, len(self._fields)):
            known, kind = field.metadata.get(_ATTRIBUTES, {}), field.dataType.simpleString()
            width = known.get("num_attrs", 0)
            own = metadata.attributes_in(field) if "attrs" in known else {0: known}
            each = ((at, one) for at, one in own.items() if one.get("type") == "nominal")
            nominal = [n for at, one in each for n in (at, metadata.arity_of(one) or 0)]
            columns.append(PlannedColumn(number, field.name, kind, width, "vals" in known, nominal))
            self._latest[field.name] = field
        self._fields += fields
        return columns


def _outputs(params: Params) -> Iterator[str]:
    """In lower case, the names of all the columns that a stage may write."""
    for param, value in params.values.items():
        if param.endswith(("Col", "Cols")) and not param.startswith(_INPUT_PARAMS):
            names = value if isinstance(value, list | tuple) else [value]
            yield from (str(name).lower() for name in names if name)
