"""`ALSModel`, which predicts the rating of a user and an item."""

from dataclasses import dataclass

import numpy as np

from spark_dist.engines.tables import Numbers
from spark_dist.stages import Fitted, Operation, Params, Read, Step, Tables, register, tables
from spark_dist.stages.columns import numbers
from spark_dist.stages.java import Code
from spark_dist.stages.steps import Cells, refuse
from spark_dist.utils.shards import Shard

_PARTS = ("userFactors", "itemFactors")


@register("ALSModel")
@dataclass(frozen=True)
class ALSModel(Fitted):
    """The user and item factors. Each has `id`s, ascending, and their `features`.

    A rank has its own rows of them. The driver has frames in their place, and saves those.
    With `gives_ids` the outputs include both columns of ids as integers, as from Spark 4.0.
    """

    users: Shard
    items: Shard
    gives_ids: bool = False

    @property
    def scores_exactly(self) -> bool:
        return isinstance(self.users, Shard)

    @classmethod
    def from_tables(cls, params: Params, saved: Tables) -> "ALSModel":
        def side(part: str) -> Shard:
            table = saved.table(part).sort_by("id")
            factors = tables.matrix_of_lists(table["features"])
            if factors.shape[1] != saved.count("rank"):
                raise saved.damaged(part)
            return Shard({"id": table["id"].to_numpy(), "features": factors})

        users, items = map(side, _PARTS)
        return cls(users, items)

    def to_tables(self, params: Params) -> Tables:
        factors = dict(zip(_PARTS, (self.users, self.items), strict=True))
        return Tables(factors, {"rank": params.integer("rank")})

    def outputs(self, params: Params, read: Read) -> list[tuple[str, Step]]:
        rate = Rate(self.users, self.items, params.text("coldStartStrategy").lower() == "drop")
        names = params.text("userCol"), params.text("itemCol")
        ids = [read(name, "number") for name in names]
        # A column that is spelt otherwise is read through a copy, and stays as it is.
        replaced = [one for one in ids if self.gives_ids and one.name in names]
        checked = [(one.name, CheckId().of(one)) for one in replaced]
        return [*checked, (params.column("predictionCol"), rate.of(*ids))]


class CheckId(Operation[Numbers]):
    """Passes on 32-bit integers, and refuses other numbers and nulls."""

    kind = "integer"

    def apply(self, *columns: Numbers) -> Numbers:
        return numbers(_ids_of(columns[0], 0))

    def java(self, code: Code, *inputs: str) -> str:
        return f"Factors.id({inputs[0]}, 0)"


@dataclass(frozen=True)
class Rate(Operation[Numbers]):
    """The product of a user's and an item's factors. It is NaN if either has none."""

    users: Shard
    items: Shard
    drops_rows: bool = False
    kind = "float"

    def apply(self, *columns: Numbers) -> Numbers:
        (users, has_user), (items, has_item) = self._find(columns)
        products = self.users.columns["features"][users] * self.items.columns["features"][items]
        # MLlib adds them in order, in float32.
        return numbers(np.where(has_user & has_item, products.cumsum(axis=1)[:, -1], np.nan))

    def valid_rows(self, *columns: Numbers) -> np.ndarray:
        return ~np.isnan(self.apply(*columns).values)

    def java(self, code: Code, *inputs: str) -> str:
        users, items = (_in_java(code, side) for side in (self.users, self.items))
        return f"Factors.rating({users}, {inputs[0]}, {items}, {inputs[1]})"

    def java_valid(self, code: Code, *inputs: str) -> str:
        return f"!Double.isNaN({self.java(code, *inputs)})"

    def unseen(self, *columns: Numbers) -> list[Cells]:
        return [Cells.where(~is_known) for _, is_known in self._find(columns)]

    def _find(self, columns: tuple[Numbers, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
        return [_rows_of(columns[at], side, at) for at, side in enumerate((self.users, self.items))]


def _in_java(code: Code, side: Shard) -> str:
    ids, factors = side.columns["id"], side.columns["features"]
    return code.kernel("Factors", ids, factors, factors.shape[1])


def _ids_of(column: Numbers, position: int) -> np.ndarray:
    ids = column.values
    refuse(
        ~((ids == np.floor(ids)) & (ids >= -(2**31)) & (ids < 2**31)),
        lambda at: f"holds {'a null' if column.is_null[at] else ids[at]}, not a 32-bit integer",
        position,
    )
    return ids


def _rows_of(column: Numbers, side: Shard, position: int) -> tuple[np.ndarray, np.ndarray]:
    """Each id's row, and whether it has one."""
    ids, known = _ids_of(column, position), side.columns["id"]
    rows = known.searchsorted(ids.astype(known.dtype)).clip(max=len(known) - 1)
    return rows, known[rows] == ids
