"""What the selectors' models share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spark_dist.algorithms.features.vectors.selection import Select
from spark_dist.stages import FeatureStage, Params, Read, Schema, Step, Tables, tables
from spark_dist.stages.params import require


@dataclass(frozen=True, eq=False)
class Selector(FeatureStage):
    """The `selected` features, in the order of `selectedFeatures`. It outputs them sorted."""

    selected: np.ndarray

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        schema.read(params.text("featuresCol"), "vector")
        schema.write(params.text("outputCol"), "vector")

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "Selector":
        selected = np.array(saved.row()["selectedFeatures"].as_py(), np.int32)
        require(len(np.unique(selected[selected >= 0])) == len(selected), "an index is invalid")
        return cls(selected)

    def to_tables(self, params: Params) -> Tables:
        return Tables.of_row(selectedFeatures=tables.listed(self.selected.astype(np.int32)))

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        features = read(params.text("featuresCol"), "vector")
        yield params.text("outputCol"), Select(np.sort(self.selected)).of(features)
