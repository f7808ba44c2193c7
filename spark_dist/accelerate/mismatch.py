"""Keeps a program working when a library has changed a name or a signature that spark_dist uses.

It imports nothing that such a change could break.
"""

import time
import traceback
import warnings
from collections.abc import Callable

from spark_dist.accelerate.ledger import LEDGER
from spark_dist.errors import FallbackWarning

ERRORS = (AttributeError, ImportError, TypeError)
"""What using a missing name, or calling with the wrong arguments, raises."""


def with_handover(
    replacement: Callable[..., object], owner: type, kind: str
) -> Callable[..., object]:
    """A patch of one of `owner`'s methods, which calls that method if it meets such a change."""

    def guarded(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        try:
            return replacement(original, *args, **kwargs)
        except ERRORS as error:
            if not (_is_ours(error) and all(map(_allows_fallback, [*args, *kwargs.values()]))):
                raise
            reason = f"spark_dist does not work with the installed libraries: {error!r}"
        start = time.perf_counter()
        result = original(*args, **kwargs)  # if the program is at fault, this raises too
        name = (type(args[0]) if args and isinstance(args[0], owner) else owner).__name__
        LEDGER.add(name, reason, time.perf_counter() - start, kind)
        warnings.warn(f"this {name} ran unaccelerated: {reason}", FallbackWarning, stacklevel=4)
        return result

    return guarded


def warn_unpatched(reason: str) -> None:
    text = f"spark_dist cannot take over from the installed libraries: {reason}"
    warnings.warn(text, FallbackWarning, stacklevel=2)


def _is_ours(error: Exception) -> bool:
    """Whether it arose in our own code, and not in the program's or in a library's."""
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    return innermost.f_globals.get("__name__", "").startswith("spark_dist.")


def _allows_fallback(argument: object) -> bool:
    session = getattr(argument, "sparkSession", None)
    return session is None or session.conf.get("spark.dist.fallback", "warn").lower() != "error"
