"""The settings of the Spark session whose answers are wanted."""

import datetime
import re
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from spark_dist.errors import SettingError
from spark_dist.stages import NeedsSpark
from spark_dist.utils.sql_conf import ANSI, DEFAULTS, TIME_ZONE

T = TypeVar("T")

_OFFSET = re.compile(r"(?:UTC|GMT|UT)?(?:([+-])(\d\d?)(?::?([0-5]\d))?)?|Z", re.ASCII)


class RowError(Exception):
    """A row for which Spark raises an error, or for which its answer is not known."""


class Unknown(Exception):
    """The statement's meaning depends on a type or a setting that the user must declare."""


@dataclass(frozen=True)
class Conf:
    """Spark's settings by name, and its release. With `is_trying`, invalid values become nulls."""

    values: Mapping[str, str]
    version: tuple[int, ...]
    is_trying: bool = False

    @property
    def is_legacy(self) -> bool:
        """Whether ANSI mode is known to be off."""
        return self.values.get(ANSI) == "false"

    def with_ansi(self, is_trying: bool = False) -> "Conf":
        return replace(self, values={**self.values, ANSI: "true"}, is_trying=is_trying)

    def by_mode(self, legacy: T, ansi: T) -> T:
        if legacy != ansi and ANSI not in self.values:
            raise Unknown(f"its types depend on {_unrecorded(ANSI)}")
        return legacy if self.is_legacy else ansi

    def reject(self, fault: str) -> None:
        """Raises if ANSI mode does, or may. Otherwise the caller goes on, mostly with a null."""
        if self.is_legacy or self.is_trying:
            return
        if ANSI in self.values:
            raise RowError(f"{fault}, which is an error in Spark's ANSI mode")
        raise self.unclear(fault)

    def unclear(self, fault: str) -> RowError:
        return RowError(f"{fault}, so the result depends on {_unrecorded(ANSI)}")

    def zone(self) -> datetime.tzinfo:
        if TIME_ZONE not in self.values:
            raise RowError(f"the result depends on {_unrecorded(TIME_ZONE)}")
        if (zone := zone_named(self.values[TIME_ZONE])) is None:
            raise RowError(
                f"Python does not know the time zone {self.values[TIME_ZONE]!r}. Install tzdata, "
                f"or give {TIME_ZONE} a name such as America/New_York in sql_conf."
            )
        return zone

    def require_default(self, name: str) -> None:
        if (value := self.values.get(name, DEFAULTS[name][0])).lower() not in DEFAULTS[name]:
            raise NeedsSpark(f"it was fitted with {name}={value}")


def zone_named(name: str) -> datetime.tzinfo | None:
    if found := _OFFSET.fullmatch(name):
        offset = datetime.timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
        is_valid = offset <= datetime.timedelta(hours=18)
        return datetime.timezone(-offset if found[1] == "-" else offset) if is_valid else None
    try:
        # Java gives some names without a region, such as EST and PST, meanings of its own.
        return zoneinfo.ZoneInfo(name) if "/" in name else None
    except (KeyError, OSError, ValueError):
        return None


def declared_conf(given: Mapping[str, object]) -> dict[str, str]:
    values = {name: str(value) for name, value in given.items()}
    for name in values.keys() - {ANSI, TIME_ZONE}:
        raise SettingError(f"sql_conf takes {ANSI} and {TIME_ZONE}, not {name!r}")
    if ANSI in values:
        values[ANSI] = values[ANSI].lower()
        if values[ANSI] not in ("true", "false"):
            raise SettingError(f"{ANSI} must be true or false, not {given[ANSI]!r}")
    if TIME_ZONE in values and zone_named(values[TIME_ZONE]) is None:
        raise SettingError(
            f"{TIME_ZONE} must be a zone such as America/New_York or +01:00, "
            f"not {given[TIME_ZONE]!r}"
        )
    return values


def _unrecorded(name: str) -> str:
    return (
        f"{name}, which the model's folder does not record. Set it in sql_conf (--conf for "
        "spark-dist predict)."
    )
