"""What is known of the columns that a statement finds, after the stages before it."""

from collections.abc import Callable, Iterable, Mapping

from spark_dist.serving.folder import Fold
from spark_dist.utils.column_names import name_parts


class Scope:
    """It follows a pipeline's stages in their order.

    With `knows_inputs`, the folder has the types of all that its statements read.
    `special_strings` has the type of each collated or `CHAR` column of the rows, by its path.
    """

    def __init__(
        self, fold: Fold, knows_inputs: bool, special_strings: Mapping[tuple[str, ...], str]
    ) -> None:
        self.fold, self.knows_inputs = fold, knows_inputs
        self._special = {tuple(map(fold, path)): one for path, one in special_strings.items()}
        self._columns: set[str] = set()
        self._selections: list[Callable[[str], bool]] = []
        self.taken_for_aliases: list[str] = []
        """The names that are aliases only if the rows have no such column."""

    def has(self, column: str) -> bool | None:
        """None if that depends on the rows."""
        if self.fold(column) in self._columns:
            return True
        return None if all(keeps(column) for keeps in self._selections) else False

    def add(self, columns: Iterable[str]) -> None:
        self._columns.update(map(self.fold, columns))

    def select(self, keeps: Callable[[str], bool]) -> None:
        """Drops the columns that a statement does not keep."""
        self._columns = set(filter(keeps, self._columns))
        self._selections.append(keeps)

    def special_string(self, name: str) -> str | None:
        """The type of a column of the rows, if its strings compare otherwise than by bytes."""
        parts = tuple(map(self.fold, name_parts(name)))
        return self._special.get(parts) or self._special.get((".".join(parts),))
