"""Steps: operations applied to columns. The ranks, tuners, serving and the compiler share them."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from spark_dist.engines import Block, Engine
from spark_dist.engines.matrix import HostMatrix
from spark_dist.engines.tables import Vectors, Workspace
from spark_dist.errors import DataError
from spark_dist.stages.columns import Attributes, Column, Field, Kind, Storage
from spark_dist.stages.java import Code, NotCompilable

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
Given = TypeVar("Given")
Given_contra = TypeVar("Given_contra", contravariant=True)

SKIP_OR_KEEP = "Set handleInvalid to 'skip' or 'keep' to allow it."


class InvalidValue(Exception):
    """A value that a stage refuses. `words` follow the name of its input number `position`."""

    def __init__(self, words: str, position: int = 0) -> None:
        super().__init__(words)
        self.words, self.position = words, position

    def naming(self, stage: str, inputs: "Sequence[Source]") -> DataError:
        return DataError(f"{stage}: column '{inputs[self.position].name}' {self.words}")


def refuse(invalid: np.ndarray, words: Callable[[int], str], position: int = 0) -> None:
    """Raises `InvalidValue` with the words for the first invalid row, if there is one."""
    if np.count_nonzero(invalid):  # quicker than `any` for a single row
        raise InvalidValue(words(int(invalid.argmax())), position)


def refuse_nulls(column: Column, position: int = 0) -> None:
    assert not isinstance(column, np.ndarray)
    refuse(column.is_null, lambda _: "holds a null", position)


def matrix_of(column: Vectors, width: int | None = None) -> HostMatrix:
    """The column's matrix. Raises `InvalidValue` for a null, or for another width."""
    refuse_nulls(column)
    if width is not None and column.matrix.shape[1] != width:
        raise InvalidValue(f"has {column.matrix.shape[1]} features, but the model has {width}")
    return column.matrix


class Cells(NamedTuple):
    """Places in a column: rows, and in each the position of a feature, which is 0 for a number."""

    rows: np.ndarray
    features: np.ndarray

    @classmethod
    def where(cls, mask: np.ndarray) -> "Cells":
        rows = np.flatnonzero(mask)
        return cls(rows, np.zeros_like(rows))


class Join(Protocol[Given_contra]):
    """A look-up of a whole column at once, in a table that is too large to read for each batch."""

    def __call__(
        self, batches: Callable[[], Iterator[Given_contra]], workspace: Workspace, /
    ) -> Iterator[Column]:
        """What is found for each batch. `batches` reads them anew."""


class Operation(ABC, Generic[Given]):
    """A function of columns. It keeps no state between calls, so threads can share it.

    Only `apply` must be written. `operation.of(source)` is the step that applies it.
    """

    keeps_type: ClassVar[bool] = False
    """Whether the output has its input's type. Other numbers are as their `kind` says."""
    is_optional: ClassVar[bool] = False
    """Whether serving skips it for rows that lack its input, unless a stage reads its output.

    Nor does it ever replace a column.
    """
    reads_null_as_nan: ClassVar[bool] = False
    """Whether its Java takes an array that holds a null."""

    @abstractmethod
    def apply(self, *columns: Given) -> Column:
        """The output for one batch of the inputs, which has at least one row."""

    def of(self, *inputs: "Source") -> "Step":
        return Step(self, inputs)

    @property
    def kind(self) -> Kind:
        """That of the output."""
        return "vector"

    @property
    def array_type(self) -> "pa.DataType | None":
        """The type in Spark of an output of the kind `array` or `scalar`."""
        return None

    def describe(self, *inputs: Attributes) -> Attributes:
        """The output's attributes. By default it is as wide as its `dense_width`."""
        return Attributes(self.dense_width)

    @property
    def drops_rows(self) -> bool:
        return False

    @property
    def ignores_sign_of_zero(self) -> bool:
        """Whether -0.0 in place of 0.0 changes at most the signs of zeros in its Java's output."""
        return False

    def valid_rows(self, *columns: Given) -> np.ndarray:
        """If it `drops_rows`, a mask of those that stay. `apply` gets no others."""
        raise NotImplementedError

    # What the ranks ask:

    @property
    def dense_width(self) -> int:
        """The values that `apply` makes for each row however sparse its input is, if many."""
        return 1

    @property
    def join(self) -> Join[Given] | None:
        """If its state may spill, the look-up in that. `apply` gets the result as a last column."""
        return None

    def on_engine(self, engine: Engine) -> Callable[[Block], Column] | None:
        """`apply` for the features of a block that an engine holds, if that beats fetching them."""
        return None

    # What the compiler asks:

    def java(self, code: Code, *inputs: str) -> str:
        """A Java expression for one row's output, given those for its inputs."""
        raise NotCompilable(f"{type(self).__name__} has no Java")

    def java_valid(self, code: Code, *inputs: str) -> str:
        """If it `drops_rows`, a Java condition that holds for a row that stays."""
        raise NotImplementedError

    # What serving asks:

    @property
    def needs_spark(self) -> str | None:
        """Why `apply` could not give Spark's result, if it could not."""
        return None

    def prepare(self) -> None:
        """Does what the first call would, so that no request waits for it."""

    @property
    def edges(self) -> np.ndarray | None:
        """The numbers at which its output jumps, as the module `edges` describes."""
        return None

    def unseen(self, *columns: Given) -> Sequence[Cells]:
        """If it looks values up, the cells of each input that it does not know."""
        return ()

    def input_features(self, features: np.ndarray) -> np.ndarray:
        """Where these of the output's features are among the inputs', laid end to end."""
        return features


class Skipping(Operation[Given]):
    """An operation that drops its invalid rows if the Param `handleInvalid` says so."""

    handle_invalid: str | None

    @property
    def drops_rows(self) -> bool:
        return self.handle_invalid == "skip"


class Step:
    """An operation with its inputs. As a `Source`, it stands for its output column.

    `stage` and `name` are for messages. A column that stays inside its stage has its input's name.
    """

    def __init__(self, operation: Operation, inputs: "Sequence[Source]") -> None:
        self.operation, self.inputs = operation, tuple(inputs)
        self.stage = ""
        self.name: str = inputs[0].name if inputs else ""
        self.kind = operation.kind
        own = self.kind if self.kind in ("integer", "float") else "double"
        self.storage: Storage | None = inputs[0].storage if operation.keeps_type else own
        self.attributes: Attributes = operation.describe(*(one.attributes for one in inputs))

    def call(self, method: Callable[..., T], columns: Iterable[object]) -> T:
        """Calls a method of the operation. An invalid value's error names the stage and column."""
        try:
            return method(*columns)
        except InvalidValue as invalid:
            raise invalid.naming(self.stage, self.inputs) from None
        except UnicodeError as error:
            raise DataError(f"column '{self.inputs[0].name}' cannot be read: {error}") from None


Source: TypeAlias = Field | Step
"""A column: one of the rows that are given, or a step's output."""


def needed(
    wanted: Iterable[Source],
    known: Container[Source] = (),
    inputs_of: Callable[[Step], Sequence[Source]] = operator.attrgetter("inputs"),
) -> list[Source]:
    """The columns that computing these takes, each after its inputs, and the `wanted` in order.

    The inputs of a column that is `known` are not needed. As in Spark, what nothing reads is not
    computed, and so raises no error.
    """
    order: dict[Source, None] = {}
    todo = [(source, False) for source in reversed(list(wanted))]
    while todo:
        source, is_ready = todo.pop()
        if source in order:
            continue
        if is_ready or not isinstance(source, Step) or source in known:
            order[source] = None
        else:
            todo += [(source, True), *((one, False) for one in reversed(inputs_of(source)))]
    return list(order)


def published(stage: str, outputs: Iterable[tuple[str, Step]]) -> list[tuple[str, Step]]:
    """A stage's outputs, once its new steps have been given its name and theirs."""
    listed = list(outputs)
    new = [step for _, step in listed]
    while new:
        if not (step := new.pop()).stage:
            step.stage = stage
            new += [one for one in step.inputs if isinstance(one, Step)]
    for name, step in listed:
        step.name = name or step.name
    return listed
