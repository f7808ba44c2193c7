"""What a feature stage sees of a pipeline: its schema on the driver, and its rows in a rank."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Literal, Protocol, TypeVar

from spark_dist.engines import Rows
from spark_dist.engines.tables import Column, Workspace
from spark_dist.stages.columns import Attributes, Storage
from spark_dist.stages.steps import InvalidValue

S = TypeVar("S")
T = TypeVar("T")
Batch = TypeVar("Batch", bound=Column)
Batch_co = TypeVar("Batch_co", bound=Column, covariant=True)

TableKind = Literal["number", "string", "vector", "tokens"]


class Schema(Protocol):
    """The columns before a stage, on the driver. The stage declares what it reads and writes.

    Each method refuses a column that is missing or unsuitable, and MLlib then takes the stage.
    """

    def storage(self, name: str) -> Storage | None:
        """None if the column is not numeric. Booleans are not."""

    def is_boolean(self, name: str) -> bool: ...

    def is_vector(self, name: str) -> bool: ...

    def is_derived(self, name: str) -> bool:
        """Whether an earlier stage makes it in the ranks."""

    def has_labels(self, name: str) -> bool:
        """Whether its metadata has the strings that its indices stand for."""

    def has_size(self, name: str) -> bool:
        """Whether its metadata gives its vectors' size."""

    def has_attributes(self, name: str) -> bool:
        """Whether its metadata describes each element of its vectors. A stage's output may not."""

    def is_continuous(self, name: str) -> bool:
        """Whether its metadata says so."""

    def read(self, name: str, kind: TableKind, *, with_metadata: bool = True) -> None:
        """Declares the next input. Raw numbers can also be read as strings, as Spark casts them."""

    def write(
        self, name: str, kind: TableKind, *, has_labels: bool = False, like: str | None = None
    ) -> None:
        """Declares an output. One that is `like` a column has its type, and may replace one."""


class Input(Protocol[Batch_co]):
    """One of a stage's input columns, on one rank."""

    @property
    def attributes(self) -> Attributes: ...

    @property
    def storage(self) -> Storage | None:
        """That of the column in Spark, even if it is read as strings. None if it is not numeric."""

    @property
    def workspace(self) -> Workspace:
        """The rank's threads and memory, in which to store whatever grows with the rows."""

    def nbytes(self) -> int:
        """The column's size on this rank."""

    def reduce(
        self, summarize: Callable[..., T], merge: Callable[[T, T], T], *beside: "Input"
    ) -> T | None:
        """The merged summaries of the batches, or None if this rank has no rows.

        `summarize` also gets the same rows of the inputs `beside` it, such as a label.
        """

    def batches(self) -> Iterator[Batch_co]:
        """The column's batches in turn. Those of a stage's inputs can be zipped."""

    def rows(self) -> AbstractContextManager[Rows]:
        """A vector column in the training engine. Its values must be finite."""


def for_each(inputs: Iterable[S], learn: Callable[[S], T]) -> tuple[T, ...]:
    """What `learn` finds in each input. An invalid value's error names its own column."""
    found = []
    for position, one in enumerate(inputs):
        try:
            found.append(learn(one))
        except InvalidValue as invalid:
            raise InvalidValue(invalid.words, position) from None
    return tuple(found)
