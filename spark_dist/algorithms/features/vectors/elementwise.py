"""`ElementwiseProduct`."""

from spark_dist.algorithms.features.scalers import Scale
from spark_dist.stages import FeatureStage, Params, Source, register
from spark_dist.stages.java import Code


@register("ElementwiseProduct")
class ElementwiseProduct(FeatureStage):
    """Multiplies each feature by its element of `scalingVec`."""

    @classmethod
    def check(cls, params: Params) -> None:
        params.vector("scalingVec")

    def operation(self, params: Params, at: int, source: Source) -> "Multiply":
        return Multiply(params.vector("scalingVec"))


class Multiply(Scale):
    """A `Scale` that refuses a vector of another size in Java too."""

    def java(self, code: Code, *inputs: str) -> str:
        width = code.number(len(self.factors))
        return super().java(code, f"Vec.ofWidth({inputs[0]}, (int) {width})")
