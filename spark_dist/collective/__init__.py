"""Collective communication between ranks. Knows nothing of Spark."""

from spark_dist.collective.errors import (
    CollectiveError,
    CollectiveMismatch,
    CollectiveTimeout,
    PeerLost,
)
from spark_dist.collective.group import BACKENDS, DEFAULT_TIMEOUT, Group
from spark_dist.collective.links import Endpoint

__all__ = [
    "BACKENDS",
    "DEFAULT_TIMEOUT",
    "CollectiveError",
    "CollectiveMismatch",
    "CollectiveTimeout",
    "Endpoint",
    "Group",
    "PeerLost",
]
