"""Accelerates programs that import only `pyspark.ml`."""

import atexit
import sys

from spark_dist.accelerate import hook
from spark_dist.accelerate.ledger import LEDGER, Summary


def install(*, summary: bool = True) -> None:
    """From now on, spark_dist does the fits of `pyspark.ml`'s estimators wherever it can.

    It makes no difference how or when they were imported, and calling it again does no harm.

    Args:
        summary: Whether to list on standard error, when Python exits, who did which fit.
    """
    atexit.unregister(_print_summary)
    if summary:
        atexit.register(_print_summary)
    hook.after_import("pyspark.ml", _take_over)


def uninstall() -> None:
    """Leaves later fits to MLlib."""
    atexit.unregister(_print_summary)
    hook.cancel()
    if swap := sys.modules.get("spark_dist.accelerate.swap"):
        swap.give_back()


def summary() -> Summary:
    """Which fits `install` has accelerated so far, and why the others ran on MLlib."""
    return LEDGER.summary()


def _take_over() -> None:
    from spark_dist.accelerate import swap

    swap.take_over()


def _print_summary() -> None:
    if (so_far := summary()).entries:
        print(f"\n{so_far}", file=sys.stderr)
