"""Loads a saved model as a `Predictor`."""

import os
from collections.abc import Mapping, Sequence

from spark_dist.serving.column_types import schema
from spark_dist.serving.containers import SqlContext, stages_in
from spark_dist.serving.folder import SavedStage, reporting_damage
from spark_dist.serving.forking import make_forks_safe
from spark_dist.serving.locations import local_folder
from spark_dist.serving.pipeline import link
from spark_dist.serving.predictor import Predictor
from spark_dist.serving.sql.conf import declared_conf
from spark_dist.serving.sql.scope import Scope


def load(
    path: str | os.PathLike[str],
    columns: Sequence[str] | None = None,
    column_types: Mapping[str, str | schema.SparkType] | None = None,
    sql_conf: Mapping[str, str] | None = None,
) -> Predictor:
    """Loads a fitted pipeline, a tuner's best model or a single model. It runs no code from it.

    Args:
        path: The folder that the model's `save` wrote: a local path, or a URL such as
            `s3a://bucket/model` or `hdfs://namenode:8020/model`.
        columns: The output columns that are wanted. The default is all that `transform` adds.
        column_types: The Spark types of columns or nested fields, as `dict(frame.dtypes)` has
            them. They take the place of those that the folder records.
        sql_conf: `spark.sql.ansi.enabled` and `spark.sql.session.timeZone`, for a `SQLTransformer`.
            They too take the place of those that the folder records.

    Raises:
        UnsupportedError: A stage cannot run without Spark. The message names it.
        SparkDistError: The folder cannot be read, or is not a whole model.
    """
    make_forks_safe()
    declared = schema.declared_types(column_types or {})
    conf = declared_conf(sql_conf or {})
    with local_folder(path) as folder:
        with reporting_damage(folder):
            root = SavedStage(folder)
        recorded, in_fit = schema.recorded_types(root), schema.recorded_conf(root)
        special = schema.special_strings(root, column_types or {})
        scope = Scope(root.fold, in_fit is not None, special)
        stages = list(stages_in(root, SqlContext((in_fit or {}) | conf, scope)))
        if in_fit is None:  # the types may be those that a statement gave to its columns
            written = {root.fold(name) for stage in stages for name in stage.aliases}
            recorded = {
                name: one for name, one in recorded.items() if root.fold(name) not in written
            }
        return Predictor(link(stages, declared, recorded, scope), columns)
