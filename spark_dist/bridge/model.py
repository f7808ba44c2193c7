"""The base of every model: MLlib's JVM model, with a fit report and our wider input forms."""

import threading
from collections.abc import Callable
from typing import Any, ClassVar

from pyspark.ml import PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.param import Params
from pyspark.ml.util import JavaMLWriter
from pyspark.sql import DataFrame

from spark_dist.bridge import containers, java
from spark_dist.bridge.inputs import Inputs, helper_column
from spark_dist.bridge.params import HasFeaturesCols, as_class, extras_of, has_jvm, java_twin
from spark_dist.bridge.persistence import ModelReader, ModelWriter, stock_class
from spark_dist.cluster.columns import Finder, quote
from spark_dist.cluster.report import FitReport


class AcceleratedModel(HasFeaturesCols):
    """List it before MLlib's model class among the bases."""

    _java_obj: Any
    features_param: ClassVar[str] = "featuresCol"
    takes_arrays: ClassVar[bool] = False
    """Whether MLlib's model reads arrays of floats or doubles by itself."""
    saved_parts: ClassVar[tuple[str, ...]] = ("metadata", "data")

    fitReport: FitReport | None = None
    """How the fit ran. A loaded model has none."""

    def _finish(self, dataset: DataFrame, result: Any) -> None:
        """Called once the Params are in place."""
        self._transfer_params_to_java()
        finder = Finder(dataset)
        self._paths = {name: finder.find(name).quoted for name in self.getFeaturesCols() or ()}

    def _transform(self, dataset: DataFrame) -> DataFrame:
        inputs = Inputs(self, self.features_param, dataset)
        inputs.add_features(self.takes_arrays)
        scored = self._score(self._stock(inputs.renamed), inputs.frame)
        return scored.drop(*inputs.renamed.values()) if inputs.renamed else scored

    def _score(self, stock: Any, frame: DataFrame) -> DataFrame:
        return stock.transform(frame)

    def _stock(self, renamed: dict[str, str]) -> Any:
        """A copy as MLlib's own class, reading the given columns."""
        self._transfer_params_to_java()
        stock = as_class(self, stock_class(type(self)))
        stock._paramMap = {p: value for p, value in stock._paramMap.items() if value is not None}
        stock._set(**renamed)
        if has_jvm(stock):
            stock._transfer_params_to_java()
        return stock

    def _labelled(self, dataset: DataFrame) -> Inputs:
        inputs = Inputs(self, self.features_param, dataset)
        inputs.add_features(self.takes_arrays)
        inputs.add_label_and_weight()
        return inputs

    def _with_assembler(self) -> PipelineModel:
        """What stock Spark needs in order to read `featuresCols`."""
        features = helper_column(self, self.features_param)
        names = [self._path_of(name) for name in self.getFeaturesCols() or ()]
        assembler = VectorAssembler(inputCols=names, outputCol=features)
        return PipelineModel([assembler, self._stock({self.features_param: features})])

    def _path_of(self, name: str) -> str:
        """As the fit found it. Otherwise a dot is taken to be part of the name."""
        path = vars(self).get("_paths", {}).get(name) or (name if "`" in name else quote(name))
        return path.strip("`") if "." not in path and "``" not in path else path

    def _to_java(self) -> Any:
        """Called when a pipeline or a tuner that holds this model is saved."""
        return self._with_assembler()._to_java() if self.getFeaturesCols() else super()._to_java()

    def write(self) -> Any:
        if not extras_of(self):
            return super().write() if has_jvm(self) else self._stock({}).write()  # type: ignore[misc]
        nested = containers.saving.get()
        if nested and list(extras_of(self)) == ["featuresCols"]:
            return JavaMLWriter(self) if has_jvm(self) else self._with_assembler().write()  # type: ignore[arg-type]
        return ModelWriter(self, self._stock({}).write(), nested)

    @classmethod
    def read(cls) -> Any:
        return ModelReader(cls)


class SummarisedModel(AcceleratedModel):
    """A model whose training summary is built on first use.

    Building some of MLlib's summaries runs a job over the training frame, which a fit should not
    pay for.
    """

    _pending_summary: Callable[[], Any] | None = None

    def _java_summary(self, stock: Any, inputs: Inputs, result: Any) -> Any:
        """MLlib's JVM training summary. `stock` is this model as it was fitted."""
        raise NotImplementedError

    def _finish(self, dataset: DataFrame, result: Any) -> None:
        super()._finish(dataset, result)
        fitted, lock = Params.copy(self), threading.Lock()
        built: list[Any] = []
        fitted._java_obj = java_twin(self)

        def summary() -> Any:
            with lock:
                if not built:
                    inputs = fitted._labelled(dataset)
                    stock = fitted._stock(inputs.renamed)
                    build = fitted._java_summary if has_jvm(fitted) else _remote_summary
                    built.append(build(stock, inputs, result))
            return built[0]

        self._pending_summary = summary

    @property
    def hasSummary(self) -> bool:
        return self._pending_summary is not None or super().hasSummary  # type: ignore[misc]

    @property
    def summary(self) -> Any:
        """The training summary. The first use may evaluate the training frame again."""
        if self._pending_summary and not has_jvm(self):
            return self._pending_summary()
        if self._pending_summary:
            self._java_obj.setSummary(java.some(self._pending_summary()))
        return super().summary  # type: ignore[misc]

    def _predictions(self, stock: Any, inputs: Inputs, *outputs: str) -> Any:
        """The JVM frame for a summary. Output columns that were turned off get names."""
        for param in outputs:
            if not stock.getOrDefault(param):
                stock._set(**{param: helper_column(self, param)})
        return stock.transform(inputs.frame)._jdf


def _remote_summary(stock: Any, inputs: Inputs, result: Any) -> Any:
    from spark_dist.bridge.connect.summaries import training_summary

    return training_summary(stock, inputs, result)


class PredictiveModel(SummarisedModel):
    """A model with a label, whose summaries compare predictions with it."""

    def evaluate(self, dataset: DataFrame) -> Any:
        """MLlib's summary of this model on other data."""
        if not isinstance(dataset, DataFrame):
            raise TypeError(f"dataset must be a DataFrame, not {type(dataset).__name__}")
        inputs = self._labelled(dataset)
        return self._stock(inputs.renamed).evaluate(inputs.frame)
