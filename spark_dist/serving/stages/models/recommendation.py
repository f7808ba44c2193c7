"""ALS, which predicts the rating of a user and an item."""

from collections.abc import Iterator

import numpy as np

from spark_dist.algorithms.features.base import refuse
from spark_dist.engines.tables import Numbers
from spark_dist.serving.columns import Column, numbers
from spark_dist.serving.folder import SavedStage, matrix_of_lists
from spark_dist.serving.steps import Cells, Field, Step


class _Factors:
    """The factors of the users, or of the items."""

    def __init__(self, stage: SavedStage, part: str) -> None:
        table = stage.table(part).sort_by("id")
        self._ids, self.values = table["id"].to_numpy(), matrix_of_lists(table["features"])
        if self.values.shape[1] != stage.metadata["rank"]:
            raise stage.damaged(part)

    def find(self, column: Numbers, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Each id's row, and whether it has one."""
        ids = column.values
        refuse(
            ~((ids == np.floor(ids)) & (ids >= -(2**31)) & (ids < 2**31)),
            lambda at: f"holds {'a null' if column.is_null[at] else ids[at]}, not a 32-bit integer",
            position,
        )
        rows = self._ids.searchsorted(ids.astype(np.int32)).clip(max=len(self._ids) - 1)
        return rows, self._ids[rows] == ids


def als(stage: SavedStage) -> Iterator[Step]:
    users, items = _Factors(stage, "userFactors"), _Factors(stage, "itemFactors")

    def ratings(user: Numbers, item: Numbers) -> np.ndarray:
        (user_rows, has_user), (item_rows, has_item) = users.find(user, 0), items.find(item, 1)
        products = users.values[user_rows] * items.values[item_rows]
        # MLlib adds them in order, in float32.
        return np.where(has_user & has_item, products.cumsum(axis=1)[:, -1], np.nan)

    def apply(user: Numbers, item: Numbers) -> list[Column]:
        return [numbers(ratings(user, item))]

    def unseen(user: Numbers, item: Numbers) -> list[Cells]:
        return [Cells.where(~users.find(user, 0)[1]), Cells.where(~items.find(item, 1)[1])]

    drops = stage.text("coldStartStrategy").lower() == "drop"
    yield Step(
        stage.name,
        (Field(stage.text("userCol"), "number"), Field(stage.text("itemCol"), "number")),
        (Field(stage.column("predictionCol"), "float"),),
        apply,
        (lambda user, item: ~np.isnan(ratings(user, item))) if drops else None,
        unseen=unseen,
    )
