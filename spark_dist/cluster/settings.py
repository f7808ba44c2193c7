"""The `spark.dist.*` settings. They are read at each fit, so `spark.conf.set` takes effect."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession

from spark_dist.collective import DEFAULT_TIMEOUT
from spark_dist.engines import DEVICE_KINDS, ENGINES
from spark_dist.errors import SettingError

CHOICES = {
    "device": ("auto", "cpu", *DEVICE_KINDS),
    "engine": ("auto", *ENGINES),
    "fallback": ("warn", "error"),
    "packer": ("auto", "jvm", "arrow"),
    "progress": ("true", "false"),
}
"""The first of each is its default."""


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if str(value).lower() not in choices:
        raise SettingError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return str(value).lower()


def positive(name: str, value: Any, kind: type) -> Any:
    try:
        number = kind(value)
        valid = number > 0 and number == float(value) and not isinstance(value, bool)
    except (TypeError, ValueError, OverflowError):
        valid = False
    if not valid:
        what = "whole number" if kind is int else "number"
        raise SettingError(f"{name} must be a positive {what}, not {value!r}")
    return number


class Settings:
    def __init__(self, spark: SparkSession) -> None:
        self._conf = spark.conf

    def choice(self, name: str) -> str:
        value = self._conf.get(f"spark.dist.{name}", CHOICES[name][0])
        return one_of(f"spark.dist.{name}", value, CHOICES[name])

    def num_workers(self) -> int | None:
        value = self._conf.get("spark.dist.numWorkers", "auto")
        return None if value == "auto" else positive("spark.dist.numWorkers", value, int)

    def timeout(self) -> float:
        value = self._conf.get("spark.dist.timeout", str(DEFAULT_TIMEOUT))
        return positive("spark.dist.timeout", value, float)
