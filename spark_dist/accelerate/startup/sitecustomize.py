"""Python runs this as it starts, when spark-dist-submit or spark-dist-shell has put it on the path.

So the program and its arguments reach Spark untouched.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


def _accelerate() -> None:
    if "PYTHON_WORKER_FACTORY_SECRET" in os.environ:  # an executor's Python fits nothing
        return
    try:
        import spark_dist

        spark_dist.install()
    except (ImportError, AttributeError) as error:
        if "PYSPARK_GATEWAY_PORT" in os.environ or "PYSPARK_SUBMIT_ARGS" in os.environ:
            print(
                f"spark_dist: nothing will be accelerated, since the driver's Python, "
                f"{sys.executable}, cannot load this release of spark_dist ({error})",
                file=sys.stderr,
            )


def _run_the_hidden_one() -> None:
    """The site may have a module of this name too."""
    for folder in sys.path:
        spec: Any = importlib.machinery.PathFinder.find_spec("sitecustomize", [folder])
        if (
            spec
            and spec.loader
            and "_run_the_hidden_one" not in str(spec.loader.get_source(spec.name))
        ):
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])
            return


if __name__ == "sitecustomize":
    try:
        _run_the_hidden_one()
    finally:
        _accelerate()
