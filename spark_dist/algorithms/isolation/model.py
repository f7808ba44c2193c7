"""`IsolationForestModel`: its saved form, and its outputs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.isolation.forest import Forest, Tree
from spark_dist.engines.tables import Numbers, Vectors
from spark_dist.stages import Model, Operation, Params, Read, Source, Step, Tables, register, tables
from spark_dist.stages.columns import numbers
from spark_dist.stages.java import Code, literal
from spark_dist.stages.operations import Exceeds, finite


@register("IsolationForestModel")
@dataclass(frozen=True)
class IsolationModel(Model):
    """The trees, the rows' `width`, and the first value of the Param `threshold`."""

    trees: Sequence[Tree]
    width: int
    threshold: float

    @functools.cached_property
    def forest(self) -> Forest:
        return Forest(self.trees, self.width)

    @property
    def feature_count(self) -> int:
        return self.width

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "IsolationModel":
        rows = saved.table("trees").sort_by("treeID").to_struct_array()
        trees = [Tree(*(tables.list_of(row[name]) for name in Tree._fields)) for row in rows]
        model = cls(trees, saved.facts["width"], params.number("threshold"))
        if len(model.forest.trees) != saved.facts["params"]["numTrees"]:  # which checks each tree
            raise saved.damaged("trees")
        return model

    def to_tables(self, params: Params) -> Tables:
        import pyarrow as pa

        count, columns = len(self.trees), map(list, zip(*self.forest.trees, strict=True))
        table = pa.table([np.arange(count, dtype=np.int32), *columns], ["treeID", *Tree._fields])
        facts = {"width": self.width, "params": {"numTrees": count}}
        return Tables({"trees": table}, {"facts": facts})

    def scores(self, params: Params, features: Source, read: Read) -> dict[str, Step]:
        plain = [read(name, "number") for name in params.texts("featuresCols")]
        score = AnomalyScore(self.forest).of(features, *plain)
        return {"scoreCol": score, "predictionCol": Exceeds(params.number("threshold")).of(score)}


@dataclass(frozen=True)
class AnomalyScore(Operation[Vectors]):
    """Each row's score in a forest. Any further inputs are its features, for errors to name."""

    forest: Forest
    kind = "number"

    def apply(self, *columns: Vectors) -> Numbers:
        return numbers(self.forest.scores(finite(columns[0].matrix)))

    def java(self, code: Code, *inputs: str) -> str:
        forest = self.forest
        places = forest.roots, forest.next, forest.features, forest.columns, forest.slots
        kernel = code.kernel(
            "Isolation",
            int(forest.width),
            int(forest.heights.max()),
            *(one.astype(np.int32) for one in places),
            forest.thresholds,
            forest.lengths,
        )
        walk = code.buffer("Isolation.Walk")
        return f"{kernel}.score({inputs[0]}, {literal(len(inputs) > 1)}, {walk})"

    def prepare(self) -> None:
        self.forest.scores(np.zeros((1, self.forest.width)))
