"""`RFormulaModel`: a resolved formula, and the fitted stages that encode its terms."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from spark_dist.algorithms.features.assembler import VectorAssembler
from spark_dist.algorithms.features.formulas.design import Formula, name_suffix
from spark_dist.algorithms.features.formulas.interaction import Interaction
from spark_dist.algorithms.features.one_hot import OneHotEncoderModel
from spark_dist.algorithms.features.string_indexer import ORDERS, StringIndexerModel
from spark_dist.collective import Group
from spark_dist.stages import (
    Attributes,
    FeatureStage,
    Fitted,
    Input,
    Kind,
    Params,
    Read,
    Schema,
    Source,
    Step,
    Tables,
    register,
    tables,
)
from spark_dist.stages.dictionary import Dictionary
from spark_dist.stages.operations import Described
from spark_dist.stages.params import HANDLINGS, require

Member = tuple[Fitted, Params]

PACKAGE = "org.apache.spark.ml.feature"
REWRITER, PRUNER = "VectorAttributeRewriter", "ColumnPruner"
"""MLlib's private stages, which rename the features and drop the temporary columns."""


@dataclass(frozen=True)
class VectorSize(FeatureStage):
    """The size that a formula's vector column had in the fit. It checks no row."""

    size: int

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        schema.read(name := params.text("inputCol"), "vector")
        schema.write(name, "vector", like=name)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> "VectorSize":
        return cls(inputs[0].attributes.width)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "VectorSize":
        params.choice("handleInvalid", ("optimistic",))
        return cls(params.integer("size"))

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        source = read(name := params.text("inputCol"), "vector")
        yield name, Described(replace(source.attributes, width=self.size), "vector").of(source)


class _AsDouble(Described):
    """A numeric label. As in MLlib, rows need not have it."""

    is_optional = True


class NumericLabel(FeatureStage):
    """Copies a column of numbers or booleans as doubles, without its metadata."""

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        schema.read(params.text("inputCol"), "number", with_metadata=False)
        schema.write(params.text("outputCol"), "number")

    @staticmethod
    def params_for(formula: Formula, params: Params) -> Params:
        return Params(
            "NumericLabel", {"inputCol": formula.label, "outputCol": params.text("labelCol")}
        )

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        source = read(params.text("inputCol"), "number")
        yield params.text("outputCol"), _AsDouble(Attributes(), "number").of(source)


MEMBERS: dict[str, type[FeatureStage]] = {
    "Interaction": Interaction,
    "OneHotEncoderModel": OneHotEncoderModel,
    "StringIndexerModel": StringIndexerModel,
    "VectorAssembler": VectorAssembler,
    "VectorSizeHint": VectorSize,
}


@register("RFormulaModel", estimator="RFormula")
@dataclass(frozen=True)
class RFormulaModel(FeatureStage):
    """A formula and its `members`: fitted encoders, an assembler, and any indexer of the label.

    The ranks fit the members as stages of their own. As in MLlib, they keep the Params of the fit.
    """

    formula: Formula
    members: tuple[Member, ...]

    @classmethod
    def check(cls, params: Params) -> None:
        params.choice("handleInvalid", HANDLINGS)
        params.choice("stringIndexerOrderType", ORDERS)

    @classmethod
    def of_parts(cls, params: Params, parts: Sequence[Member]) -> "RFormulaModel":
        members = (
            (one, own.updated(size=one.size) if isinstance(one, VectorSize) else own)
            for one, own in parts
            if not isinstance(one, NumericLabel)
        )
        return cls(Formula.of(params.values), tuple(members))

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "RFormulaModel":
        pipeline, inside = saved.stage("pipelineModel")
        uids, members = pipeline.texts("stageUids"), []
        require(not any("/" in uid for uid in uids), "a stage's uid has a slash")
        for own, part in map(inside.stage, _stage_paths(uids)):
            if own.class_name not in (REWRITER, PRUNER):
                members.append((MEMBERS[own.class_name].from_tables(own, part), own))
        require(any(isinstance(one, VectorAssembler) for one, _ in members), "it has no assembler")
        return cls(Formula.of(saved.row().as_py()), tuple(members))

    def to_tables(self, params: Params) -> Tables:
        terms = pa.array([self.formula.terms], pa.list_(pa.list_(pa.string())))
        label, intercept = pa.array([self.formula.label]), self.formula.has_intercept
        whole = Tables.of_row(label=label, terms=terms, hasIntercept=intercept)
        stages = self.jvm_stages(params.uid)
        uids = [own.uid for _, own in stages]
        pipeline = Params("PipelineModel", {"stageUids": uids}, params.uid, params.version)
        whole.texts["pipelineModel/metadata"] = metadata_text(pipeline, "org.apache.spark.ml")
        for path, (fitted, own) in zip(_stage_paths(uids), stages, strict=True):
            whole.texts[f"pipelineModel/{path}/metadata"] = metadata_text(own)
            for name, table in fitted.to_tables(own).tables.items():
                whole.tables[f"pipelineModel/{path}/{name}"] = table
        return whole

    def outputs(self, params: Params, read: Read) -> Iterator[tuple[str, Step]]:
        made: dict[str, Step] = {}

        def read_made(name: str, kind: Kind, /, labels: Dictionary | None = None) -> Source:
            return made.get(name) or read(name, kind, labels)

        for at, (fitted, own) in enumerate(self.members):
            for name, step in fitted.outputs(own, read_made):
                made[name] = step
                if at >= self._assembler:
                    yield name, step
                elif step.operation.drops_rows:  # before a later step can refuse those rows
                    yield "", step
        is_indexed = self._assembler < len(self.members) - 1
        if not is_indexed and self.formula.label not in ("", params.text("labelCol")):
            yield from NumericLabel().outputs(NumericLabel.params_for(self.formula, params), read)

    def jvm_stages(self, uid: str) -> list[Member]:
        """The stages of MLlib's `pipelineModel`, which are the members and its two private ones."""
        shown: dict[str, str] = {}  # for each temporary column, the start of its features' names
        for fitted, own in self.members[: self._assembler]:
            if isinstance(fitted, Interaction):
                shown[own.text("outputCol")] = ""
            elif not isinstance(fitted, VectorSize):
                shown |= {made: shown.get(name, f"{name}_") for name, made in own.column_pairs()}
        assembler, end = self.members[self._assembler][1], self._assembler + 1
        prefixes = {f"{name}_": start for name, start in shown.items()}
        rewriter = Rewriter(assembler.text("outputCol"), prefixes)
        version, suffix = assembler.version, name_suffix(uid)
        return [
            *self.members[:end],
            (rewriter, Params(REWRITER, {}, f"vectorAttrRewriter_{suffix}", version)),
            (Pruner(list(shown)), Params(PRUNER, {}, f"columnPruner_{suffix}", version)),
            *self.members[end:],
        ]

    @property
    def _assembler(self) -> int:
        return len(self.members) - 1 - (not isinstance(self.members[-1][0], VectorAssembler))


@dataclass(frozen=True)
class Rewriter(Fitted):
    """What MLlib's `VectorAttributeRewriter` holds."""

    column: str
    prefixes: dict[str, str]

    def to_tables(self, params: Params) -> Tables:
        prefixes = pa.array([list(self.prefixes.items())], pa.map_(pa.string(), pa.string()))
        return Tables.of_row(vectorCol=pa.array([self.column]), prefixesToRewrite=prefixes)


@dataclass(frozen=True)
class Pruner(Fitted):
    """What MLlib's `ColumnPruner` holds."""

    columns: list[str]

    def to_tables(self, params: Params) -> Tables:
        return Tables.of_row(columnsToPrune=tables.listed(pa.array(self.columns, pa.string())))


def metadata_text(params: Params, package: str = PACKAGE) -> str:
    """The line with which MLlib saves a stage of these Params."""
    values, defaulted = params.values.items(), params.defaulted
    metadata = {
        "class": f"{package}.{params.class_name}",
        "timestamp": int(1000 * time.time()),
        "sparkVersion": ".".join(map(str, (*params.version, 0)[:3])),
        "uid": params.uid,
        "paramMap": {name: value for name, value in values if name not in defaulted},
        "defaultParamMap": {name: value for name, value in values if name in defaulted},
    }
    return json.dumps(metadata, separators=(",", ":"))


def _stage_paths(uids: Sequence[str]) -> list[str]:
    return [f"stages/{at:0{len(str(len(uids)))}}_{uid}" for at, uid in enumerate(uids)]
