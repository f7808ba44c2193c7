"""Accelerates programs that import only `pyspark.ml`."""

import atexit
import sys

from spark_dist.accelerate import mismatch
from spark_dist.accelerate.ledger import LEDGER, Summary
from spark_dist.cluster.executor.allocators import reserve_little_on_yarn
from spark_dist.utils import import_hook

_PATCHED_MODULES = ("pyspark.ml", "xgboost.spark")


def install(*, summary: bool = True) -> None:
    """From now on, spark_dist does `pyspark.ml`'s fits, scoring and evaluations, where quicker.

    It also does the fits of `xgboost.spark`. It makes no difference how or when they were imported,
    and calling it again does no harm.

    Args:
        summary: Whether to list on standard error, when Python exits, who did which fit.
    """
    reserve_little_on_yarn(is_driver=True)  # in cluster mode it has a container too
    atexit.unregister(_print_summary)
    if summary:
        atexit.register(_print_summary)
    for module in _PATCHED_MODULES:
        import_hook.after_import(module, _take_over)


def uninstall() -> None:
    """Leaves later work to MLlib."""
    atexit.unregister(_print_summary)
    for module in _PATCHED_MODULES:
        import_hook.cancel(module)
    if swap := sys.modules.get("spark_dist.accelerate.swap"):
        swap.give_back()


def summary() -> Summary:
    """What `install` has accelerated so far, why the rest ran on MLlib, and where the time went."""
    return LEDGER.summary()


def _take_over() -> None:
    try:
        from spark_dist.accelerate import swap
    except mismatch.ERRORS as error:  # this runs inside the program's own import
        mismatch.warn_unpatched(repr(error))
    else:
        swap.take_over()


def _print_summary() -> None:
    if (so_far := summary()).entries:
        print(f"\n{so_far}", file=sys.stderr)
