"""The errors that spark_dist raises on the driver."""


class SparkDistError(Exception):
    """Base of every error below. If it began in a task, it says where, as far as that is known."""

    def __init__(
        self,
        message: str,
        rank: int | None = None,
        host: str | None = None,
        traceback: str | None = None,
    ) -> None:
        super().__init__(message)
        self.rank, self.host, self.traceback = rank, host, traceback


class DataError(SparkDistError, ValueError):
    """The rows cannot be trained on: nulls, NaN, ragged vectors, bad labels, no rows."""


class SettingError(SparkDistError, ValueError):
    """A Param or a Spark setting asks for something impossible."""


class UnsupportedError(SparkDistError):
    """spark_dist cannot do this here. If MLlib can, `spark.dist.fallback` hands it over."""


class RankError(SparkDistError, RuntimeError):
    """A task failed. In the ETL stage, `rank` is its partition."""


class RankLost(RankError):
    """A task's process died or fell silent, through no error in the data or the code."""


class Cancelled(SparkDistError):
    """The Spark job was cancelled from outside."""


class FallbackWarning(UserWarning):
    """MLlib did a fit in spark_dist's place."""


class RecoveryWarning(UserWarning):
    """A rank was lost, and the fit is being tried again."""
