"""Work that the first fit or `transform` would wait for, done while Spark starts."""

import contextlib
import importlib
import threading
from collections.abc import Callable


def start_context(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Imports while Python would only wait for the JVM, and then compiles beside the program."""
    importing = _started("spark-dist-import", _import_estimators)
    try:
        result = original(*args, **kwargs)
    finally:
        importing.join()
    _started("spark-dist-compile", _compile_java)
    return result


def _started(name: str, work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        with contextlib.suppress(Exception):  # what needs the work does it again, and reports
            work()

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def _import_estimators() -> None:
    importlib.import_module("spark_dist.bridge.registry").estimators()


def _compile_java() -> None:
    from spark_dist.cluster.backends.classic.jvm import compile_ahead

    compile_ahead()
