"""The bases of the fitted classes.

A fitted class holds numbers, which never change. Params can, so each method is given them.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

from spark_dist.collective import Group
from spark_dist.stages.columns import Kind, Storage
from spark_dist.stages.concatenation import Concatenate
from spark_dist.stages.inputs import Input, Schema, TableKind
from spark_dist.stages.operations import OfWidth
from spark_dist.stages.params import Params, require
from spark_dist.stages.steps import Operation, Source, Step
from spark_dist.stages.tables import Tables

if TYPE_CHECKING:
    from spark_dist.stages.dictionary import Dictionary


class NeedsSpark(Exception):
    """A stage whose Params cannot be honoured without Spark. The message says why."""


class Read(Protocol):
    """Gives the column with this name, as the stages before have left it."""

    def __call__(self, name: str, kind: Kind, /, labels: "Dictionary | None" = None) -> Source:
        """A column of categories is given the `labels` among which it will be looked up."""


class Fitted:
    """A fitted stage or model. One that has no numbers needs only `outputs`."""

    names: ClassVar[tuple[str, ...]] = ()
    """MLlib's names for it, which `register` sets."""
    estimator: ClassVar[str] = ""
    """The class of the feature estimator that gives it, which `register` sets."""
    compiles: ClassVar[bool] = True
    """Whether its main outputs have Java. If not, `transform` need not read it to find that out."""

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "Fitted":
        """The stage that was saved so.

        Damage may raise any of the errors of Python's built-in types, and of Arrow.
        """
        return cls()

    @property
    def scores_exactly(self) -> bool:
        """Whether it holds all the numbers that `transform` needs. If not, the JVM is asked."""
        return True

    def to_tables(self, params: Params) -> Tables:
        return Tables()

    def outputs(self, params: Params, read: Read) -> Iterable[tuple[str, Step]]:
        """The name and the step of each column that `transform` adds. A name may be empty."""
        raise NotImplementedError

    def input_storages(self, params: Params) -> Mapping[str, Storage]:
        """What it remembers of its columns' types in the fit."""
        return {}


class Model(Fitted):
    """A model of features, which are a vector column or the plain columns of `featuresCols`."""

    features_param: ClassVar[str] = "featuresCol"

    @property
    def feature_count(self) -> int:
        raise NotImplementedError

    def scores(self, params: Params, features: Source, read: Read) -> Mapping[str, Step]:
        """Each output, by the Param that names its column. The features have no null."""
        raise NotImplementedError

    def features(self, params: Params, read: Read) -> Source:
        if names := params.texts("featuresCols"):
            return self.plain_features([read(name, "number") for name in names], None)
        return OfWidth(self.feature_count).of(read(params.text(self.features_param), "vector"))

    def plain_features(self, columns: Sequence[Source], handle_invalid: str | None) -> Source:
        count = self.feature_count
        require(
            len(columns) == count, f"it has {len(columns)} feature columns for {count} features"
        )
        return Concatenate.columns(columns, handle_invalid)

    def outputs(self, params: Params, read: Read) -> Iterable[tuple[str, Step]]:
        scores = self.scores(params, self.features(params, read), read)
        return [(params.column(param), step) for param, step in scores.items()]


class FeatureStage(Fitted):
    """A stage that the ranks can fit and apply in a pipeline.

    By default it makes an output of each input, by that column's `operation`.
    """

    takes: ClassVar[TableKind] = "vector"
    gives: ClassVar[TableKind] = "vector"
    reads_metadata: ClassVar[bool] = True
    honoured: ClassVar[tuple[str, ...]] = ()
    """The Params that need no check. MLlib takes a stage that sets one which nothing has read."""

    @classmethod
    def check(cls, params: Params) -> None:
        """Reads its other Params, on the driver. Raises `InvalidParam` where MLlib might."""

    @classmethod
    def declare(cls, params: Params, schema: Schema) -> None:
        """Says what it reads and writes, on the driver. It may raise `InvalidParam`."""
        for name, output in params.column_pairs():
            require(cls.takes != "number" or schema.storage(name) is not None, not_numeric(name))
            schema.read(name, cls.takes, with_metadata=cls.reads_metadata)
            schema.write(output, cls.gives)

    @classmethod
    def fit(cls, params: Params, inputs: Sequence[Input], group: Group) -> Fitted:
        """Every rank calls it, with the inputs that it declared, and gets the same numbers."""
        return cls()

    @classmethod
    def of_parts(cls, params: Params, parts: Sequence[tuple[Fitted, Params]]) -> Fitted:
        """For a stage that the ranks fit as several others, the whole."""
        raise NotImplementedError

    def operation(self, params: Params, at: int, source: Source) -> Operation:
        """The operation that makes the output of its input number `at`."""
        raise NotImplementedError

    def outputs(self, params: Params, read: Read) -> Iterable[tuple[str, Step]]:
        for at, (name, output) in enumerate(params.column_pairs()):
            source = read(name, self.takes)
            yield output, self.operation(params, at, source).of(source)


def not_numeric(name: str) -> str:
    return f"column '{name}' is not numeric"
