"""The errors that spark_dist raises on the driver."""


class SparkDistError(Exception):
    """Base of every error below."""


class DataError(SparkDistError, ValueError):
    """The rows cannot be trained on: nulls, NaN, ragged vectors, bad labels, no rows."""


class SettingError(SparkDistError, ValueError):
    """A Param or a Spark setting asks for something impossible."""


class UnsupportedError(SparkDistError):
    """MLlib could do this fit, but spark_dist cannot. See `spark.dist.fallback`."""


class RankError(SparkDistError, RuntimeError):
    """A training task failed. `rank` and `host` are None where Spark did not say which."""

    def __init__(self, message: str, rank: int | None = None, host: str | None = None) -> None:
        super().__init__(message)
        self.rank = rank
        self.host = host


class FallbackWarning(UserWarning):
    """MLlib did a fit in spark_dist's place."""
