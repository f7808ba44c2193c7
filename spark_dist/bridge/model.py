"""The base of every model: MLlib's JVM model, with a fit report and our wider input forms."""

import functools
import inspect
from typing import Any, ClassVar, cast

from py4j.java_gateway import JavaObject
from pyspark.ml import PipelineModel, Transformer
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.param import Params
from pyspark.ml.wrapper import JavaModel, JavaParams
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType

from spark_dist.algorithms.selection.training_scores import TrainingScores
from spark_dist.bridge.compiling import evaluating
from spark_dist.bridge.compiling.compiled import transform_stage, transform_stock
from spark_dist.bridge.compiling.fitted import carry_fitted, remember_fitted
from spark_dist.bridge.inputs import Inputs, helper_column
from spark_dist.bridge.models import java, summaries
from spark_dist.bridge.params import (
    EXTRA_COLUMNS,
    PYTHON_PARAMS,
    HasFeaturesCols,
    as_class,
    extras_of,
    has_jvm,
    java_twin,
    value_of,
)
from spark_dist.bridge.persistence import input_schema
from spark_dist.bridge.persistence.containers import JvmWriter
from spark_dist.bridge.persistence.conversions import (
    assembling_stages,
    converter,
    with_recorded_params,
)
from spark_dist.bridge.persistence.converted_models import conversions_of
from spark_dist.bridge.persistence.files import ModelReader, ModelWriter, saving, saving_container
from spark_dist.bridge.stock_type import ModelType, own_class, stock_class, with_stock_type
from spark_dist.cluster.backends.classic.jvm import java_frame
from spark_dist.cluster.data.columns import Finder
from spark_dist.cluster.report import FitReport
from spark_dist.stages import Fitted
from spark_dist.utils.column_names import quote

FITTED_STATE = (
    "fitReport",
    "summary",
    "_summary",
    "_summary_predictions",
    "_conversions",
    "_paths",
    input_schema.ATTRIBUTE,
)
"""The attributes in which a Python model keeps what its JVM object does not have."""


class AcceleratedModel(HasFeaturesCols, metaclass=ModelType):
    """The base of a model that wraps one of MLlib's JVM models.

    List it before MLlib's class among the bases. Its methods must not call `super()`, for the
    reason in `stock_type.py`.
    """

    _java_obj: JavaObject
    features_param: ClassVar[str] = "featuresCol"
    features_type: ClassVar[DataType] = VectorUDT()
    takes_arrays: ClassVar[bool] = False
    """Whether MLlib's model reads arrays of floats or doubles by itself."""
    saved_parts: ClassVar[tuple[str, ...]] = ("metadata", "data")

    fitReport: FitReport | None = None
    """How the fit ran. A loaded model has none."""

    def _remember_inputs(self, dataset: DataFrame) -> None:
        """Notes how the training frame's columns were read, so that a saved model reads them so."""
        finder, inputs = Finder(dataset), Inputs(self, self.features_param, dataset)
        self._paths = {name: finder.find(name).quoted for name in self.getFeaturesCols() or ()}
        if self._paths:
            inputs.add_numbers("offsetCol")
        elif self.hasParam(self.features_param):
            inputs.add_features(self.takes_arrays)
        self._conversions = inputs.conversions

    def _add_summary(self, dataset: DataFrame, result: object) -> None:
        """Called once the Params are in place, if the model has a training summary."""

    def _adopt_summary(self, stock: JavaModel, frame: DataFrame) -> None:
        """Called instead if MLlib fitted it, as `stock`, on this frame."""

    def _published(self) -> Any:
        """The model as users get it: of MLlib's exact type, unless an added Param is set."""
        # A Connect client of pyspark 4.0 asks the server for the summary, which has none.
        needs_own_summary = isinstance(self._java_obj, str) and "_summary" in vars(self)
        return self if extras_of(self) or needs_own_summary else with_stock_type(self)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return transform_stage(cast(Transformer, self), dataset, self._transform_by_stock)

    def _transform_by_stock(self, dataset: DataFrame) -> DataFrame:
        inputs = self._inputs(dataset)
        score = functools.partial(self._score, stock := self._stock(inputs.renamed))
        if inputs.renamed and (columns := self._extra_columns()):  # which can now be compiled
            carry_fitted(self, twin := as_class(stock, own_class(self))._set(**columns))
            scored = transform_stage(twin, inputs.frame, score)
        else:
            scored = score(inputs.frame)
        return scored.drop(*inputs.renamed.values()) if inputs.renamed else scored

    def _score(self, stock: JavaModel, frame: DataFrame) -> DataFrame:
        return transform_stock(stock, frame)

    def _stock(self, renamed: dict[str, str]) -> Any:
        """A copy as MLlib's own class, reading the given columns."""
        self._transfer_params_to_java()
        stock = as_class(self, stock_class(type(self)))
        stock._paramMap = {p: value for p, value in stock._paramMap.items() if value is not None}
        stock._set(**renamed)
        if has_jvm(stock):
            stock._transfer_params_to_java()
        if schema := vars(self).get(input_schema.ATTRIBUTE):
            vars(stock)[input_schema.ATTRIBUTE] = schema
        carry_fitted(self, stock)
        return stock

    def _inputs(self, dataset: DataFrame, *numbers: str) -> Inputs:
        """The features, and the columns of these Params, as MLlib reads them."""
        inputs = Inputs(self, self.features_param, dataset)
        inputs.add_features(self.takes_arrays)
        inputs.add_numbers(*numbers)
        return inputs

    def _labeled(self, dataset: DataFrame) -> Inputs:
        return self._inputs(dataset, "labelCol", "weightCol")

    def _as_pipeline(self) -> PipelineModel:
        """MLlib's model, after stock stages that assemble or convert its input columns."""
        conversions = conversions_of(self)
        renamed = {param: helper_column(self, param) for param in conversions}
        stages: list[Transformer] = [converter(conversions, renamed)] if conversions else []
        if names := self.getFeaturesCols():
            features = renamed[self.features_param] = helper_column(self, self.features_param)
            stages += assembling_stages([self._path_of(name) for name in names], features)
        if not (columns := self._extra_columns()):
            return PipelineModel([*stages, self._stock(renamed)])
        recorded = with_recorded_params(self._stock(renamed), columns)
        return PipelineModel([*stages, recorded]) if stages else recorded

    def _extra_columns(self) -> dict[str, str]:
        return {
            param: str(name) for param, name in extras_of(self).items() if param in EXTRA_COLUMNS
        }

    def _path_of(self, name: str) -> str:
        """As the fit found it. Otherwise a dot is taken to be part of the name."""
        path = vars(self).get("_paths", {}).get(name) or (name if "`" in name else quote(name))
        return path.strip("`") if "." not in path and "``" not in path else path

    def _to_java(self) -> JavaObject:
        """For a container. Writers add the conversions, as OneVsRest needs a bare classifier."""
        if self.getFeaturesCols() or self._extra_columns():
            return self._as_pipeline()._to_java()
        return JavaParams._to_java(self)

    def _stock_writer(self) -> Any:
        return self._stock({}).write()

    def write(self) -> Any:
        extras, conversions = extras_of(self), conversions_of(self)
        if not (extras or conversions):
            return self._stock_writer()
        others = extras.keys() - EXTRA_COLUMNS
        nested = saving.get() is not None if others else saving_container()
        if nested and others <= {"featuresCols"}:
            return JvmWriter(self) if has_jvm(self) else self._as_pipeline().write()
        # Or stock Spark would score whatever column has the name in `featuresCol`.
        names = [self.features_param] if self.getFeaturesCols() else []
        stock = self._stock({param: helper_column(self, param) for param in names})
        return ModelWriter(self, stock.write(), nested, conversions)

    @classmethod
    def read(cls) -> Any:
        return ModelReader(cls)


class SummarizedModel(AcceleratedModel):
    """A model with a training summary. Building it runs no job."""

    def _java_summary(self, stock: Any, inputs: Inputs, result: Any) -> JavaObject:
        """MLlib's JVM training summary. `stock` is a copy of this model that reads `inputs`."""
        raise NotImplementedError

    def _add_summary(self, dataset: DataFrame, result: object) -> None:
        inputs = self._labeled(dataset)
        if has_jvm(self):
            # `_stock` would send every Param to the JVM again, which small fits would notice.
            twin = Params.copy(self)
            twin._java_obj = java_twin(self)
            for param, column in inputs.renamed.items():
                twin._set_column(param, column)
            self._java_obj.setSummary(java.some(self._java_summary(twin, inputs, result)))
            compiled = functools.partial(twin._compiled_predictions, inputs.frame, result)
            self._summary_predictions = functools.cache(compiled)
        else:
            self._summary = _remote_summary(self._stock(inputs.renamed), inputs, result)
        # A few of pyspark's models have a method where the others have a property. Both work here.
        if inspect.isfunction(method := stock_class(type(self)).summary):
            summary = vars(self)["summary"] = vars(self).get("_summary") or method(self)
            kind: type = type(summary)
            summary.__class__ = _callable(kind)

    def _adopt_summary(self, stock: JavaModel, frame: DataFrame) -> None:
        outputs = ("predictionCol", "probabilityCol", "rawPredictionCol")
        if has_jvm(self) and "" not in (value_of(stock, name) for name in outputs):
            compiled = functools.partial(transform_stock, stock, frame)
            self._summary_predictions = functools.cache(compiled)

    def _call_java(self, name: str, *args: object) -> Any:
        found = JavaModel._call_java(self, name, *args)
        # Compiling would take longer than a small fit, and few programs read the predictions.
        if name == "summary" and "_summary_predictions" in vars(self):
            summaries.score_on_first_use(found, self._summary_predictions)
        return found

    def _compiled_predictions(self, frame: DataFrame, result: object) -> DataFrame:
        """What `_predictions` gave. `self` is the summary's own copy of the model."""
        self._paramMap = {p: v for p, v in self._paramMap.items() if p.name not in PYTHON_PARAMS}
        if isinstance(result, Fitted):
            remember_fitted(self, result)
        return AcceleratedModel._transform(self, frame)

    @property
    def hasSummary(self) -> bool:
        return "_summary" in vars(self) or super().hasSummary  # type: ignore[misc]

    @property
    def summary(self) -> Any:
        """MLlib's training summary."""
        return vars(self).get("summary") or vars(self).get("_summary") or super().summary  # type: ignore[misc]

    def _predictions(self, stock: "SummarizedModel", inputs: Inputs, *outputs: str) -> DataFrame:
        """The frame with which a summary starts, which is MLlib's."""
        stock._name_outputs(*outputs)
        return DataFrame(
            stock._java_obj.transform(java_frame(inputs.frame)), inputs.frame.sparkSession
        )

    def _name_outputs(self, *params: str) -> None:
        """Gives names to those that were turned off."""
        for param in params:
            if not self.getOrDefault(param):
                self._set_column(param, helper_column(self, param))

    def _set_column(self, param: str, column: str) -> None:
        self._set(**{param: column})
        self._java_obj.set(param, column)


@functools.cache
def _callable(summary_class: type) -> type:
    """A subclass for which `model.summary()` and `model.summary` both give the summary."""
    return type(summary_class.__name__, (summary_class,), {"__call__": lambda self: self})


def _remote_summary(stock: JavaModel, inputs: Inputs, result: object) -> object:
    from spark_dist.bridge.connect.summaries import training_summary

    return training_summary(stock, inputs, result)


class PredictiveModel(SummarizedModel):
    """A model with a label, whose summaries compare predictions with it."""

    def _add_training_scores(self, scores: TrainingScores) -> None:
        """Gives a classifier's summary what the ranks measured, so that it reads no rows."""
        if has_jvm(self):
            summaries.set_training_scores(self._java_obj.summary(), scores)
        else:
            from spark_dist.bridge.connect.summaries import set_training_scores

            set_training_scores(vars(self)["_summary"], scores)

    def evaluate(self, dataset: DataFrame) -> Any:
        """MLlib's summary of this model on other data."""
        if not isinstance(dataset, DataFrame):
            raise TypeError(f"dataset must be a DataFrame, not {type(dataset).__name__}")
        inputs = self._labeled(dataset)
        stock = self._stock(inputs.renamed)
        summary = evaluating.evaluate(stock, inputs.frame, stock.evaluate)
        carry_fitted(stock, self)
        return summary
