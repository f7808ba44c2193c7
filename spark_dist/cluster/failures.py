"""A task's exception as plain data, and the one error that the driver makes of all of them."""

import socket
import traceback
from collections.abc import Sequence
from dataclasses import dataclass

from spark_dist.collective import CollectiveTimeout, PeerLost
from spark_dist.engines import DeviceError
from spark_dist.errors import DataError, RankError, SettingError, SparkDistError, UnsupportedError

_KEPT_AS_THEY_ARE = {kind.__name__: kind for kind in (DataError, SettingError, UnsupportedError)}


@dataclass(frozen=True)
class Failure:
    """Tasks return these instead of raising, so that Spark does not retry what cannot succeed."""

    rank: int
    host: str
    kind: str
    message: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException, rank: int) -> "Failure":
        trace = "".join(traceback.format_exception(error))
        return cls(rank, socket.gethostname(), type(error).__name__, str(error), trace)

    @property
    def is_symptom(self) -> bool:
        return self.kind == PeerLost.__name__

    def as_error(self) -> SparkDistError:
        if self.kind in _KEPT_AS_THEY_ARE:
            return _KEPT_AS_THEY_ARE[self.kind](self.message)
        where = f"rank {self.rank} on {self.host}"
        if self.kind == DeviceError.__name__:
            return SettingError(f"{where}: {self.message}")
        text = f"{where} failed with {self.kind}: {self.message}\n\n{self.traceback}"
        return RankError(text, self.rank, self.host)


def first_cause(failures: Sequence[Failure]) -> Failure:
    """The earliest in the list that is not just another failure's echo."""
    return min(failures, key=lambda f: (f.is_symptom, f.kind == CollectiveTimeout.__name__))
