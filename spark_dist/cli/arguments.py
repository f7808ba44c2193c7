"""What the commands share."""

import argparse
import importlib.util

from spark_dist.errors import SettingError


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def require_pyspark(command: str) -> None:
    if importlib.util.find_spec("pyspark") is None:
        raise SettingError(
            f"{command} needs pyspark: pip install pyspark, or put Spark's on PYTHONPATH"
        )
